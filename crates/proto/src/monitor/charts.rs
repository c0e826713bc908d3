//! The PromQL of the charts that the portal and Grafana draw.
//!
//! Every series of a machine has the label `node`, and every one of a job `job_id` and `user` too.
//! A job's id is the plain number, even for an array's task.

use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Chart {
    pub title: &'static str,
    pub unit: Unit,
    /// A chart none of whose lines has a point, as of GPUs where there are none, can be left out.
    pub lines: Vec<Line>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Line {
    /// `{{node}}` stands for a series' label of that name. See [`Line::name`].
    pub legend: &'static str,
    pub query: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Count,
    Bytes,
    BytesPerSecond,
    /// From 0 to 1.
    Ratio,
}

impl Line {
    pub fn name(&self, labels: &super::Labels) -> String {
        let fill = |text: String, (name, value): (_, &String)| {
            text.replace(&format!("{{{{{name}}}}}"), value)
        };
        labels.iter().fold(self.legend.into(), fill)
    }
}

type Table = &'static [(&'static str, Unit, &'static [(&'static str, &'static str)])];

// `@` stands for what picks the job or the node, and `[?]` for the window of a rate.
#[rustfmt::skip]
const JOB: Table = &[
    ("Busy CPUs", Unit::Count, &[("{{node}}", "rate(slurmyard_job_cpu_seconds_total{@}[?])")]),
    ("Memory", Unit::Bytes, &[
        ("{{node}}", "slurmyard_job_memory_bytes{@}"),
        ("limit", "max(slurmyard_job_memory_limit_bytes{@})"),
    ]),
    ("Storage", Unit::BytesPerSecond, &[
        ("{{node}} read", "rate(slurmyard_job_read_bytes_total{@}[?])"),
        ("{{node}} written", "rate(slurmyard_job_written_bytes_total{@}[?])"),
    ]),
    ("GPU use", Unit::Ratio, &[("{{node}} GPU {{gpu}}", "slurmyard_job_gpu_busy_ratio{@}")]),
    ("GPU memory", Unit::Bytes, &[("{{node}} GPU {{gpu}}", "slurmyard_job_gpu_memory_bytes{@}")]),
];

#[rustfmt::skip]
const NODE: Table = &[
    ("CPU use", Unit::Ratio, &[
        ("{{mode}}", r#"avg by (mode) (rate(node_cpu_seconds_total{@,mode=~"user|system|iowait"}[?]))"#),
    ]),
    ("CPUs of jobs", Unit::Count, &[
        ("allocated", "max(slurmyard_node_allocated_cpus{@})"),
        ("busy", "sum(rate(slurmyard_job_cpu_seconds_total{@}[?]))"),
    ]),
    ("Memory", Unit::Bytes, &[
        ("used", "node_memory_MemTotal_bytes{@} - node_memory_MemAvailable_bytes{@}"),
        ("by jobs", "sum(slurmyard_job_memory_bytes{@})"),
        ("total", "node_memory_MemTotal_bytes{@}"),
    ]),
    ("Network", Unit::BytesPerSecond, &[
        ("received", r#"sum(rate(node_network_receive_bytes_total{@,device!="lo"}[?]))"#),
        ("sent", r#"sum(rate(node_network_transmit_bytes_total{@,device!="lo"}[?]))"#),
    ]),
    ("Disks", Unit::BytesPerSecond, &[
        ("read", "sum(rate(node_disk_read_bytes_total{@}[?]))"),
        ("written", "sum(rate(node_disk_written_bytes_total{@}[?]))"),
    ]),
    ("GPU use", Unit::Ratio, &[("GPU {{gpu}}", "max by (gpu) (slurmyard_job_gpu_busy_ratio{@})")]),
];

#[rustfmt::skip]
const CLUSTER: Table = &[
    ("CPUs", Unit::Count, &[
        ("allocated", "sum(max by (node) (slurmyard_node_allocated_cpus))"),
        ("busy", "sum(rate(slurmyard_job_cpu_seconds_total[?]))"),
        ("total", "sum(max by (node) (slurmyard_node_cpus))"),
    ]),
    ("Jobs", Unit::Count, &[("{{state}}", "max by (state) (slurmyard_jobs)")]),
    ("Nodes", Unit::Count, &[("{{state}}", "max by (state) (slurmyard_nodes)")]),
];

/// `window` is a duration in PromQL, as from [`window`].
pub fn job(id: impl std::fmt::Display, window: &str) -> Vec<Chart> {
    charts(JOB, &matcher("job_id", &id.to_string()), window)
}

pub fn node(name: &str, window: &str) -> Vec<Chart> {
    charts(NODE, &matcher("node", name), window)
}

pub fn cluster(window: &str) -> Vec<Chart> {
    charts(CLUSTER, "", window)
}

/// For points that are `step_seconds` apart.
pub fn window(scrape_seconds: u64, step_seconds: u64) -> String {
    format!(
        "{}s",
        (4 * scrape_seconds).max(step_seconds + scrape_seconds)
    )
}

/// `name="value"`, as both a query and an exporter's page have it.
pub fn matcher(name: &str, value: &str) -> String {
    let value = value.replace('\\', r"\\").replace('"', "\\\"");
    format!("{name}=\"{}\"", value.replace('\n', r"\n"))
}

fn charts(table: Table, matcher: &str, window: &str) -> Vec<Chart> {
    let line = |&(legend, query): &(_, &str)| Line {
        legend,
        query: query.replace('?', window).replace('@', matcher),
    };
    let chart = |&(title, unit, lines): &(_, _, &[_])| Chart {
        title,
        unit,
        lines: lines.iter().map(line).collect(),
    };
    table.iter().map(chart).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_text_in_a_query() {
        let charts = super::node("a\"} or {b=\"?@\\", "1m");
        assert_eq!(
            charts[1].lines[1].query,
            r#"sum(rate(slurmyard_job_cpu_seconds_total{node="a\"} or {b=\"?@\\"}[1m]))"#
        );
    }
}

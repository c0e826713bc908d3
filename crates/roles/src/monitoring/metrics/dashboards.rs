//! Grafana's dashboards. Their data source is a variable, so that any Grafana can load them.

use host::File;
use proto::monitor::charts::{self, Chart, Unit};
use serde_json::{Value, json};

pub const FOLDER: &str = "/etc/slurmyard/monitor/dashboards";
const WINDOW: &str = "$__rate_interval";

pub fn files() -> impl Iterator<Item = File> {
    let mut cluster = panels(&charts::cluster(WINDOW));
    let states = "max by (node, state) (slurmyard_node_state)";
    let alerts = r#"max by (alertname, severity, node) (ALERTS{alertstate="firing"})"#;
    cluster.push(table("Alerts", alerts, ("node", "node"), 16));
    cluster.push(table("Nodes now", states, ("node", "node"), 24));
    // All that ran in the chosen time, and so the finished ones too.
    let jobs = "max by (job_id, shown_id, user, account, partition, name) \
                (last_over_time(slurmyard_job_info[$__range]))";
    let mut jobs = table("Jobs that ran", jobs, ("job_id", "job"), 0);
    jobs["gridPos"]["h"] = 24.into();
    let all = [
        ("cluster", cluster, None),
        (
            "node",
            panels(&charts::node("$node", WINDOW)),
            Some(("node", "node_uname_info")),
        ),
        ("jobs", vec![jobs], None),
        (
            "job",
            panels(&charts::job("$job_id", WINDOW)),
            Some(("job_id", "slurmyard_job_cpu_seconds_total")),
        ),
    ];
    all.into_iter().map(|(name, panels, picked)| {
        let text = format!("{:#}\n", dashboard(name, panels, picked));
        File::new(format!("{FOLDER}/{name}.json"), text)
    })
}

fn source() -> Value {
    json!({"type": "prometheus", "uid": "${source}"})
}

/// `picked` is a label that the viewer chooses a value of, and a metric that has it.
fn dashboard(name: &str, mut panels: Vec<Value>, picked: Option<(&str, &str)>) -> Value {
    let mut variables =
        vec![json!({"name": "source", "type": "datasource", "query": "prometheus"})];
    variables.extend(picked.map(|(label, metric)| {
        json!({
            "name": label,
            "type": "query",
            "datasource": source(),
            "query": format!("label_values({metric}, {label})"),
            "refresh": 2,
            "sort": 3,
        })
    }));
    for (panel, id) in panels.iter_mut().zip(1..) {
        panel["id"] = id.into();
    }
    json!({
        "uid": format!("slurmyard-{name}"),
        "title": format!("Slurm {name}"),
        "tags": ["slurmyard"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": "now-6h", "to": "now"},
        "annotations": {"list": []},
        "templating": {"list": variables},
        "panels": panels,
    })
}

fn panels(charts: &[Chart]) -> Vec<Value> {
    let panel = |(place, chart): (usize, &Chart)| {
        let unit = match chart.unit {
            Unit::Count => "short",
            Unit::Bytes => "bytes",
            Unit::BytesPerSecond => "binBps",
            Unit::Ratio => "percentunit",
        };
        let targets = chart.lines.iter().zip('A'..).map(|(line, name)| {
            json!({"refId": name, "datasource": source(), "expr": line.query, "legendFormat": line.legend})
        });
        json!({
            "type": "timeseries",
            "title": chart.title,
            "datasource": source(),
            "gridPos": {"x": place % 2 * 12, "y": place / 2 * 8, "w": 12, "h": 8},
            "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
            "targets": Value::from_iter(targets),
        })
    };
    charts.iter().enumerate().map(panel).collect()
}

/// The table's column `label` links to the dashboard `to`.
fn table(title: &str, query: &str, (label, to): (&str, &str), y: u32) -> Value {
    let url = format!(
        "/d/slurmyard-{to}?var-{label}=${{__value.text}}&var-source=${{source}}&${{__url_time_range}}"
    );
    let link = json!({
        "matcher": {"id": "byName", "options": label},
        "properties": [{"id": "links", "value": [{"title": format!("Show the {to}"), "url": url}]}],
    });
    json!({
        "type": "table",
        "title": title,
        "datasource": source(),
        "gridPos": {"x": 0, "y": y, "w": 24, "h": 8},
        "fieldConfig": {"defaults": {"custom": {"filterable": true}}, "overrides": [link]},
        "transformations": [{"id": "organize", "options": {"excludeByName": {"Time": true, "Value": true}}}],
        "targets": [{"refId": "A", "datasource": source(), "expr": query, "instant": true, "format": "table"}],
    })
}

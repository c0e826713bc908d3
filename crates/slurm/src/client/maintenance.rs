//! Maintenance windows, which are reservations with the flag MAINT, and the jobs that a new one would affect.

use serde::{Deserialize, Serialize};

use super::records::{Format, hosts, number, present, scontrol_value};
use super::reservations::{has_flag, split_name};
use super::{Client, Result};

/// Reservations with this prefix are slurmyard's own, such as a rollout's canary, and no concern of users.
pub const OWN_PREFIX: &str = "slurmyard-";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub name: String,
    /// In seconds since 1970.
    pub start: u64,
    /// `None` if the window never ends.
    pub end: Option<u64>,
    /// A hostlist.
    pub nodes: String,
    /// The window also has the nodes that are added later.
    pub all_nodes: bool,
    /// One line. Slurm keeps it from release 23.02.
    pub reason: Option<String>,
}

impl Window {
    pub fn is_over(&self, now: u64) -> bool {
        self.end.is_some_and(|end| end <= now)
    }

    pub fn is_under_way(&self, now: u64) -> bool {
        self.start <= now && !self.is_over(now)
    }
}

/// A job that has nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobEnd {
    pub id: String,
    pub nodes: Vec<String>,
    /// When the job's time limit ends, in seconds since 1970. `None` if it has no limit.
    pub end: Option<u64>,
}

impl Client<'_> {
    /// Present and future windows, the earliest first, whoever made them.
    pub fn maintenance_windows(&self) -> Result<Vec<Window>> {
        let mut windows = Vec::from_iter(self.read_reservations(window)?.into_iter().flatten());
        windows.sort_by_key(|window| window.start);
        Ok(windows)
    }

    /// Only root may run jobs in the window. Jobs that are running go on.
    pub fn add_maintenance(&self, window: &Window) -> Result<()> {
        let nodes = if window.all_nodes {
            "ALL"
        } else {
            &window.nodes
        };
        let mut argv = Vec::from(["scontrol", "create", "reservation"].map(String::from));
        argv.extend([
            format!("ReservationName={}", window.name),
            // Seconds since 1970 mean the same in every time zone.
            format!("StartTime=uts{}", window.start),
            (window.end).map_or("Duration=infinite".into(), |end| {
                format!("EndTime=uts{end}")
            }),
            format!("Nodes={nodes}"),
            "Users=root".into(),
            "Flags=MAINT,IGNORE_JOBS".into(),
        ]);
        argv.extend((window.reason.as_deref()).map(|text| format!("Comment={text}")));
        self.run(&argv)?.checked().map(drop)
    }

    pub fn job_ends(&self) -> Result<Vec<JobEnd>> {
        let read = |[id, nodes, limit, end]: [&str; 4]| {
            Ok(JobEnd {
                id: id.into(),
                nodes: hosts(nodes)?,
                end: end.parse().ok().filter(|_| limit != "UNLIMITED"),
            })
        };
        let squeue = ["squeue", "--states=CF,R,S"];
        self.records(&squeue, Format::Letters, ["%i", "%N", "%l", "%e"], read)
    }

    /// The partitions in which a job without `--time` has no time limit, each with its nodes.
    pub fn unlimited_partitions(&self) -> Result<Vec<(String, Vec<String>)>> {
        let read = |[name, default, most, nodes]: [&str; 4]| {
            let limit = if default == "n/a" { most } else { default };
            let nodes = hosts(nodes)?;
            Ok((limit == "infinite").then(|| (name.to_owned(), nodes)))
        };
        let fields = ["%R", "%L", "%l", "%N"];
        let partitions = self.records(&["sinfo"], Format::Letters, fields, read)?;
        Ok(partitions.into_iter().flatten().collect())
    }
}

fn window(record: &str) -> Result<Option<Window>, String> {
    let (name, rest) = split_name(record)?;
    let nodes = present(scontrol_value(rest, "Nodes")?);
    let Some(nodes) = nodes.filter(|_| has_flag(rest, "MAINT") && !name.starts_with(OWN_PREFIX))
    else {
        return Ok(None);
    };
    let end = scontrol_value(rest, "EndTime")?;
    let comment = rest.split_once(" Comment=").map(|(_, comment)| comment);
    let printable = |text: &str| text.replace(char::is_control, " ").trim().to_owned();
    Ok(Some(Window {
        name: name.into(),
        start: number(scontrol_value(rest, "StartTime")?)?,
        end: (end != "Unknown").then(|| number(end)).transpose()?,
        nodes: nodes.into(),
        all_nodes: has_flag(rest, "ALL_NODES"),
        reason: comment.map(printable).filter(|text| !text.is_empty()),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::tests::Canned;

    #[test]
    fn only_maintenance_that_concerns_users_is_a_window() {
        let slurm = Canned::default().prints(
            "reservations",
            "ReservationName=by hand StartTime=30 EndTime=Unknown Nodes=n1 Flags=MAINT,SPEC_NODES\n\
             ReservationName=course StartTime=1 EndTime=2 Nodes=n1 Flags= Comment=not Flags=MAINT\n\
             ReservationName=slurmyard-canary-n1 StartTime=1 EndTime=2 Nodes=n1 Flags=MAINT\n\
             ReservationName=m StartTime=10 EndTime=20 Nodes=n[1-2] Flags=MAINT,ALL_NODES Comment=a\x1bb Nodes=x\nmore\n",
        );
        let expected = [
            Window {
                name: "m".into(),
                start: 10,
                end: Some(20),
                nodes: "n[1-2]".into(),
                all_nodes: true,
                reason: Some("a b Nodes=x".into()),
            },
            Window {
                name: "by hand".into(),
                start: 30,
                nodes: "n1".into(),
                ..Window::default()
            },
        ];
        assert_eq!(Client::new(&slurm).maintenance_windows().unwrap(), expected);
    }
}

//! Stores the results of `verify` runs, and compares a new run with the last good run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use host::disk::{self, Stored};
use local::verify_runs::saved_runs;
use proto::health::{REPORT_FILE, RUNS_DIR, RunSummary, SUMMARY_FILE};
use spec::features::verify::Verify;

use super::rounded;
use host::BadRequest;
use slurm::hostlist::short_list;

const RUNS_KEPT: usize = 50;

pub struct RunStore(Option<PathBuf>);

impl RunStore {
    /// The store beside the cluster's state on a control host, and in the user's state folder elsewhere.
    pub fn of_caller() -> Self {
        if Path::new(host::STATE_FILE).exists() {
            return Self(Some(RUNS_DIR.into()));
        }
        let given = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let state = given("SLURMYARD_STATE_DIR").map(PathBuf::from).or_else(|| {
            let usual = || Some(std::env::home_dir()?.join(".local/state"));
            let state = given("XDG_STATE_HOME").map(PathBuf::from).or_else(usual)?;
            Some(state.join("slurmyard"))
        });
        Self(state.map(|state| state.join("verify")))
    }

    fn folder(&self, id: &str) -> Result<PathBuf> {
        Ok(self
            .0
            .as_ref()
            .context(
                "there is no home folder to store results in; set HOME or SLURMYARD_STATE_DIR",
            )?
            .join(id))
    }

    /// The newest first.
    pub fn list(&self) -> Vec<RunSummary> {
        self.0.as_deref().map(saved_runs).unwrap_or_default()
    }

    pub fn load(&self, id: &str) -> Result<(RunSummary, String)> {
        let run = self
            .list()
            .into_iter()
            .find(|run| run.id == id || id == "last");
        let complaint = || {
            BadRequest(format!(
                "there is no saved run {id:?}; `slurmyard verify --list` shows the saved runs"
            ))
        };
        let run = run.ok_or_else(complaint)?;
        let html = disk::read_text(self.folder(&run.id)?.join(REPORT_FILE))?;
        Ok((run, html))
    }

    /// Drops the oldest, but never the last good quick run or the last good full one.
    pub fn save(&self, run: &RunSummary, html: &str) -> Result<()> {
        let folder = self.folder(&run.id)?;
        disk::write(&folder.join(REPORT_FILE), html.as_bytes(), 0o600, None)?;
        run.save(&folder.join(SUMMARY_FILE))?;
        let all = self.list();
        let last_good = [false, true].map(|quick| all.iter().find(|run| is_good(run, quick)));
        let mut old = (all.iter().skip(RUNS_KEPT)).filter(|run| !last_good.contains(&Some(run)));
        old.try_for_each(|run| disk::remove_tree(&self.folder(&run.id)?))
    }
}

fn is_good(run: &RunSummary, quick: bool) -> bool {
    run.passed && run.quick == quick && !run.figures.is_empty()
}

/// Gives each figure its value in the last good run of the same kind, and notes what has got worse.
pub fn compare(run: &mut RunSummary, earlier: &[RunSummary], limits: &Verify) {
    let is_alike = |old: &&RunSummary| {
        is_good(old, run.quick)
            && (&old.cluster, &old.partition) == (&run.cluster, &run.partition)
            && (old.figures.iter())
                .any(|figure| run.figures.iter().any(|new| new.test == figure.test))
    };
    let alike = earlier.iter().filter(is_alike);
    let of_these_nodes = alike.clone().find(|old| old.nodes == run.nodes);
    let Some(old) = of_these_nodes.or(alike.clone().next()) else {
        return;
    };
    let is_below = |new: f64, old: f64, percent| new < old * (1.0 - f64::from(percent) / 100.0);
    for new in &mut run.figures {
        // What all nodes reach together depends on which they are.
        let same = (old.figures.iter())
            .filter(|figure| figure.test != "hpl-all" || old.nodes == run.nodes)
            .find(|figure| (&figure.test, &figure.name) == (&new.test, &new.name));
        let Some(before) = same.map(|figure| figure.value) else {
            continue;
        };
        new.before = Some(before);
        let is_worse = match &*new.unit {
            "us" => new.value > before * (1.0 + f64::from(limits.latency_tolerance) / 100.0),
            "MB/s" => is_below(new.value, before, limits.bandwidth_tolerance),
            "GFLOPS" => is_below(new.value, before, limits.hpl_tolerance),
            _ => false,
        };
        if is_worse {
            let (test, name, unit) = (&new.test, &new.name, &new.unit);
            let (now, before) = (rounded(new.value), rounded(before));
            (run.notes).push(format!(
                "{test}'s {name} is {now} {unit}, and was {before} in the last good run"
            ));
        }
    }
    let is_slower = |(node, now): &(&String, &f64)| {
        (old.gflops.get(*node)).is_some_and(|before| is_below(**now, *before, limits.hpl_tolerance))
    };
    let slower = Vec::from_iter(run.gflops.iter().filter(is_slower).map(|(node, _)| node));
    if !slower.is_empty() {
        (run.notes).push(format!(
            "slower in HPL than in the last good run: {}",
            short_list(&slower)
        ));
    }
    run.compared_with = Some(old.id.clone());
}

#[cfg(test)]
mod tests {
    use proto::health::Figure;

    use super::*;

    fn run(number: usize, passed: bool, gflops: f64) -> RunSummary {
        let figure = Figure {
            test: "hpl-solo".into(),
            name: "median".into(),
            value: gflops,
            unit: "GFLOPS".into(),
            before: None,
        };
        RunSummary {
            id: format!("20260101-{number:06}-abcd"),
            figures: vec![figure],
            gflops: [("n1".into(), gflops)].into(),
            passed,
            ..RunSummary::default()
        }
    }

    #[test]
    fn the_last_good_run_outlasts_failures_and_is_compared_with() {
        let dir = tempfile::tempdir().unwrap();
        let store = RunStore(Some(dir.path().into()));
        for number in 0..RUNS_KEPT + 3 {
            store.save(&run(number, number < 2, 100.0), "page").unwrap();
        }
        assert_eq!(store.list().len(), RUNS_KEPT + 1);
        let mut new = run(99, true, 70.0);
        compare(&mut new, &store.list(), &Verify::default());
        assert_eq!(new.compared_with.unwrap(), "20260101-000001-abcd");
        assert_eq!((new.figures[0].before, new.notes.len()), (Some(100.0), 2));
        assert!(store.load("../x").unwrap_err().is::<BadRequest>());
    }
}

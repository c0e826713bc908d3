//! `doctor`: checks a live cluster end to end, and names the broken link and the fix.
//!
//! Each machine is asked to [`examine`] itself. The [`diagnosis`] then tells causes from their symptoms.

mod bundle;
mod certificate;
mod collector;
mod diagnosis;
mod examine;
mod report;
mod scrub;

use std::{collections::HashSet, path::Path};

use anyhow::{Result, ensure};

use spec::Cluster;

pub use examine::examine;
pub use report::{Finding, Link, Report, Severity};

use self::collector::Collector;
use crate::{
    Context, Damaged, Probe,
    hosts::{self, Hosts},
};

/// Examines every host, and the nodes in `only`, or all nodes if `only` is empty.
pub fn doctor(
    context: Context<'_>,
    cluster: &Cluster,
    only: &[String],
    bundle: Option<&Path>,
) -> Result<Report> {
    let bundle = bundle.map(bundle::Bundle::begin).transpose()?;
    let machines = context.provider.machines()?;

    ensure!(!machines.is_empty(), context.not_up());
    let mut report = Report {
        cluster: context.name.into(),
        healthy: false,
        machines: Vec::new(),
        findings: Vec::new(),
        probe: Probe::Skipped {
            reason: "something is broken".into(),
        },
        bundle: None,
    };
    let found = hosts::any_controller(context, &machines).and_then(|found| match found {
        (_, control, None) if hosts::has_lost_state(&control)? => Err(Damaged::missing().into()),
        found => Ok(found),
    });
    let is_borrowed = context.provider.borrows_machines();
    let (name, control, state) = match found {
        Ok((name, control, Some(state))) if !state.is_down => (name, control, state),
        Ok(_) => anyhow::bail!(context.not_up()),
        Err(error) => {
            let name = cluster.control_host();
            report.findings = vec![match (error.downcast_ref(), error.downcast_ref()) {
                (Some(damaged), _) => diagnosis::lost_state(name, damaged),
                (_, Some(deleted)) => diagnosis::lost_image(deleted),
                (None, None) => diagnosis::unreachable(name, &format!("{error:#}"), is_borrowed),
            }];
            report.bundle = bundle
                .map(|bundle| bundle.finish(&report, None))
                .transpose()?;
            return Ok(report);
        }
    };
    let known = || (state.applied.machines.iter()).map(|machine| machine.name.as_str());
    let names: HashSet<&str> = known().collect();
    if let Some(unknown) = only.iter().find(|name| !names.contains(name.as_str())) {
        return Err(crate::shell::no_such_machine(unknown, known()).into());
    }

    let collector = Collector::begin(context, &machines, name, &control, &state);
    let evidence = collector.collect(only);
    report.machines = evidence.examined();
    report.findings = diagnosis::diagnose(&evidence);
    let is_healthy = |report: &Report| {
        let mut findings = report.findings.iter();
        findings.all(|finding| finding.severity != Severity::Broken)
    };
    if !collector.has_slurm() {
        let reason = "the cluster has no Slurm".into();
        report.probe = Probe::Skipped { reason };
    } else if is_healthy(&report) {
        let idle = evidence.idle_nodes();
        match crate::up::probe_job(context, cluster, &Hosts::default(), &control, &idle) {
            Ok(probe) => report.probe = probe,
            Err(error) => report.findings.push(diagnosis::failed_job(&error)),
        }
    }
    report.healthy = is_healthy(&report);
    report.bundle = (bundle.map(|bundle| bundle.finish(&report, Some(&collector)))).transpose()?;
    Ok(report)
}

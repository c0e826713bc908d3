//! Formats the changes that `plan` and `up` print.

use std::collections::{BTreeMap, BTreeSet};

use deploy::{Deployed, Plan, PlannedChange, Probe};
use host::{Action, Change, Cost, Subject};

use super::counted;
use crate::console::{harmless, has_colour};

const MAX_DIFF_LINES: usize = 60;

pub fn plan(plan: &Plan) -> String {
    let mut text = by_kind(&plan.changes);
    if !plan.losses.is_empty() {
        text += "Losses, which `up` asks you to agree to:\n";
        text.extend(
            deploy::loss_lines(&plan.losses)
                .iter()
                .map(|line| painted(&format!("  {line}"), None)),
        );
    }
    if !text.is_empty() {
        text += "\n";
    }
    text += &list(&plan.changes, true);
    if let Some(cost) = plan.hourly_cost {
        let (least, most) = (cost.least, cost.most);
        text += &format!(
            "The nodes cost from {least:.2} to {most:.2} an hour, or {:.0} to {:.0} in 30 days.\n",
            least * 720.0,
            most * 720.0
        );
    }
    text += &crate::commands::rollout::behind(&plan.behind);
    for blocker in &plan.blockers {
        text += &format!("`up` would refuse: {}\n", harmless(blocker));
    }
    text + &match (plan.changes.is_empty(), plan.unreachable.is_empty()) {
        (true, true) if !plan.behind.is_empty() => "Nothing for `up` to change.".into(),
        (true, true) => format!("{} matches its file. Nothing to change.", plan.cluster),
        (true, false) => "Nothing to change on the machines that answered.".into(),
        (false, _) => format!("\n{}: {}.", plan.cluster, summary(&plan.changes)),
    }
}

pub fn deployed(deployed: &Deployed, seconds: f64) -> String {
    let Deployed {
        cluster,
        changes,
        failures,
        probe,
        limitations,
        ..
    } = deployed;
    let state = match failures.len() {
        0 => format!("{cluster} is up"),
        behind => format!(
            "{cluster} is up, but {} will have to catch up",
            counted(behind, "machine")
        ),
    };
    // Listing everything on a new machine would hide the other changes.
    let is_new = |planned: &PlannedChange| {
        let subject = &planned.change.subject;
        planned.change.action == Action::Add
            && matches!(subject, Subject::Machine | Subject::Program)
    };
    let is_large = changes.iter().any(is_new);
    let mut text = if is_large {
        String::new()
    } else {
        list(changes, false)
    };
    text += &format!("{state}: {}, in {seconds:.1} s.\n", summary(changes));
    text += &match probe {
        Probe::Passed { node } => format!("A probe job ran on {node}.\n"),
        Probe::Skipped { .. } if changes.is_empty() => String::new(),
        Probe::Skipped { reason } => format!("No probe job ran: {}.\n", harmless(reason)),
    };
    text += &crate::commands::rollout::behind(&deployed.behind);
    if is_large && !limitations.is_empty() {
        text += &format!(
            "The cluster lacks {}, which `slurmyard status` lists.\n",
            counted(limitations.len(), "production default")
        );
    }
    text
}

/// A line for each action, such as `add: 199 users, 2 files`.
fn by_kind(changes: &[PlannedChange]) -> String {
    let mut all = BTreeMap::<Action, BTreeMap<&str, BTreeSet<_>>>::new();
    for PlannedChange { hosts, change } in changes {
        let kinds = all.entry(change.action).or_default();
        let things = kinds.entry(change.subject.kind()).or_default();
        match change.subject {
            Subject::Machine | Subject::Node => {
                things.extend(hosts.iter().map(|host| (&change.subject, Some(host))))
            }
            _ => drop(things.insert((&change.subject, None))),
        }
    }
    let mut text = String::new();
    for (action, kinds) in all {
        let counts = Vec::from_iter(
            kinds
                .iter()
                .map(|(kind, things)| counted(things.len(), kind)),
        );
        text += &format!("To {}: {}.\n", action.name(), counts.join(", "));
    }
    text
}

fn summary(changes: &[PlannedChange]) -> String {
    if changes.is_empty() {
        return "nothing to change".into();
    }
    let mut by_cost = BTreeMap::<Cost, usize>::new();
    for planned in changes {
        *by_cost.entry(planned.change.cost).or_default() += 1;
    }
    let mut parts: Vec<String> = by_cost
        .iter()
        .map(|(cost, count)| format!("{count} {}", cost.name()))
        .collect();
    let drifted = changes
        .iter()
        .filter(|planned| planned.change.drift)
        .count();
    parts.extend((drifted > 0).then(|| format!("{drifted} from drift")));
    format!(
        "{} ({})",
        counted(changes.len(), "change"),
        parts.join(", ")
    )
}

fn list(changes: &[PlannedChange], with_diffs: bool) -> String {
    let colour = has_colour(std::io::stdout());
    let mut text = String::new();
    for PlannedChange { hosts, change } in changes {
        let Change {
            action,
            subject,
            cost,
            drift,
            detail,
            diff,
        } = change;
        let place = if hosts.is_empty() {
            String::new()
        } else {
            format!("{}: ", slurm::hostlist::short_list(hosts))
        };
        let detail = detail
            .as_ref()
            .map(|detail| format!(" ({detail})"))
            .unwrap_or_default();
        let drift = if *drift { ", drift" } else { "" };
        let line = format!(
            "{place}{} {subject}{detail} [{}{drift}]",
            action.name(),
            cost.name()
        );
        text += &painted(&line, (colour && with_diffs).then_some(BOLD));
        if let Some(diff) = diff.as_ref().filter(|_| with_diffs) {
            text += &indented(diff, colour);
        }
    }
    text
}

const BOLD: u8 = 1;
const RED: u8 = 31;
const GREEN: u8 = 32;

fn indented(diff: &str, colour: bool) -> String {
    let line = |line: &str| {
        let style = [('-', RED), ('+', GREEN)]
            .into_iter()
            .find(|(mark, _)| colour && line.starts_with(*mark));
        painted(&format!("    {line}"), style.map(|(_, style)| style))
    };
    let mut text: String = diff.lines().take(MAX_DIFF_LINES).map(line).collect();
    if let more @ 1.. = diff.lines().skip(MAX_DIFF_LINES).count() {
        text += &format!("    ... and {more} more lines, which --json shows\n");
    }
    text
}

fn painted(line: &str, style: Option<u8>) -> String {
    match style {
        Some(style) => format!("\x1b[{style}m{}\x1b[0m\n", harmless(line)),
        None => harmless(line) + "\n",
    }
}

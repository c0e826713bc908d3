//! Hooks, prologs and epilogs, in the order they run.

use std::time::Duration;

use super::Sources;
use super::hosts::Machines;
use crate::file::{File, JobScriptTable, ScriptKeys};
use crate::read::Named;
use crate::report::Report;
use crate::values::{Int, Label};
use crate::{Hook, HookTime, JobScript, ScriptScope, input};

const DEFAULT_ORDER: u64 = 50;
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub fn hooks(
    file: &File,
    machines: &Machines<'_>,
    sources: &mut Sources,
    report: &mut Report<'_>,
) -> Vec<Hook> {
    let mut tables: Vec<_> = file.hooks.iter().collect();
    tables.sort_by_key(|(_, hook)| (hook.when == Some(HookTime::After), order(&hook.script)));
    let hooks = tables.into_iter().map(|(name, table)| Hook {
        name: name.to_owned(),
        on: (machines.select(["hooks", name], &table.on, report)).unwrap_or_default(),
        when: table.when.unwrap_or_default(),
        script: script(["hooks", name], &table.script, sources, report).unwrap_or_default(),
        timeout: table.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0),
    });
    hooks.collect()
}

/// The scripts of `[prolog]` or of `[epilog]`, whichever `kind` names.
pub fn job_scripts(
    kind: &str,
    tables: &Named<Label, JobScriptTable>,
    machines: &Machines<'_>,
    sources: &mut Sources,
    report: &mut Report<'_>,
) -> Vec<JobScript> {
    let mut tables: Vec<_> = tables.iter().collect();
    tables.sort_by_key(|(_, table)| order(&table.script));
    let scripts = tables.into_iter().map(|(name, table)| {
        let scope = table.scope.unwrap_or_default();
        let path = [kind, name, "nodesets"];
        if scope == ScriptScope::Controller {
            if !table.nodesets.is_empty() {
                let message = "a script with the `controller` scope runs on no nodeset";
                report.key(&path, message, "remove `nodesets`, or change `scope`");
            }
        } else if report.is_empty_list(&path) {
            let help = "list a nodeset, or remove the key to select every node";
            report.value(&path, "an empty list selects no node", help);
        } else {
            machines
                .nodesets
                .check_all(&path, table.nodesets.strs(), report);
        }
        JobScript {
            name: name.to_owned(),
            scope,
            nodesets: table.nodesets.strings(),
            script: script([kind, name], &table.script, sources, report).unwrap_or_default(),
        }
    });
    scripts.collect()
}

pub fn order(keys: &ScriptKeys) -> u64 {
    keys.order.map_or(DEFAULT_ORDER, Int::u64)
}

pub fn script<const N: usize>(
    at: [&str; N],
    keys: &ScriptKeys,
    sources: &mut Sources,
    report: &mut Report<'_>,
) -> Option<String> {
    let run = ("run", keys.run.as_deref());
    let bytes = sources.content(at, run, keys.source.as_deref(), report)?;
    let key = if keys.run.is_some() { "run" } else { "source" };
    let path = [&at[..], &[key]].concat();
    let Ok(text) = input::decode(&bytes) else {
        let help =
            "save the script as UTF-8; put a compiled program in `[files]`, and call it from here";
        report.value(&path, "the script is not text", help);
        return None;
    };
    let text = input::to_unix(&text);
    let text = text.trim_start();
    if text.is_empty() {
        let help = "add commands, or remove the table";
        report.value(&path, "the script is empty", help);
        return None;
    }
    let start = if text.starts_with("#!") {
        ""
    } else {
        "#!/bin/sh\nset -e\n"
    };
    let end = if text.ends_with('\n') { "" } else { "\n" };
    Some([start, text, end].concat())
}

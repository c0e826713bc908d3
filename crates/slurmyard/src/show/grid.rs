//! A grid's nodesets, machines and requests, in words.

use std::collections::BTreeMap;

use deploy::Status;
use proto::demand::{Nodeset, Request, word};

use super::table;
use crate::console::harmless;

const MOST_ROWS: usize = 30;

pub fn status(status: &Status) -> String {
    let row = |it: &Nodeset| {
        let counts = [
            it.wanted,
            it.leased,
            it.starting,
            it.ready,
            it.busy,
            it.leaving,
            it.r#static + it.burst,
        ];
        let mut cells = [it.name.clone()]
            .into_iter()
            .chain(counts.map(|it| it.to_string()));
        std::array::from_fn(|_| cells.next().unwrap_or_default())
    };
    let header = [
        "NODESET", "WANTED", "LEASED", "STARTING", "READY", "BUSY", "LEAVING", "MOST",
    ];
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for node in &status.nodes {
        let likeness = (
            &node.nodeset,
            &node.state,
            node.reason.as_deref().unwrap_or_default(),
        );
        alike.entry(likeness).or_default().push(&node.name);
    }
    let nodes = alike.into_iter().map(|((nodeset, state, reason), names)| {
        [
            slurm::hostlist::short_list(&names),
            nodeset.clone(),
            state.clone(),
            reason.replace('\n', " "),
        ]
    });
    table(header, status.nodesets.iter().map(row).collect())
        + &table(["NODES", "NODESET", "STATE", "REASON"], nodes.collect())
        + &requests(&status.requests)
}

fn requests(all: &[Request]) -> String {
    let row = |it: &Request| {
        [
            it.id.clone(),
            word(it.kind),
            it.nodeset.clone().unwrap_or_default(),
            word(it.state),
            format!("{} of {}", it.done, it.count),
            it.failed.to_string(),
            it.waiting_for.clone().unwrap_or_default(),
        ]
    };
    let latest = all.iter().skip(all.len().saturating_sub(MOST_ROWS));
    table(
        [
            "REQUEST",
            "KIND",
            "NODESET",
            "STATE",
            "DONE",
            "FAILED",
            "WAITING FOR",
        ],
        latest.map(row).collect(),
    )
}

pub fn recent(all: &[Request]) -> String {
    match all {
        [] => "There has been no request lately.".into(),
        _ => harmless(requests(all).trim_start()),
    }
}

pub fn request(it: &Request) -> String {
    let nodeset = it
        .nodeset
        .as_ref()
        .map(|name| format!(" of {name}"))
        .unwrap_or_default();
    let (kind, state) = (word(it.kind), word(it.state).replace('_', " "));
    let mut text = format!(
        "{} ({kind}{nodeset}) is {state}: {}.\n",
        it.id,
        deploy::grid::progress(it)
    );
    text.extend(
        it.waiting_for
            .iter()
            .map(|what| format!("  waiting for {what}\n")),
    );
    text.extend(
        it.errors
            .iter()
            .map(|(why, count)| format!("  {count} failed: {why}\n")),
    );
    text.extend(
        it.setbacks
            .iter()
            .map(|what| format!("  the cloud said: {what}\n")),
    );
    harmless(&text)
}

//! Formats a grid's nodesets, machines and requests as text.

use std::collections::BTreeMap;

use deploy::Status;
use proto::demand::{Nodeset, Request, word};

use super::table;
use crate::console::harmless;

const MAX_ROWS: usize = 30;

pub fn status(status: &Status) -> String {
    let row = |nodeset: &Nodeset| {
        let counts = [
            nodeset.wanted,
            nodeset.leased,
            nodeset.starting,
            nodeset.ready,
            nodeset.busy,
            nodeset.leaving,
            nodeset.r#static + nodeset.burst,
        ];
        let mut cells = [nodeset.name.clone()]
            .into_iter()
            .chain(counts.map(|count| count.to_string()));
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
    let row = |request: &Request| {
        [
            request.id.clone(),
            word(request.kind),
            request.nodeset.clone().unwrap_or_default(),
            word(request.state),
            format!("{} of {}", request.done, request.count),
            request.failed.to_string(),
            request.waiting_for.clone().unwrap_or_default(),
        ]
    };
    let latest = all.iter().skip(all.len().saturating_sub(MAX_ROWS));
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
        [] => "There are no recent requests.".into(),
        _ => harmless(requests(all).trim_start()),
    }
}

pub fn request(request: &Request) -> String {
    let nodeset = request
        .nodeset
        .as_ref()
        .map(|name| format!(" of {name}"))
        .unwrap_or_default();
    let (kind, state) = (word(request.kind), word(request.state).replace('_', " "));
    let mut text = format!(
        "{} ({kind}{nodeset}) is {state}: {}.\n",
        request.id,
        deploy::grid::progress(request)
    );
    text.extend(
        request
            .waiting_for
            .iter()
            .map(|what| format!("  waiting for {what}\n")),
    );
    text.extend(
        request
            .errors
            .iter()
            .map(|(why, count)| format!("  {count} failed: {why}\n")),
    );
    text.extend(
        request
            .setbacks
            .iter()
            .map(|what| format!("  cloud error: {what}\n")),
    );
    harmless(&text)
}

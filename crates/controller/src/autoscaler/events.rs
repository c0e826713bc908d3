//! The entries of a node's history, and their lines in the log.

use std::collections::BTreeMap;

use fleet::{Event, Order, OrderKind};

pub fn of_order(Order { node, kind, reason }: &Order) -> Event {
    let text = match kind {
        OrderKind::Drain => format!("drained: {reason}"),
        OrderKind::Replace => format!("drained, to be replaced: {reason}"),
        OrderKind::Down => format!("set down: {reason}"),
        OrderKind::Release => format!("given up: {reason}"),
        OrderKind::Await => format!("still starting: {reason}"),
        OrderKind::Return => "back in service".into(),
    };
    Event::new(node, text)
}

/// Logs one line for all the nodes that share an event, up to a limit.
pub fn log_events(events: &[Event]) {
    const MOST_LINES: usize = 200;
    let mut alike = BTreeMap::<&str, Vec<&str>>::new();
    for Event { node, text } in events {
        alike.entry(text).or_default().push(node);
    }
    for (text, nodes) in alike.iter().take(MOST_LINES) {
        tracing::info!(
            "{:.2000}: {}",
            slurm::hostlist::fold(nodes),
            local::service::one_line(text)
        );
    }
}

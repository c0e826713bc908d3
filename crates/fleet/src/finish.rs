//! Records the outcome of a cloud operation, and starts a backoff if the operation failed.

use std::collections::HashSet;

use crate::{Cause, Event, Fleet, Machine, Outcome, Policy, Time, Work};

impl Fleet {
    /// Takes in how an intent ended.
    pub fn finish(
        &mut self,
        key: &str,
        outcome: &Outcome,
        policy: Policy,
        now: Time,
    ) -> Vec<Event> {
        let Some(intent) = self.state.intents.remove(key) else {
            return Vec::new();
        };
        let done: HashSet<&str> = outcome.done.iter().map(String::as_str).collect();
        let reason = outcome
            .failure
            .as_ref()
            .map_or("the cloud gave no reason", |failure| &failure.reason);
        let (state, mut events) = (&mut self.state, Vec::new());
        let mut tell = |node: &str, text: String| events.push(Event::new(node, text));
        match &intent.work {
            Work::Create(launch) => {
                let shortage = outcome
                    .failure
                    .as_ref()
                    .filter(|failure| failure.cause != Cause::Other);
                match shortage {
                    Some(failure) => state.note_shortage(launch, failure, policy, now),
                    None => state.shortages.retain(|shortage| {
                        shortage.pool != launch.pool || shortage.backoff.is_active(now)
                    }),
                }
                for node in &launch.nodes {
                    if done.contains(node.as_str()) {
                        state.made.insert(node.clone(), now);
                        tell(node, "its machine was created".into());
                    } else if !intent.is_cancelled {
                        if shortage.is_none() {
                            state.record_failure(node, reason, now, 0);
                        }
                        tell(node, format!("no machine was created: {reason}"));
                    }
                }
            }
            Work::Rebuild(machines) => {
                for Machine { node, id, .. } in machines {
                    if done.contains(node.as_str()) {
                        state.deleted.insert(node.clone(), (id.clone(), now));
                        state.made.insert(node.clone(), now);
                        tell(node, format!("machine {id} was rebuilt"));
                    } else {
                        let stuck = state.stuck.entry(node.clone()).or_default();
                        stuck.repeat(reason, now, (0, 0));
                        tell(node, format!("machine {id} could not be rebuilt: {reason}"));
                    }
                }
            }
            Work::Delete(machines) => {
                for Machine { node, id, .. } in machines {
                    if done.contains(node.as_str()) {
                        state.stuck.remove(node);
                        state.deleted.insert(node.clone(), (id.clone(), now));
                        tell(node, format!("machine {id} is deleted"));
                    } else {
                        state
                            .stuck
                            .entry(node.clone())
                            .or_default()
                            .repeat(reason, now, (5, 120));
                        tell(node, format!("machine {id} could not be deleted: {reason}"));
                    }
                }
            }
        }
        events
    }
}

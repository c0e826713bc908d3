//! How a daemon goes on serving the agents of the release before its own.
//!
//! - An agent's messages may gain fields that have a default, and lose none.
//! - The daemon's replies may gain fields, which an older agent ignores. They lose none, and gain no kind.
//! - A set-up goes only to an agent of the daemon's own build, so its resources may change freely.
//!   Any other agent gets an empty one, and on seeing the daemon's build fetches that and applies nothing.
//!
//! `fixtures/agent-1.txt` has the first release's messages. It must never be edited.

use crate::agent::{Beat, Update};

impl Beat {
    pub fn is_of_build(&self, build: &str) -> bool {
        self.build.as_deref() == Some(build)
    }
}

impl Update {
    /// For an agent of another build.
    pub fn emptied(self) -> Self {
        Self {
            desired: host::Desired::default(),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use host::disk::Stored;
    use serde::Serialize;
    use serde::de::DeserializeOwned;
    use serde_json::Value;

    use crate::agent::{AgentConfig, Reply, Request};
    use crate::monitor::usage::Batch;

    /// The lines of the fixture that are of this kind.
    fn pinned(kind: &str) -> Vec<&'static str> {
        let lines = include_str!("../fixtures/agent-1.txt").lines();
        let found =
            Vec::from_iter(lines.filter_map(|line| line.strip_prefix(kind)?.strip_prefix(' ')));
        assert!(!found.is_empty(), "{kind}");
        found
    }

    /// Whether all that the old message says is in the new one, in the same place.
    fn keeps(new: &Value, old: &Value) -> bool {
        match (new, old) {
            (Value::Object(new), Value::Object(old)) => old
                .iter()
                .all(|(key, old)| new.get(key).is_some_and(|new| keeps(new, old))),
            (Value::Array(new), Value::Array(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
            }
            _ => new == old,
        }
    }

    #[track_caller]
    fn assert_keeps(new: &[u8], old: &str) {
        let (new, old) = (serde_json::from_slice(new).unwrap(), old.parse().unwrap());
        assert!(keeps(&new, &old), "{old} has become {new}");
    }

    fn messages_survive<T: Serialize + DeserializeOwned>(kind: &str) {
        for line in pinned(kind) {
            let mut sent = Vec::new();
            crate::send(&mut sent, &crate::decode::<T>(line.as_bytes()).unwrap()).unwrap();
            assert_keeps(&sent, line);
        }
    }

    fn documents_survive<T: Stored>(kind: &str) {
        for line in pinned(kind) {
            assert_keeps(
                T::decode(line.as_bytes())
                    .unwrap()
                    .encode()
                    .unwrap()
                    .as_bytes(),
                line,
            );
        }
    }

    #[test]
    fn an_older_agent_is_understood_and_answered_in_its_own_words() {
        messages_survive::<Request>("request");
        messages_survive::<Reply>("reply");
        documents_survive::<Batch>("usage");
        documents_survive::<AgentConfig>("config");
    }

    #[test]
    fn an_older_agent_is_never_taken_for_the_daemons_build() {
        for line in pinned("request") {
            if let Request::Beat(beat) = crate::decode(line.as_bytes()).unwrap() {
                assert!(!beat.is_of_build(""));
            }
        }
    }
}

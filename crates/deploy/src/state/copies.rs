//! Picks the state from its two copies on a controller. Pure.

use anyhow::Result;
use host::disk::{NewerFormat, Stored};
use host::{STATE_COPIES, StateCopy};

/// What an operator can do when no copy of the state is left.
pub const WAYS_BACK: &str = "run `slurmyard restore` with a backup, or delete the cluster and its data with `slurmyard down --purge`";

/// A copy that the next `up` writes again from a whole one.
#[derive(Debug, Clone, PartialEq)]
pub struct BadCopy {
    pub path: &'static str,
    /// `None` if it is missing.
    pub cause: Option<String>,
}

/// The error when there is a state, and no copy of it can be read.
#[derive(Debug)]
pub struct Damaged(pub Vec<BadCopy>);

/// The first whole copy, and the other copy if that is bad.
pub fn pick<T: Stored>(copies: [StateCopy; 2]) -> Result<Option<(T, Option<BadCopy>)>> {
    let (mut whole, mut bad) = (None, Vec::new());
    for (path, copy) in STATE_COPIES.into_iter().zip(copies) {
        let cause = match copy {
            StateCopy::Missing => None,
            StateCopy::Unreadable(why) => Some(why),
            StateCopy::Text(text) => match T::decode(text.as_bytes()) {
                Ok(state) => {
                    whole.get_or_insert(state);
                    continue;
                }
                Err(error) if error.is::<NewerFormat>() => return Err(error.context(path)),
                Err(error) => Some(format!("{error:#}")),
            },
        };
        bad.push(BadCopy { path, cause });
    }
    match whole {
        Some(state) => Ok(Some((state, bad.pop()))),
        None if bad.iter().all(|copy| copy.cause.is_none()) => Ok(None),
        None => Err(Damaged(bad).into()),
    }
}

impl BadCopy {
    /// The first release kept no spare, so a missing one is no sign of damage.
    pub fn is_damage(&self) -> bool {
        self.cause.is_some() || self.path == host::STATE_FILE
    }
}

impl std::fmt::Display for BadCopy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.cause {
            Some(cause) => write!(f, "{} is damaged ({cause})", self.path),
            None => write!(f, "{} is missing", self.path),
        }
    }
}

impl Damaged {
    /// On a controller that is known to have had one.
    pub fn missing() -> Self {
        Self(
            STATE_COPIES
                .map(|path| BadCopy { path, cause: None })
                .into(),
        )
    }

    pub fn causes(&self) -> String {
        Vec::from_iter(self.0.iter().map(ToString::to_string)).join(", and ")
    }
}

impl std::fmt::Display for Damaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; {}", self.causes(), WAYS_BACK)
    }
}

impl std::error::Error for Damaged {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::State;
    use StateCopy::{Missing, Text, Unreadable};

    #[test]
    fn one_whole_copy_is_enough_and_none_is_never_taken_for_no_state() {
        let state = State::generate("c").unwrap();
        let text = state.encode().unwrap();
        let whole = || Text(text.clone());
        let damages = [
            Text(text[..100].into()),
            Text(String::new()),
            Text(r#"{"format": 1}"#.into()),
            Unreadable("Input/output error".into()),
        ];
        for damage in damages {
            for copies in [[damage.clone(), whole()], [whole(), damage.clone()]] {
                let found = State::from_copies(copies).unwrap().unwrap();
                assert!(found.secrets == state.secrets && found.bad_copy.unwrap().is_damage());
            }
            assert!(
                State::from_copies([damage, Missing])
                    .err()
                    .unwrap()
                    .is::<Damaged>()
            );
        }
        let bad_copy = |copies| State::from_copies(copies).unwrap().unwrap().bad_copy;
        assert!(bad_copy([Missing, whole()]).unwrap().is_damage());
        assert!(!bad_copy([whole(), Missing]).unwrap().is_damage());
        assert_eq!(bad_copy([whole(), whole()]), None);
        assert!(State::from_copies([Missing, Missing]).unwrap().is_none());
    }

    #[test]
    fn a_newer_state_is_not_passed_over_for_an_older_spare() {
        let spare = Text(State::generate("c").unwrap().encode().unwrap());
        let error = State::from_copies([Text(r#"{"format": 2}"#.into()), spare])
            .err()
            .unwrap();
        assert!(format!("{error:#}").contains("use a newer slurmyard"));
    }
}

//! Slurm's configuration as lines of keys and values, wherever it was read from.

use crate::{Error, Result};

#[derive(Debug, Default)]
pub struct Conf {
    pub slurm: Vec<Line>,
    pub cgroup: Vec<Line>,
    pub acct_gather: Vec<Line>,
    pub dbd: Vec<Line>,
    pub gres: Vec<Line>,
    pub topology: Vec<Line>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Line {
    pub place: String,
    pub pairs: Vec<(String, String)>,
}

impl Line {
    /// The value of the line's first key, if that key is `key`.
    pub fn opens(&self, key: &str) -> Option<&str> {
        let (first, value) = self.pairs.first()?;
        first.eq_ignore_ascii_case(key).then_some(value)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let mut pairs = self.pairs.iter().rev();
        Some(&pairs.find(|(own, _)| own.eq_ignore_ascii_case(key))?.1)
    }

    /// Expands the hostlist at `key`. Empty if the line lacks the key.
    pub fn hosts(&self, key: &str) -> Result<Vec<String>> {
        slurm::hostlist::expand(self.get(key).unwrap_or_default(), spec::MAX_NODES)
            .map_err(|error| self.error(format!("{key}: {error}")))
    }

    pub fn error(&self, cause: impl ToString) -> Error {
        Error::at(&self.place, cause)
    }
}

/// The lines that start with this key, each with the values of the `DEFAULT` lines before it, and each key once.
pub fn with_defaults(lines: &[Line], key: &str) -> Vec<Line> {
    let (mut defaults, mut all) = (Vec::<(String, String)>::new(), Vec::new());
    for line in lines {
        let Some(name) = line.opens(key) else {
            continue;
        };
        let mut pairs = defaults.clone();
        for (key, value) in line.pairs.iter().skip(1) {
            let key = usual_spelling(key);
            pairs.retain(|(other, _)| !other.eq_ignore_ascii_case(key));
            pairs.push((key.into(), value.clone()));
        }
        if name.eq_ignore_ascii_case("DEFAULT") {
            defaults = pairs;
        } else {
            pairs.insert(0, (key.into(), name.into()));
            all.push(Line {
                place: line.place.clone(),
                pairs,
            });
        }
    }
    all
}

fn usual_spelling(key: &str) -> &str {
    let synonyms = [
        ("Procs", "CPUs"),
        ("Feature", "Features"),
        ("Shared", "OverSubscribe"),
    ];
    synonyms
        .into_iter()
        .find(|(old, _)| old.eq_ignore_ascii_case(key))
        .map_or(key, |(_, new)| new)
}

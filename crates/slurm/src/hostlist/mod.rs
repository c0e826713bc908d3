//! Slurm's short form for lists of hosts, such as `cn[001-128],login`.
//!
//! A list is ordered and may repeat a name. `n1` and `n01` are different hosts.

mod fold;
mod parse;
#[cfg(test)]
mod tests;

pub use fold::fold;

/// The longest name that DNS allows.
pub const MAX_NAME_LENGTH: usize = 253;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a `[` is never closed")]
    Unclosed,
    #[error("a `]` has no `[` before it")]
    Unopened,
    #[error("`{0}` in brackets is not a number such as `7` or a range such as `01-16`")]
    BadRange(String),
    #[error("the range `{0}` runs backwards")]
    Descending(String),
    #[error("the number `{0}` is too large")]
    NumberTooLarge(String),
    #[error("a name is longer than {MAX_NAME_LENGTH} characters")]
    NameTooLong,
    #[error("the list names {count} hosts, and the limit is {limit}")]
    TooMany { count: u64, limit: usize },
}

/// How many hosts a list names, up to `u64::MAX`. The cost depends only on the text's length.
pub fn count(expr: &str) -> Result<u64, Error> {
    parse::patterns(expr).try_fold(0u64, |total, pattern| {
        Ok(total.saturating_add(pattern?.count()))
    })
}

/// Every name in a list, in order. More than `limit` are refused before any is made.
pub fn expand(expr: &str, limit: usize) -> Result<Vec<String>, Error> {
    let count = count(expr)?;
    let Some(length) = usize::try_from(count)
        .ok()
        .filter(|length| *length <= limit)
    else {
        return Err(Error::TooMany { count, limit });
    };
    let mut names = Vec::new();
    names
        .try_reserve_exact(length)
        .map_err(|_| Error::TooMany { count, limit })?;
    for pattern in parse::patterns(expr) {
        pattern?.expand_into(&mut names);
    }
    Ok(names)
}

/// Names as a hostlist for a message: merged whatever their order, and cut short if that is still long.
pub fn short_list<S: AsRef<str>>(names: &[S]) -> String {
    let mut prefixes = std::collections::HashMap::new();
    let mut sorted = Vec::from_iter(names.iter().map(|name| {
        let name = name.as_ref();
        let prefix = name.trim_end_matches(|last: char| last.is_ascii_digit());
        // Different prefixes keep the order in which they first appear.
        let next = prefixes.len();
        (*prefixes.entry(prefix).or_insert(next), name.len(), name)
    }));
    sorted.sort_unstable();
    let folded = fold(&Vec::from_iter(sorted.into_iter().map(|(.., name)| name)));
    match folded.len() > 100 {
        true => format!("{folded:.80}... ({} in all)", names.len()),
        false => folded,
    }
}

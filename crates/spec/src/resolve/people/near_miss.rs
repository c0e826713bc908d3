//! Detects a typo of a declared name, in the lists where an unknown name would create a new group or account.

use crate::report::{Report, did_you_mean, quoted};

/// Reports `name`, from the list at `path`, if it looks like a typo of a declared name.
pub fn check<'d>(
    [noun, table]: [&str; 2],
    path: &[&str],
    name: &str,
    mut declared: impl Iterator<Item = &'d str>,
    report: &mut Report<'_>,
) {
    if let Some(meant) = declared.find(|meant| is_typo(name.as_bytes(), meant.as_bytes())) {
        let header = quoted(&format!("[{table}.{name}]"));
        let message = format!("the {noun} {} is not declared", quoted(name));
        let help = format!("{} If not, declare it as {header}", did_you_mean(meant));
        report.item(path, name, message, help);
    }
}

/// Whether the names differ by one typo. Sites number and letter their names (`lab1`, `team-b`), and short names are
/// often one letter apart, so those differences don't count.
fn is_typo(name: &[u8], meant: &[u8]) -> bool {
    if name.len().abs_diff(meant.len()) > 1 {
        return false;
    }
    let is_same = |(one, other): &(&u8, &u8)| one == other;
    let start = name.iter().zip(meant).take_while(is_same).count();
    let (name_rest, meant_rest) = (&name[start..], &meant[start..]);
    let from_end = name_rest.iter().rev().zip(meant_rest.iter().rev());
    let end = from_end.take_while(is_same).count();
    let written = &name_rest[..name_rest.len() - end];
    let right = &meant_rest[..meant_rest.len() - end];
    let is_separator = |byte: &u8| b"-_.".contains(byte);
    if written.iter().chain(right).any(u8::is_ascii_digit) {
        return false;
    }
    let is_long = name.len().max(meant.len()) >= 5;
    match (written, right) {
        ([a, b], [c, d]) => (a, b) == (d, c) && name.len() >= 3,
        ([a], [b]) if is_separator(a) && is_separator(b) => true,
        ([_], [_]) => {
            let ends_word = meant_rest.get(1).is_none_or(is_separator);
            is_long && !ends_word
        }
        ([_], []) | ([], [_]) => is_long,
        _ => false,
    }
}

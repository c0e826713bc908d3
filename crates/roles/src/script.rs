//! Turns the `.sh` files of this crate into the text of steps and programs.
//!
//! A step with no `unless` runs again on every live cluster when its text changes, and a changed
//! start-up script replaces machines. [`body`] lets a file's opening comment change without either.

use crate::HEADER;

/// The script without its shebang and opening comment, which end at the first empty line.
pub fn body(source: &str) -> &str {
    source.split_once("\n\n").map_or(source, |(_, body)| body)
}

/// The script's [`body`], with its placeholders replaced by these values and `@BINARY@` by slurmyard's path.
pub fn fill(source: &str, values: &[(&str, &str)]) -> String {
    let text = body(source).replace("@BINARY@", host::BINARY);
    (values.iter()).fold(text, |text, (placeholder, value)| {
        text.replace(placeholder, value)
    })
}

/// An executable file's text, from lines of `sh`.
pub fn program(lines: &str) -> String {
    format!("#!/bin/sh\n{HEADER}{lines}")
}

/// The whole script, with the "written by slurmyard" line after its shebang.
pub fn with_header(source: &str) -> String {
    source.replacen('\n', &format!("\n{HEADER}"), 1)
}

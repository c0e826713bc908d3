//! Cutting the output of sinfo, squeue, sacct and scontrol into fields.

use std::str::FromStr;

use super::{Client, Error, Result, unexpected};
use crate::hostlist;

/// More than any Slurm cluster has, and few enough to hold in memory.
const MAX_NODES: usize = 1 << 22;

impl Client<'_> {
    /// Asks sinfo, squeue or sacct for `fields`, and reads each record with `read`.
    ///
    /// They escape nothing, so each field ends in a random mark that no text in it can foresee.
    pub(super) fn records<T, const N: usize>(
        &self,
        argv: &[&str],
        format: Format,
        fields: [&str; N],
        read: impl Fn([&str; N]) -> Result<T, String>,
    ) -> Result<Vec<T>> {
        Ok(self.records_and_stderr(argv, format, fields, read)?.0)
    }

    pub(super) fn records_and_stderr<T, const N: usize>(
        &self,
        argv: &[&str],
        format: Format,
        fields: [&str; N],
        read: impl Fn([&str; N]) -> Result<T, String>,
    ) -> Result<(Vec<T>, String)> {
        let random = getrandom::u64().map_err(|error| Error::NotRun {
            command: argv.join(" "),
            cause: format!("no random numbers: {error}"),
        })?;
        let mark = format!("_{random:016x}_");
        let options = match format {
            Format::Letters => format!("--all --format={}{mark}", fields.join(&mark)),
            Format::Names => format!(
                "--all --Format={}",
                fields.map(|name| format!("{name}:{mark}")).join(",")
            ),
            Format::Accounting => format!(
                "--parsable --delimiter={mark} --format={}",
                fields.join(",")
            ),
        };
        let mut options = Vec::from_iter(options.split(' '));
        options.insert(1, "--noheader");
        let reply = self.run_checked(&[argv, &options].concat())?;
        // An error that sacct only prints must not pass for no jobs.
        if matches!(format, Format::Accounting) && reply.output.stderr.contains("error:") {
            return Err(reply.failure());
        }
        let records = reply.parse(|mut rest| {
            let mut records = Vec::new();
            while !rest.is_empty() {
                let mut values = [""; N];
                for value in &mut values {
                    (*value, rest) = rest.split_once(&mark).ok_or_else(|| unexpected(rest))?;
                }
                rest = rest.strip_prefix('\n').ok_or_else(|| unexpected(rest))?;
                records.push(read(values)?);
            }
            Ok(records)
        })?;
        Ok((records, reply.output.stderr))
    }
}

/// The ways to name fields, which don't offer the same ones.
pub(super) enum Format {
    /// `%i`
    Letters,
    /// `JobID`
    Names,
    /// sacct's.
    Accounting,
}

/// The lines of `scontrol --oneliner show` that start a record, without `first_key`.
///
/// scontrol takes no separator, so it is used only where nothing else tells, and only for what
/// administrators write. Other lines continue a comment that holds a line break.
pub(super) fn scontrol_records<'a>(
    text: &'a str,
    first_key: &'a str,
    if_none: &str,
) -> Result<impl Iterator<Item = &'a str>, String> {
    if !text.starts_with(first_key) && text.trim_end() != if_none {
        return Err(unexpected(text));
    }
    Ok(text
        .lines()
        .filter_map(move |line| line.strip_prefix(first_key)))
}

/// The first value of `key` in a record from scontrol. Free text comes last there.
pub(super) fn scontrol_value<'a>(record: &'a str, key: &str) -> Result<&'a str, String> {
    record
        .split(' ')
        .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
        .ok_or_else(|| format!("no {key}: {}", unexpected(record)))
}

pub(super) fn number<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse()
        .map_err(|_| format!("{text:?} is not a number"))
}

/// `None` for the ways in which Slurm prints an empty field.
pub(super) fn present(text: &str) -> Option<&str> {
    (!matches!(text, "" | "(null)" | "None assigned")).then_some(text)
}

pub(super) fn hosts(text: &str) -> Result<Vec<String>, String> {
    hostlist::expand(present(text).unwrap_or_default(), MAX_NODES)
        .map_err(|error| format!("{}: {error}", unexpected(text)))
}

//! The columns of `squeue --Format`, and the field of [`Job`] that each fills.

use super::records::{Format, hosts, number, present};
use super::{Client, Job, Result};

/// A column of squeue or sacct, and how its text goes into a `T`.
pub(super) struct Column<T> {
    pub name: &'static str,
    pub read: fn(&mut T, &str) -> Result<(), String>,
}

pub(super) fn read_row<'a, T: Default>(
    columns: &[Column<T>],
    values: impl IntoIterator<Item = &'a str>,
) -> Result<T, String> {
    let mut row = T::default();
    for (column, text) in columns.iter().zip(values) {
        (column.read)(&mut row, text)?;
    }
    Ok(row)
}

/// Declares a constant for each `CONSTANT = "Slurm's name" => statement`.
macro_rules! columns {
    (|$row:ident: $type:ty, $text:ident| $($constant:ident = $name:literal => $read:expr;)*) => {$(
        pub(super) const $constant: Column<$type> = Column {
            name: $name,
            read: |$row, $text| {
                $read;
                Ok(())
            },
        };
    )*};
}
pub(super) use columns;

columns! { |job: Job, text|
    ID = "JobArrayID" => job.id = text.into();
    NUMBER = "JobID" => job.number = number(text)?;
    UID = "UserID" => job.uid = number(text)?;
    USER = "UserName" => job.user = text.into();
    ACCOUNT = "Account" => job.account = or_empty(text);
    QOS = "QOS" => job.qos = or_empty(text);
    PARTITION = "Partition" => job.partition = text.into();
    MCS_LABEL = "MCSLabel" => job.mcs_label = Some(or_empty(text));
    STATE = "State" => job.state = text.into();
    REASON = "Reason" => job.reason = text.into();
    NODES = "NodeList" => job.nodes = hosts(text)?;
    REQUIRED_NODES = "ReqNodes" => job.named_nodes.extend(named_nodes(text));
    EXCLUDED_NODES = "ExcNodes" => job.named_nodes.extend(named_nodes(text));
    // As in `a:2,b@server|c(n1)`.
    LICENSES = "Licenses" => job.licenses = names(text, &[',', ';', '|'], &[':', '=', '*', '(']);
    // As in `[a*2&b]|(c,d)`.
    FEATURES = "Feature" => job.features = names(text, &[',', '&', '|', '[', ']', '(', ')'], &['*']);
    GRES_PER_JOB = "tres-per-job" => job.gres.extend(gres_names(text));
    GRES_PER_NODE = "tres-per-node" => job.gres.extend(gres_names(text));
    GRES_PER_SOCKET = "tres-per-socket" => job.gres.extend(gres_names(text));
    GRES_PER_TASK = "tres-per-task" => job.gres.extend(gres_names(text));
    IS_BATCH = "BatchFlag" => job.is_batch = number::<u32>(text)? != 0;
    // Needs IS_BATCH in the same query.
    CAN_REQUEUE = "Requeue" => job.can_requeue = number::<u32>(text)? != 0;
    HOST = "BatchHost" => job.host = text.into();
    CPUS = "NumCPUs" => job.cpus = number(text)?;
    TRES = "tres-alloc" => job.tres = or_empty(text);
    SUBMITTED = "SubmitTime" => job.submitted = number(text)?;
    ELIGIBLE = "EligibleTime" => job.eligible = text.parse().ok();
    STARTED = "StartTime" => job.started = text.parse().ok();
    TIME_LIMIT = "TimeLimit" => job.time_limit = text.into();
    TIME_LEFT = "TimeLeft" => job.time_left = text.into();
    NAME = "Name" => job.name = text.into();
    DIRECTORY = "WorkDir" => job.directory = text.into();
    ADMIN_COMMENT = "admin_comment" => job.admin_comment = or_empty(text);
    OUTPUT = "STDOUT" => job.output = or_empty(text);
    DEPENDENCY = "Dependency" => job.dependency = or_empty(text);
}

impl Client<'_> {
    /// Runs squeue with `options`, and fills these columns of each job.
    pub(super) fn squeue<const N: usize>(
        &self,
        options: &[&str],
        columns: [Column<Job>; N],
    ) -> Result<Vec<Job>> {
        Ok(self.squeue_with_stderr(options, columns)?.0)
    }

    pub(super) fn squeue_with_stderr<const N: usize>(
        &self,
        options: &[&str],
        columns: [Column<Job>; N],
    ) -> Result<(Vec<Job>, String)> {
        let read = |values: [&str; N]| {
            let mut job = read_row(&columns, values)?;
            // Slurm sets the flag on interactive jobs too, though it can't requeue them.
            job.can_requeue &= job.is_batch;
            Ok(job)
        };
        let argv = [&["squeue"], options].concat();
        let names = columns.each_ref().map(|column| column.name);
        self.records_and_stderr(&argv, Format::Names, names, read)
    }
}

pub(super) fn or_empty(text: &str) -> String {
    present(text).unwrap_or_default().into()
}

/// A user wrote the list, and one odd list must not hide the whole queue.
pub(super) fn named_nodes(list: &str) -> Vec<String> {
    hosts(list).unwrap_or_else(|_| vec![list.to_owned()])
}

fn names(list: &str, separators: &[char], before_count: &[char]) -> Vec<String> {
    let entries = present(list).unwrap_or_default().split(separators);
    let names = entries.filter_map(|entry| present(entry.split(before_count).next()?));
    names.map(String::from).collect()
}

/// From entries like `gres/gpu:a100=2`, `gres/gpu:2`, or the `gres:gpu:a100:2` of older releases.
fn gres_names(list: &str) -> impl Iterator<Item = String> {
    let is_count = |text: &str| {
        let digits = text.trim_end_matches(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T', 'p', 'P']);
        digits.parse::<u64>().is_ok()
    };
    list.split(',').filter_map(move |entry| {
        let entry = entry.strip_prefix("gres")?.strip_prefix([':', '/'])?;
        let name = match entry.rsplit_once([':', '=']) {
            Some((name, count)) if is_count(count) => name,
            _ => entry,
        };
        Some(name.into())
    })
}

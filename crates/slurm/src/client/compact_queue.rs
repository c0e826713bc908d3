//! The whole queue in little memory, for a daemon that keeps it.

use super::columns::*;
use super::records::Format;
use super::{Client, Job, Result};

const COLUMNS: [Column<Job>; 20] = [
    NUMBER,
    ID,
    UID,
    USER,
    ACCOUNT,
    QOS,
    PARTITION,
    MCS_LABEL,
    STATE,
    REASON,
    NODES,
    TRES,
    SUBMITTED,
    STARTED,
    TIME_LIMIT,
    NAME,
    DIRECTORY,
    ADMIN_COMMENT,
    OUTPUT,
    DEPENDENCY,
];

/// A job as squeue printed it, which takes a fifth of a [`Job`]'s memory.
#[derive(Debug, PartialEq, Eq)]
pub struct QueueRow {
    pub number: u32,
    /// Separated by NUL, which no text of Slurm's can hold.
    values: Box<str>,
}

impl QueueRow {
    /// Has what the portal, the metrics and the tenant audit show. Leaves out `named_nodes`, `licenses`, `features`,
    /// `gres`, `is_batch`, `can_requeue`, `host`, `cpus`, `eligible` and `time_left`.
    pub fn job(&self) -> Job {
        // The same text was read without an error when the row was made.
        read_row(&COLUMNS, self.values.split('\0')).unwrap_or_default()
    }
}

impl Client<'_> {
    /// Every unfinished job.
    pub fn queue(&self) -> Result<Vec<QueueRow>> {
        let read = |values: [&str; COLUMNS.len()]| {
            Ok(QueueRow {
                number: read_row(&COLUMNS, values)?.number,
                values: values.join("\0").into(),
            })
        };
        let names = COLUMNS.map(|column| column.name);
        self.records(&["squeue"], Format::Names, names, read)
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::Canned;
    use super::*;

    #[test]
    fn a_row_gives_its_job_back_and_an_unreadable_row_is_an_error() {
        let row = "9¦7_2¦2001¦u1¦lab¦normal¦p¦(null)¦RUNNING¦None¦n[1-2]¦cpu=2¦5¦6¦1:00¦a|b\nc¦/d¦¦/o¦(null)¦\n";
        let queue = |text: &str| Client::new(&Canned::default().prints("squeue", text)).queue();
        let job = queue(row).unwrap()[0].job();
        assert_eq!((job.number, &*job.name, &*job.output), (9, "a|b\nc", "/o"));
        assert_eq!(job.nodes, ["n1", "n2"]);
        assert!(queue(&row.replace("2001", "x")).is_err());
    }
}

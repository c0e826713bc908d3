//! What the operator must agree to before a change, other than its losses.

use std::fmt;

use roles::ADOPTION_COPY;
use slurm::Version;
use slurm::hostlist::short_list;

use crate::backup::SAFETY_COPIES;
use crate::state::State;
use crate::up::observed::Observed;

#[derive(Debug, Clone, PartialEq)]
pub enum Question {
    Restore {
        cluster: String,
        made: String,
    },
    ForeignSlurm {
        machines: Vec<String>,
        is_adopted: bool,
    },
    QueueIsMissing {
        file: String,
    },
    PartitionsMadeByHand(Vec<String>),
    Upgrade {
        from: Version,
        to: Version,
        loses_pmix: bool,
    },
    GridMayBeBusy {
        machines: Vec<String>,
    },
}

/// The questions that follow from what was observed, whatever the change is.
pub fn of(observed: &Observed, state: &State) -> Vec<Question> {
    let mut questions = Vec::new();
    // Whoever began an unfinished restore has agreed already.
    let replaced = observed
        .stored
        .as_ref()
        .filter(|stored| stored.restoring.is_none());
    if let Some((stored, made)) = replaced.zip(observed.backup_made.clone()) {
        let cluster = stored.name.clone();
        questions.push(Question::Restore { cluster, made });
    }
    if !observed.foreign_slurm.is_empty() {
        questions.push(Question::ForeignSlurm {
            machines: observed.foreign_slurm.clone(),
            is_adopted: state.is_adopting(),
        });
    }
    let missing = (observed.slurm_conf.as_ref()).and_then(|conf| conf.missing_queue.clone());
    questions.extend(missing.map(|file| Question::QueueIsMissing { file }));
    questions
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Restore { cluster, made } => write!(
                f,
                "This replaces {cluster}'s queue, accounting and secrets with those of {made}, and ends the jobs that are not in them. \
                 The controller first saves the present ones in {SAFETY_COPIES}"
            ),
            Self::ForeignSlurm {
                machines,
                is_adopted,
            } => {
                let fate = match is_adopted {
                    true => {
                        "This adopts that Slurm: its munge key, queue and accounting are kept, and its configuration is replaced"
                    }
                    false => {
                        "This replaces its configuration and its munge key, and ends any jobs that it has there"
                    }
                };
                write!(
                    f,
                    "There is a Slurm on {} that slurmyard did not install. {fate}. Each machine keeps a copy in {ADOPTION_COPY}",
                    short_list(machines)
                )
            }
            Self::QueueIsMissing { file } => write!(
                f,
                "{file} is missing, and with it the queue; `slurmyard restore` brings back a backup's. \
                 Without that, slurmctld starts with no jobs and gives out old job ids again"
            ),
            Self::PartitionsMadeByHand(names) => write!(
                f,
                "slurmctld is stopped, and can't say whether partition {}, which was added to slurm.conf by hand, has jobs. \
                 This removes the partition and ends its jobs; to keep them, first add the partition to the cluster file",
                names.join(", ")
            ),
            Self::Upgrade {
                from,
                to,
                loses_pmix,
            } => {
                write!(
                    f,
                    "This upgrades Slurm from {from} to {to}. The only way back is the backup that `up` makes first"
                )?;
                match loses_pmix {
                    true => write!(
                        f,
                        ". The distribution builds {to} without PMIx, so `srun` will no longer start Open MPI's programs, \
                         even in jobs that are running; `mpirun` will"
                    ),
                    false => Ok(()),
                }
            }
            Self::GridMayBeBusy { machines } => write!(
                f,
                "{} would be removed or disturbed, and the daemon can't say whether any is busy",
                short_list(machines)
            ),
        }
    }
}

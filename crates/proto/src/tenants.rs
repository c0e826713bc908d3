//! Which tenant a job belongs to, and which jobs may share a node.

mod history;

use std::collections::{BTreeMap, BTreeSet};

use host::disk::Stored;
use serde::{Deserialize, Serialize};
use slurm::client::Job;

pub use history::{HISTORY, History};

/// On every machine of a cluster with isolation or job labels. All may read it.
pub const RULES: &str = "/etc/slurmyard/isolation.json";

/// The tenant of all jobs in partitions without a policy.
pub const OPEN: &str = "open";
/// The label of root's jobs where it has no tenant.
const ROOT: &str = "user:root";

/// The reason of a node that the audit has drained. All users can read it, so it names no tenant.
pub const DRAIN_REASON: &str = "slurmyard audit: it held more than one tenant";
/// Starts the AdminComment of a job that the audit has held.
pub const HOLD_NOTE: &str = "slurmyard: this job was submitted under another `isolate` setting, so Slurm can't keep it \
                             apart from other tenants, and the audit holds it. Cancel it and submit it again.";

pub fn is_held_by_audit(job: &Job) -> bool {
    job.reason == "JobHeldAdmin" && job.admin_comment.starts_with(HOLD_NOTE)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    User,
    Group,
    Account,
    Label,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// By partition. Any other is open.
    pub policies: BTreeMap<String, Policy>,
    /// The partitions with a node that only labels protect. Slurm can lose a node's label, and would
    /// then let in a job that has none.
    pub need_labels: BTreeSet<String>,
    pub job_labels: Vec<String>,
}

impl Stored for Rules {
    const FORMAT: u64 = 1;
}

/// What an isolated node's prolog and epilog are told.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeIsolation {
    /// By isolated partition that has this node.
    pub policies: BTreeMap<String, Policy>,
    /// Without Slurm's MCS plugin, a label is whatever its user wrote.
    pub has_labels: bool,
    /// Folders that other machines see too, and that are never cleaned.
    pub shared: Vec<String>,
    /// The nodeset's `scratch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scratch: Option<String>,
    pub slurm_user: String,
    /// A program that succeeds if `$PAM_USER` may become root.
    pub is_administrator: String,
}

/// What tells a job's tenant.
#[derive(Debug, Clone, Copy)]
pub struct Claim<'a> {
    pub user: &'a str,
    pub account: &'a str,
    /// A waiting job may list several, with commas.
    pub partition: &'a str,
    pub mcs_label: &'a str,
}

impl<'a> From<&'a Job> for Claim<'a> {
    fn from(job: &'a Job) -> Self {
        Self {
            user: &job.user,
            account: &job.account,
            partition: &job.partition,
            mcs_label: job.mcs_label.as_deref().unwrap_or_default(),
        }
    }
}

/// Like `user u1` or `group physics`. `None` for an open job, and for a label that is not the policy's.
pub fn readable(mcs_label: &str) -> Option<String> {
    let (kind, name) = mcs_label.split_once(':')?;
    let is_ours = ["user", "group", "account", "label"].contains(&kind);
    is_ours.then(|| format!("{kind} {name}"))
}

/// Whether a job in this state of Slurm's has its nodes, and will use them. Slurm gives a node to
/// nobody while a job is leaving it.
pub fn occupies(state: &str) -> bool {
    [
        "RUNNING",
        "SUSPENDED",
        "STOPPED",
        "CONFIGURING",
        "SIGNALING",
        "RESIZING",
    ]
    .contains(&state)
}

impl Claim<'_> {
    /// Whether its label names another user or account, as no label from the submit policy does.
    fn has_foreign_label(self) -> bool {
        match self.mcs_label.split_once(':') {
            Some(("user", name)) => name != self.user,
            Some(("account", name)) => name != self.account,
            _ => false,
        }
    }
}

/// A job that has nodes, with the policy under which it got them.
#[derive(Debug, Clone, Copy)]
pub struct Occupant<'a> {
    job: Claim<'a>,
    policy: Option<Policy>,
    has_label: bool,
}

impl Occupant<'_> {
    /// Like `user:u1`, `label:project-x` or `open`. It also serves where Slurm is too old for labels.
    pub fn tenant(&self) -> String {
        match self.policy {
            Some(Policy::User) => format!("user:{}", self.job.user),
            Some(Policy::Account) => format!("account:{}", self.job.account),
            _ if self.has_label => self.job.mcs_label.into(),
            Some(_) => format!("unknown:{}", self.job.user),
            None => OPEN.into(),
        }
    }

    /// Users and accounts are compared as they are, so that a wrong label can't hide a breach.
    pub fn may_share(&self, other: &Self) -> bool {
        self.admits(other) && other.admits(self)
    }

    fn admits(&self, guest: &Self) -> bool {
        let is_kept = match self.policy {
            None => true,
            Some(Policy::User) => self.job.user == guest.job.user,
            Some(Policy::Account) => self.job.account == guest.job.account,
            Some(Policy::Group | Policy::Label) => self.tenant() == guest.tenant(),
        };
        is_kept && (!self.has_label || self.job.mcs_label == guest.job.mcs_label)
    }
}

/// Whether any two of the jobs on one node may not share it.
pub fn are_mixed(jobs: &[Occupant<'_>]) -> bool {
    let mut pairs = jobs.iter().enumerate();
    pairs.any(|(index, one)| jobs.iter().take(index).any(|other| !one.may_share(other)))
}

impl Rules {
    fn policies<'a>(&'a self, job: Claim<'a>) -> impl Iterator<Item = Policy> + 'a {
        let partitions = job.partition.split(',');
        partitions.filter_map(|name| self.policies.get(name).copied())
    }

    pub fn occupant<'a>(&self, job: Claim<'a>) -> Occupant<'a> {
        Occupant {
            job,
            policy: self.policies(job).next(),
            // Without a policy anywhere, users write what they like there.
            has_label: !self.policies.is_empty() && readable(job.mcs_label).is_some(),
        }
    }

    pub fn tenant(&self, job: Claim<'_>) -> String {
        self.occupant(job).tenant()
    }

    /// Whether Slurm would keep this job and other tenants apart. One that was queued under another
    /// policy keeps its old label.
    pub fn protects(&self, job: Claim<'_>) -> bool {
        let (label, mut partitions) = (job.mcs_label, job.partition.split(','));
        if label.is_empty() && partitions.any(|name| self.need_labels.contains(name)) {
            return false;
        }
        if !self.policies.is_empty() && job.has_foreign_label() {
            return false;
        }
        self.policies(job).all(|policy| match policy {
            // The partition itself sees to that.
            Policy::User => true,
            Policy::Account => label.strip_prefix("account:").unwrap_or(label) == job.account,
            Policy::Group => label.starts_with("group:") || label == ROOT,
            Policy::Label => label.starts_with("label:") || label == ROOT,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn rules() -> Rules {
        use Policy::*;
        let policies = [("u", User), ("g", Group), ("a", Account), ("l", Label)];
        Rules {
            policies: policies
                .map(|(name, policy)| (name.to_owned(), policy))
                .into(),
            need_labels: ["o".into()].into(),
            job_labels: Vec::new(),
        }
    }

    /// From `USER ACCOUNT PARTITION [LABEL]`.
    pub(super) fn job(text: &str) -> Claim<'_> {
        let mut words = text.split(' ');
        let mut next = || words.next().unwrap_or_default();
        Claim {
            user: next(),
            account: next(),
            partition: next(),
            mcs_label: next(),
        }
    }

    #[test]
    fn only_jobs_of_one_tenant_may_share() {
        for (one, other, may) in [
            ("u1 x o open", "u2 y o open", true),
            ("u1 x o open", "u2 y o", true),
            ("u1 x u user:u1", "u1 y u user:u1", true),
            ("u1 x g group:p", "u2 y g group:p", true),
            ("u1 x a account:x", "u2 x a account:x", true),
            ("u1 x u user:u1", "u1 x o open", false),
            ("u1 x g group:p", "u1 x l label:p", false),
            // Labels that agree, and should not.
            ("u1 x u open", "u2 x u open", false),
            ("u1 x a account:x", "u2 y a account:x", false),
            ("u1 x g open", "u2 x g open", false),
            // Slurm is too old for labels.
            ("u1 x u", "u1 x o", true),
            ("u1 x u", "u2 x o", false),
        ] {
            let both = [one, other].map(|labels| rules().occupant(job(labels)));
            assert_eq!(are_mixed(&both), !may, "{one} with {other}");
            assert_eq!(both[0].may_share(&both[1]), may);
        }
    }

    #[test]
    fn a_job_from_before_the_policy_is_unprotected() {
        for (text, is) in [
            ("u1 x g open", false),
            ("u1 x o,l", false),
            ("u1 x a account:y", false),
            ("u1 x a x", true),
            ("u1 x u", true),
            ("u1 x o", false),
            ("root root l user:root", true),
            ("u1 x o group:p", true),
            // Written by its user, while there was no policy.
            ("u1 x g user:root", false),
            ("u1 x o user:u2", false),
        ] {
            assert_eq!(rules().protects(job(text)), is, "{text}");
        }
    }

    #[test]
    fn only_the_policys_labels_are_read() {
        assert_eq!(readable("group:physics").unwrap(), "group physics");
        assert_eq!([readable("open"), readable("x:y")], [None, None]);
        assert_eq!(Rules::default().tenant(job("u1 x o user:u2")), OPEN);
    }
}

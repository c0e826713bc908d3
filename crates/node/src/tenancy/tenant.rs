//! Whose a job is, as far as its node can tell, and which jobs may join it. Pure.

use proto::tenants::{NodeIsolation, OPEN, Policy};
use slurm::client::Job;

pub struct Tenant {
    /// Like `user:u1`, `group:physics` or `open`.
    pub name: String,
    /// Slurm was asked, so the job's label is known too.
    pub is_from_slurm: bool,
    /// The job's user, if the job has no label.
    unlabelled_user: Option<String>,
}

impl Tenant {
    /// A job from before the policy has no label, or one of the wrong kind. It shares only with its own user's jobs.
    pub fn of(rules: &NodeIsolation, job: &Job) -> Self {
        let label = job
            .mcs_label
            .as_deref()
            .filter(|label| rules.has_labels && *label != "N/A");
        let (label, user) = (label.unwrap_or_default(), &job.user);
        let name = match (rules.policies.get(&job.partition), label.split_once(':')) {
            (Some(Policy::User), _) => format!("user:{user}"),
            (Some(Policy::Account), _) => format!("account:{}", job.account),
            (Some(Policy::Group) | None, Some(("group", _)))
            | (Some(Policy::Label) | None, Some(("label", _))) => label.into(),
            (_, Some(("user", name))) if name == user => label.into(),
            (None, Some(("account", name))) if name == job.account => label.into(),
            (None, _) => OPEN.into(),
            (Some(_), _) => format!("unknown:{user}"),
        };
        Self {
            name,
            is_from_slurm: true,
            unlabelled_user: label.is_empty().then(|| user.clone()),
        }
    }

    /// From the prolog's variables, which lack the label. `None` where the label counts.
    pub fn of_prolog(
        rules: &NodeIsolation,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Option<Self> {
        let name = match rules.policies.get(&variable("SLURM_JOB_PARTITION")?)? {
            Policy::User => format!("user:{}", variable("SLURM_JOB_USER")?),
            Policy::Account => format!("account:{}", variable("SLURM_JOB_ACCOUNT")?),
            Policy::Group | Policy::Label => return None,
        };
        Some(Self {
            name,
            is_from_slurm: false,
            unlabelled_user: None,
        })
    }

    pub fn of_unknown_job(number: u32) -> Self {
        Self {
            name: format!("unknown job {number}"),
            is_from_slurm: true,
            unlabelled_user: None,
        }
    }

    /// Without labels, Slurm lets a user's open jobs join that user's node.
    pub fn admits(&self, other: &Self) -> bool {
        let is_own_open_job = |user: &String| {
            let (names, own) = ([&*self.name, &other.name], format!("user:{user}"));
            other.unlabelled_user.as_ref() == Some(user)
                && (names == [OPEN, &own] || names == [&own, OPEN])
        };
        self.name == other.name || self.unlabelled_user.as_ref().is_some_and(is_own_open_job)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(policy: Policy, has_labels: bool) -> NodeIsolation {
        NodeIsolation {
            policies: [("ci".into(), policy)].into(),
            has_labels,
            ..NodeIsolation::default()
        }
    }

    #[test]
    fn the_prolog_needs_no_label_to_keep_tenants_apart() {
        use Policy::*;
        for (policy, has_labels, jobs, admits) in [
            (User, false, ["u1|a|ci|", "u2|a|ci|"], false),
            (User, false, ["u1|a|ci|", "u2|a|open|"], false),
            (User, false, ["u1|a|ci|", "u1|a|open|"], true),
            (User, false, ["u1|a|open|", "u2|b|open|"], true),
            (User, false, ["u1|a|ci|", "u2|a|open|user:u1"], false),
            (User, true, ["u1|a|ci|user:u1", "u1|a|open|open"], false),
            (Account, true, ["u1|a|ci|N/A", "u2|b|ci|N/A"], false),
            (
                Account,
                true,
                ["u1|a|ci|account:a", "u2|a|ci|account:a"],
                true,
            ),
            (
                Account,
                true,
                ["u1|a|ci|account:a", "u2|b|ci|account:a"],
                false,
            ),
            (Group, true, ["u1|a|ci|group:p", "u2|b|ci|group:p"], true),
            (Group, true, ["u1|a|ci|group:p", "u2|a|ci|N/A"], false),
            (Group, true, ["u1|a|ci|open", "u2|a|ci|open"], false),
        ] {
            let [first, second] = jobs.map(|line| {
                let fields = Vec::from_iter(line.split('|').map(String::from));
                let [user, account, partition, label] = fields.try_into().unwrap();
                let job = Job {
                    user,
                    account,
                    partition,
                    mcs_label: Some(label),
                    ..Job::default()
                };
                Tenant::of(&rules(policy, has_labels), &job)
            });
            assert_eq!(first.admits(&second), admits, "{policy:?} {jobs:?}");
        }
    }

    #[test]
    fn the_prologs_variables_tell_only_a_users_or_an_accounts_job() {
        let tenant = |policy, partition: &str| {
            let variable = |name: &str| match name {
                "SLURM_JOB_PARTITION" => Some(partition.to_owned()),
                "SLURM_JOB_USER" => Some("u1".into()),
                _ => None,
            };
            Tenant::of_prolog(&rules(policy, true), &variable).map(|tenant| tenant.name)
        };
        assert_eq!(tenant(Policy::User, "ci").unwrap(), "user:u1");
        for (policy, partition) in [
            (Policy::User, "ci,open"),
            (Policy::User, "open"),
            (Policy::Account, "ci"),
            (Policy::Group, "ci"),
        ] {
            assert_eq!(tenant(policy, partition), None);
        }
    }
}

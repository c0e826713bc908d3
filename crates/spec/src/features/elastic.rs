//! Autoscaling: burst nodes, the `[fleet]` timeouts and the `[budget]`.

use schemars::JsonSchema;
use toml::de::DeValue;

use super::Context;
use crate::MAX_NODES;
use crate::read::{Scalar, table};
use crate::report::{Mistake, Report};
use crate::values::{Duration, Int};

/// Of a nodeset whose machines the fleet keeps.
#[derive(Debug, Clone, PartialEq)]
pub struct Elastic {
    /// How many of its nodes, the last ones, exist only while jobs need them.
    pub burst: usize,
    pub idle_seconds: u64,
    pub boot_seconds: u64,
    pub price_per_hour: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct FleetRules {
    pub hung_seconds: u64,
    pub shortage_seconds: u64,
    pub spans_sites: bool,
    pub budget: Option<Budget>,
}

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Budget {
    pub monthly: f64,
    pub warn_at: f64,
}

/// An amount of money, in the currency of your prices.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "f64", inline)]
pub struct Money(f64);

impl Scalar for Money {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let amount = match value {
            DeValue::Float(number) => number.as_str().parse().ok(),
            DeValue::Integer(number) if number.radix() == 10 => number.as_str().parse().ok(),
            _ => None,
        };
        let amount = amount
            .filter(|amount| (0.0..1e15).contains(amount))
            .map(Self);
        amount.ok_or_else(|| {
            Mistake::new(
                "this is not an amount of money",
                "write a number with no currency, like `0.38`",
            )
        })
    }
}

table! {
    pub struct ElasticKeys {
        /// How many more nodes may be created while jobs wait for them. The SSH provider can't create nodes. Default:
        /// `0`.
        pub burst: Option<Int<0, { MAX_NODES as u64 }>>,
        /// How long a burst node may be idle before its machine is deleted. Default: `"5m"`.
        pub idle_timeout: Option<Duration>,
        /// How long a machine may take to be created, and then how long it may take to join the cluster, before
        /// slurmyard gives up on it. Default: `"10m"`.
        pub boot_timeout: Option<Duration>,
        /// What one machine costs for an hour. slurmyard has no built-in prices.
        pub price_per_hour: Option<Money>,
    }
}

table! {
    pub struct FleetTable {
        /// How long a node must have been not responding in Slurm before its machine is replaced. Default: `"3m"`.
        pub replace_after: Option<Duration>,
        /// How long slurmyard waits before it retries a zone or machine type that had no capacity, or a burst node that
        /// failed to start. Default: `"3m"`.
        pub retry_after: Option<Duration>,
        /// Whether one job may have nodes both at the site and in the cloud. Default: `false`.
        pub span_sites: Option<bool>,
    }
}

table! {
    pub struct BudgetTable {
        /// The spending limit for each calendar month, in UTC. Once it is reached, no more burst nodes start. Running
        /// jobs continue.
        pub monthly: Option<Money>,
        /// The month's spending at which `status` and the daemon's log begin to warn. Default: four fifths of
        /// `monthly`.
        pub warn_at: Option<Money>,
    }
}

/// `None` for machines that exist already.
pub(crate) fn of_nodeset(
    name: &str,
    keys: &ElasticKeys,
    is_made: bool,
    nodes: usize,
    report: &mut Report<'_>,
) -> Option<Elastic> {
    if !is_made {
        for key in ["burst", "idle_timeout", "boot_timeout", "price_per_hour"] {
            if report.has(&["nodesets", name, key]) {
                let help = "remove it, or give the nodeset the `provider` of a cloud";
                report.key(
                    &["nodesets", name, key],
                    format!("`{key}` is for machines that slurmyard makes"),
                    help,
                );
            }
        }
        return None;
    }
    let seconds = |given: Option<Duration>, usual| {
        given.map_or(usual, |duration| duration.0.as_secs().max(1))
    };
    let boot_seconds = seconds(keys.boot_timeout, 600);
    if !(10..=4 * 3600).contains(&boot_seconds) {
        report.value(
            &["nodesets", name, "boot_timeout"],
            "this is too short or too long",
            "give from 10 seconds to 4 hours",
        );
    }
    Some(Elastic {
        burst: keys
            .burst
            .map_or(0, |burst| burst.u32() as usize)
            .min(nodes),
        idle_seconds: seconds(keys.idle_timeout, 300).min(365 * 86_400),
        price_per_hour: keys.price_per_hour.map(|price| price.0),
        boot_seconds,
    })
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> FleetRules {
    let (fleet, budget, report) = (
        &context.file.fleet,
        &context.file.budget,
        &mut *context.report,
    );
    let mut seconds = |key, given: Option<Duration>| {
        let seconds = given.map_or(180, |duration| duration.0.as_secs());
        if !(10..=86_400).contains(&seconds) {
            report.value(
                &["fleet", key],
                "this is too short or too long",
                "give from 10 seconds to a day",
            );
        }
        seconds
    };
    let (hung_seconds, shortage_seconds) = (
        seconds("replace_after", fleet.replace_after),
        seconds("retry_after", fleet.retry_after),
    );
    if budget.monthly.is_none() && budget.warn_at.is_some() {
        report.missing(
            &["budget"],
            "monthly",
            "say where bursting stops, like `monthly = 5000`",
        );
    }
    if budget
        .warn_at
        .zip(budget.monthly)
        .is_some_and(|(warn_at, monthly)| warn_at.0 > monthly.0)
    {
        report.value(
            &["budget", "warn_at"],
            "this would warn only after bursting has stopped",
            "give less than `monthly`",
        );
    }
    if context
        .cluster
        .nodesets
        .iter()
        .any(|set| set.pushed() < set.nodes.len())
    {
        let ours = [
            "ResumeProgram",
            "ResumeFailProgram",
            "SuspendProgram",
            "SuspendTime",
            "ResumeTimeout",
        ];
        for key in context
            .file
            .slurm
            .conf
            .names()
            .filter(|key| ours.iter().any(|own| own.eq_ignore_ascii_case(key)))
        {
            let help = "remove it; a nodeset has `idle_timeout` and `boot_timeout`";
            report.key(
                &["slurm", "conf", key],
                "slurmyard starts and stops this cluster's nodes",
                help,
            );
        }
    }
    for set in context
        .cluster
        .nodesets
        .iter()
        .filter(|_| budget.monthly.is_some())
    {
        if set
            .elastic
            .as_ref()
            .is_some_and(|nodeset| nodeset.burst > 0 && nodeset.price_per_hour.is_none())
        {
            report.missing(
                &["nodesets", &set.name],
                "price_per_hour",
                "`[budget]` must know what burst nodes cost",
            );
        }
    }
    FleetRules {
        hung_seconds,
        shortage_seconds,
        spans_sites: fleet.span_sites.unwrap_or(false),
        budget: budget.monthly.map(|Money(monthly)| Budget {
            monthly,
            warn_at: budget.warn_at.map_or(monthly * 0.8, |amount| amount.0),
        }),
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    #[test]
    fn burst_nodes_follow_the_static_ones() {
        let set = &cluster("burst = 3").nodesets[0];
        assert_eq!((set.statics(), &*set.nodes[4]), (2, "demo-cpu-4"));
    }

    #[test]
    fn what_would_undo_the_fleet_or_its_budget_is_refused() {
        refused(
            "burst = 1\n[slurm.conf]\nresumeprogram = '/x' #!!",
            "starts and stops",
        );
        refused("price_per_hour = '$1' #!!", "not an amount");
        refused("price_per_hour = nan #!!", "not an amount");
        refused("[budget]\nmonthly = 1\nwarn_at = 2 #!!", "only after");
        refused(
            "[nodesets.b] #!!\nburst = 1\n[budget]\nmonthly = 1",
            "must know what burst nodes cost",
        );
    }
}

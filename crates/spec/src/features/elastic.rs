//! Autoscaling: burst nodes, the `[fleet]` timeouts and the `[budget]`.

use schemars::JsonSchema;
use toml::de::DeValue;

use super::Context;
use crate::read::{Scalar, table};
use crate::report::{Mistake, Report};
use crate::resolve::settings::is_among;
use crate::values::{Duration, Int, number};
use crate::{MAX_NODES, Nodeset};

const POWER_SAVING_KEYS: &str =
    "ResumeProgram ResumeFailProgram SuspendProgram SuspendTime ResumeTimeout";

/// The autoscaling settings of a nodeset whose machines slurmyard creates.
#[derive(Debug, Clone, PartialEq)]
pub struct Elastic {
    /// The number of burst nodes, which come last in the nodeset and exist only while jobs need them.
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
    pub overhead_per_hour: Option<f64>,
}

/// An amount of money, in the currency of your prices.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "f64", inline)]
pub struct Money(f64);

impl Scalar for Money {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let amount = number(value)
            .filter(|amount| (0.0..1e15).contains(amount))
            .map(Self);
        amount.ok_or_else(|| {
            Mistake::new(
                "expected an amount of money",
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
        /// What the hosts, disks and everything else but the nodes cost for an hour. It counts towards `monthly` at
        /// all times.
        pub overhead_per_hour: Option<Money>,
    }
}

/// `None` for a site's existing machines.
pub(crate) fn of_nodeset(
    name: &str,
    keys: &ElasticKeys,
    is_created: bool,
    nodes: usize,
    report: &mut Report<'_>,
) -> Option<Elastic> {
    if !is_created {
        let keys = ["burst", "idle_timeout", "boot_timeout", "price_per_hour"];
        let help = "remove the key, or set the nodeset's `provider` to a cloud";
        let scope = "machines that slurmyard creates";
        report.refuse_keys(&["nodesets", name], keys, scope, help);
        return None;
    }
    let boot_seconds = keys.boot_timeout.map_or(600, Duration::seconds);
    if !(10..=4 * 3600).contains(&boot_seconds) {
        report.out_of_range(&["nodesets", name, "boot_timeout"], "10 seconds to 4 hours");
    }
    Some(Elastic {
        burst: keys
            .burst
            .map_or(0, |burst| burst.u32() as usize)
            .min(nodes),
        idle_seconds: keys
            .idle_timeout
            .map_or(300, Duration::seconds)
            .min(365 * 86_400),
        price_per_hour: keys.price_per_hour.map(|price| price.0),
        boot_seconds,
    })
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> FleetRules {
    let Context { file, cluster, .. } = *context;
    let (fleet, budget, report) = (&file.fleet, &file.budget, &mut *context.report);
    let mut seconds = |key, given: Option<Duration>| {
        let seconds = given.map_or(180, Duration::seconds);
        if !(10..=86_400).contains(&seconds) {
            report.out_of_range(&["fleet", key], "10 seconds to 1 day");
        }
        seconds
    };
    let hung_seconds = seconds("replace_after", fleet.replace_after);
    let shortage_seconds = seconds("retry_after", fleet.retry_after);
    match (budget.warn_at, budget.monthly) {
        (warn_at, None) if warn_at.or(budget.overhead_per_hour).is_some() => {
            let help = "set the spending limit, like `monthly = 5000`";
            report.missing(&["budget"], "monthly", help);
        }
        (Some(warn_at), Some(monthly)) if warn_at.0 > monthly.0 => {
            let message = "`warn_at` would warn only after bursting has stopped";
            let help = "set `warn_at` below `monthly`";
            report.value(&["budget", "warn_at"], message, help);
        }
        _ => {}
    }
    let is_autoscaled = |set: &Nodeset| set.pushed() < set.nodes.len();
    if cluster.nodesets.iter().any(is_autoscaled) {
        let is_owned = |key: &&str| is_among(POWER_SAVING_KEYS, key);
        for key in file.slurm.conf.names().filter(is_owned) {
            let message = format!("`{key}` can't be set: slurmyard starts and stops the nodes");
            let help = "remove the key, and set the nodeset's `idle_timeout` or `boot_timeout`";
            report.key(&["slurm", "conf", key], message, help);
        }
    }
    for set in &cluster.nodesets {
        if let Some(elastic) = set.elastic.as_ref().filter(|_| budget.monthly.is_some())
            && elastic.burst > 0
            && elastic.price_per_hour.is_none()
        {
            let help = "add the price, since `[budget]` must know what burst nodes cost";
            report.missing(&["nodesets", &set.name], "price_per_hour", help);
        }
    }
    FleetRules {
        hung_seconds,
        shortage_seconds,
        spans_sites: fleet.span_sites.unwrap_or(false),
        budget: budget.monthly.map(|Money(monthly)| Budget {
            monthly,
            warn_at: budget.warn_at.map_or(monthly * 0.8, |amount| amount.0),
            overhead_per_hour: budget.overhead_per_hour.map(|amount| amount.0),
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
        refused("price_per_hour = '$1' #!!", "an amount of money");
        refused("price_per_hour = nan #!!", "an amount of money");
        refused("[budget]\nmonthly = 1\nwarn_at = 2 #!!", "only after");
        refused(
            "[nodesets.b] #!!\nburst = 1\n[budget]\nmonthly = 1",
            "must know what burst nodes cost",
        );
    }
}

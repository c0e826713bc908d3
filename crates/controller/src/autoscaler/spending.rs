//! Adds up the month's machine costs by account, and compares the total with the budget.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use fleet::{Machine, Pool, Time, money};
use proto::Budget;
use proto::daemon::Spending;
use serde::{Deserialize, Serialize};

/// By node, the accounts that use it, each with its weight.
pub type Users = HashMap<String, Vec<(String, f64)>>;

/// The nodesets have the nodes' prices, and the budget has the price of everything else.
pub type Prices<'a> = (&'a [Pool], Option<Budget>);

/// After a longer gap, a machine that was not running before it may have started at any time.
const LONGEST_GAP: u64 = 3600;
const DAY: u64 = 24 * 3600;

/// The month so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MonthlyCosts {
    pub month: String,
    pub by_account: BTreeMap<String, f64>,
    pub until: Option<Time>,
    /// The ids of the machines that ran then.
    pub running: BTreeSet<String>,
}

impl MonthlyCosts {
    /// Charges the time since the last charge as if things had been as they are.
    pub fn charge(
        &mut self,
        (pools, budget): Prices<'_>,
        machines: &[Machine],
        users: &Users,
        now: Time,
    ) -> Result<()> {
        let time = jiff::Timestamp::from_second(now.cast_signed())?;
        let month = time.strftime("%Y-%m").to_string();
        let day: u64 = time.strftime("%d").to_string().parse()?;
        let into_month = (day - 1) * DAY + now % DAY;
        if month != self.month {
            (self.month, self.by_account) = (month, BTreeMap::new());
        }
        let gap = now.saturating_sub(self.until.unwrap_or(now));
        let running = || machines.iter().filter(|machine| machine.is_running());
        let charged =
            running().filter(|machine| gap <= LONGEST_GAP || self.running.contains(&machine.id));
        let seconds = gap.min(into_month);
        if seconds > 0 {
            let overhead = (budget.and_then(|budget| budget.overhead_per_hour))
                .map(|price| (money::OVERHEAD.into(), price * seconds as f64 / 3600.0));
            let of_nodes = money::charges(pools, charged, users, seconds as f64);
            for (account, amount) in of_nodes.into_iter().chain(overhead) {
                *self.by_account.entry(account).or_default() += amount;
            }
        }
        self.running = running().map(|machine| machine.id.clone()).collect();
        self.until = Some(now);
        Ok(())
    }

    pub fn spending(&self, (pools, budget): Prices<'_>) -> Spending {
        let nodesets = (pools.iter().filter(|pool| pool.price_per_hour.is_none()))
            .map(|pool| format!("nodeset {}, which has no `price_per_hour`", pool.name));
        let overhead = (budget.is_none_or(|budget| budget.overhead_per_hour.is_none()))
            .then(|| "hosts and disks, since `[budget]` has no `overhead_per_hour`".into());
        Spending {
            unpriced: nodesets.chain(overhead).collect(),
            month: self.month.clone(),
            total: self
                .by_account
                .values()
                .fold(0.0, |sum, amount| sum + amount),
            by_account: self.by_account.clone(),
            budget: budget.map(|budget| budget.monthly),
        }
    }

    /// The other controller has counted on from these, unless it could not read them.
    pub fn take_over(&mut self, other: Self) {
        if other.until > self.until {
            let own = std::mem::replace(self, other);
            for (account, amount) in own
                .by_account
                .into_iter()
                .filter(|_| own.month == self.month)
            {
                let total = self.by_account.entry(account).or_default();
                *total = total.max(amount);
            }
        }
    }
}

/// What to say of the budget, and whether bursting stops.
pub fn check_budget(budget: Option<Budget>, spending: Option<&Spending>) -> Option<(String, bool)> {
    let (
        Budget {
            monthly, warn_at, ..
        },
        total,
    ) = (budget?, spending?.total);
    if total >= monthly {
        return Some((
            format!(
                "this month's budget of {monthly} is spent, so no more burst nodes start until you raise `monthly`"
            ),
            true,
        ));
    }
    (total >= warn_at).then(|| {
        (
            format!("over {warn_at} of this month's budget of {monthly} is spent"),
            false,
        )
    })
}

#[cfg(test)]
mod tests {
    use fleet::MachineState;

    use super::*;

    /// The start of March 2026.
    const MARCH: Time = 1_772_323_200;

    fn total_after(costs: &mut MonthlyCosts, ids: &[&str], hours: u64) -> f64 {
        let pool = Pool {
            price_per_hour: Some(1.0),
            ..Pool::default()
        };
        let machine = |id: &&str| Machine {
            id: id.to_string(),
            state: MachineState::Running,
            ..Machine::default()
        };
        let machines = Vec::from_iter(ids.iter().map(machine));
        let charged = costs.charge(
            (&[pool], None),
            &machines,
            &Users::new(),
            MARCH + 3600 * hours,
        );
        charged.map(|()| costs.spending((&[], None)).total).unwrap()
    }

    #[test]
    fn machines_that_ran_throughout_the_daemons_absence_are_charged_for_it() {
        let costs = &mut MonthlyCosts::default();
        assert_eq!(total_after(costs, &["a", "b"], 1), 0.0);
        assert_eq!(total_after(costs, &["a", "c"], 11), 10.0);
        assert_eq!(total_after(costs, &["a"], 31 * 24 + 2), 2.0);
        assert_eq!(costs.month, "2026-04");
    }

    #[test]
    fn hosts_and_disks_count_towards_the_budget_or_are_listed_as_unpriced() {
        let pools = [Pool {
            name: "cpu".into(),
            ..Pool::default()
        }];
        let budget = Some(Budget {
            monthly: 6.0,
            warn_at: 5.0,
            overhead_per_hour: Some(2.0),
        });
        let mut costs = MonthlyCosts::default();
        for now in [MARCH, MARCH + 3 * 3600] {
            costs
                .charge((&pools, budget), &[], &Users::new(), now)
                .unwrap();
        }
        let spending = costs.spending((&pools, budget));
        assert_eq!(spending.by_account, [(money::OVERHEAD.into(), 6.0)].into());
        assert!(check_budget(budget, Some(&spending)).is_some_and(|(_, stops)| stops));
        assert_eq!(
            spending.unpriced,
            ["nodeset cpu, which has no `price_per_hour`"]
        );
        assert!(costs.spending((&[], None)).unpriced[0].starts_with("hosts and disks"));
    }

    #[test]
    fn a_controller_that_takes_over_counts_on_from_the_other() {
        let (mut primary, mut backup) = (MonthlyCosts::default(), MonthlyCosts::default());
        total_after(&mut primary, &["a"], 0);
        total_after(&mut primary, &["a"], 5);
        backup.take_over(primary.clone());
        assert_eq!(total_after(&mut backup, &["a"], 7), 7.0);
        backup.take_over(primary);
        assert_eq!(backup.spending((&[], None)).total, 7.0);
    }
}

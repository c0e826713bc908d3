//! What machines cost, and whose jobs they ran.

use std::collections::{BTreeMap, HashMap};

use crate::{Machine, Pool};

/// Stands for an account where no job ran. No account can have this name.
pub const IDLE: &str = "(idle)";
/// Stands for the hosts, the disks and everything else that is not a node.
pub const OVERHEAD: &str = "(overhead)";

/// The least and the most that an hour can cost, or `None` if nothing has a price.
pub fn hourly_range(pools: &[Pool]) -> Option<(f64, f64)> {
    let ranges = pools.iter().filter_map(|pool| {
        let price = pool.price_per_hour?;
        Some((price * pool.statics as f64, price * pool.nodes.len() as f64))
    });
    ranges.reduce(|(least, most), (more_least, more_most)| (least + more_least, most + more_most))
}

/// By account, what these machines cost in that time. `users` has, by node, each account's weight there.
///
/// A machine that runs any job is charged whole to its jobs, since they are why it is up.
pub fn charges<'m>(
    pools: &[Pool],
    machines: impl IntoIterator<Item = &'m Machine>,
    users: &HashMap<String, Vec<(String, f64)>>,
    seconds: f64,
) -> BTreeMap<String, f64> {
    let prices: HashMap<&str, f64> = pools
        .iter()
        .filter_map(|pool| Some((&*pool.name, pool.price_per_hour?)))
        .collect();
    let mut charges = BTreeMap::<&str, f64>::new();
    for machine in machines.into_iter().filter(|machine| machine.is_running()) {
        let Some(price) = prices.get(&*machine.pool) else {
            continue;
        };
        let (cost, users) = (
            price * seconds / 3600.0,
            users.get(&machine.node).map_or(&[][..], Vec::as_slice),
        );
        let total: f64 = users.iter().map(|(_, weight)| weight).sum();
        if total > 0.0 {
            for (account, weight) in users {
                *charges.entry(account).or_default() += cost * weight / total;
            }
        } else {
            *charges.entry(IDLE).or_default() += cost;
        }
    }
    charges
        .into_iter()
        .map(|(account, cost)| (account.into(), cost))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MachineState;

    #[test]
    fn a_machine_is_charged_to_its_jobs_by_weight_and_else_to_nobody() {
        let nodes = ["a", "b", "c"].map(String::from).to_vec();
        let pools = [Pool {
            name: "p".into(),
            nodes,
            statics: 1,
            price_per_hour: Some(8.0),
            ..Pool::default()
        }];
        let machine = |node: &str, state| Machine {
            node: node.into(),
            pool: "p".into(),
            state,
            ..Machine::default()
        };
        let machines = [
            machine("a", MachineState::Running),
            machine("b", MachineState::Running),
            machine("c", MachineState::Stopped),
        ];
        let users = HashMap::from([("a".into(), vec![("lab".into(), 3.0), ("ops".into(), 1.0)])]);
        let expected =
            [(IDLE, 4.0), ("lab", 3.0), ("ops", 1.0)].map(|(name, cost)| (name.to_owned(), cost));
        assert_eq!(charges(&pools, &machines, &users, 1800.0), expected.into());
        assert_eq!(hourly_range(&pools), Some((8.0, 24.0)));
    }
}

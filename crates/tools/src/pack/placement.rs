//! Which allocation a command goes in, and how large a new one is. Pure.

use std::cmp::Reverse;

use super::Factor;
use super::allocation::Allocation;

/// An allocation whose time limit just equals a command's still takes the command for this many seconds.
const JUST_STARTED: u64 = 30;

/// What a command asks for.
#[derive(Debug, Clone, Copy)]
pub struct Need {
    pub cpus: u64,
    pub memory_mib: Option<u64>,
    pub seconds: Option<u64>,
    pub factor: Factor,
    /// GRES can't be split, so such a command counts as using the whole allocation.
    pub has_gres: bool,
}

/// What a command takes of one allocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    pub job: u32,
    pub cpus: u64,
    /// 0 is no limit.
    pub memory_mib: u64,
    pub factor: Factor,
}

impl Need {
    /// How many such commands an allocation of this many CPUs takes.
    pub fn seats_in(&self, cpus: u64) -> u64 {
        (self.factor.0 * cpus / (100 * self.weight_in(cpus)).max(1)).max(1)
    }

    fn weight_in(&self, cpus: u64) -> u64 {
        if self.has_gres { cpus } else { self.cpus }
    }

    fn has_time_in(&self, allocation: &Allocation) -> bool {
        let (allowed, left) = (allocation.seconds_allowed, allocation.seconds_left);
        match self.seconds {
            Some(seconds) if seconds > allowed => false,
            _ if allocation.waits_for.is_some() => true,
            Some(seconds) => left >= seconds.min(allowed.saturating_sub(JUST_STARTED)),
            None => left >= (allowed / 2).min(3600),
        }
    }

    /// The command's claim, if it fits beside the others. No claim's factor is exceeded, and memory is never
    /// oversubscribed.
    pub fn claim_in(&self, allocation: &Allocation, others: &[Claim]) -> Option<Claim> {
        let even_share = allocation.memory_mib / self.seats_in(allocation.cpus);
        let claim = Claim {
            job: allocation.job,
            cpus: self.weight_in(allocation.cpus),
            memory_mib: self.memory_mib.unwrap_or(even_share),
            factor: self.factor,
        };
        let all = others.iter().filter(|claim| claim.job == allocation.job);
        let all = all.chain([&claim]);
        let factor = all.clone().map(|claim| claim.factor).min()?;
        let fits = self.cpus <= allocation.cpus
            && 100 * all.clone().map(|claim| claim.cpus).sum::<u64>() <= factor.0 * allocation.cpus
            && all.map(|claim| claim.memory_mib).sum::<u64>() <= memory_of(allocation);
        (fits && self.has_time_in(allocation)).then_some(claim)
    }

    /// Prefers a running allocation to a waiting one, then the fullest, so that the others can end, and then the
    /// oldest.
    pub fn choose<'h>(
        &self,
        allocations: impl Iterator<Item = &'h Allocation>,
        others: &[Claim],
    ) -> Option<(&'h Allocation, Claim)> {
        let rank = |allocation: &Allocation| {
            let waits = allocation.waits_for.is_some();
            let load = others
                .iter()
                .filter(|claim| claim.job == allocation.job && !waits);
            (waits, Reverse(load.count()), allocation.job)
        };
        allocations
            .filter_map(|allocation| Some((allocation, self.claim_in(allocation, others)?)))
            .min_by_key(|(allocation, _)| rank(allocation))
    }

    /// A new allocation's time limit, which is long enough for later commands to fit too.
    pub fn minutes_to_hold(&self) -> u64 {
        let minutes = self.seconds.unwrap_or(0).div_ceil(60);
        (2 * minutes).max(120)
    }
}

/// The limit on the sum of the commands' memory limits.
pub fn memory_of(allocation: &Allocation) -> u64 {
    match allocation.memory_mib {
        0 => u64::from(u32::MAX),
        memory => memory,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn need(cpus: u64, factor: &str) -> Need {
        Need {
            cpus,
            memory_mib: None,
            seconds: None,
            factor: factor.parse().unwrap(),
            has_gres: false,
        }
    }

    fn allocation(job: u32, cpus: u64) -> Allocation {
        Allocation {
            job,
            waits_for: None,
            cpus,
            memory_mib: 1200,
            seconds_allowed: 7200,
            seconds_left: 7200,
        }
    }

    fn fill(need: Need, allocation: &Allocation) -> Vec<Claim> {
        let mut claims = Vec::new();
        while let Some(claim) = need.claim_in(allocation, &claims) {
            claims.push(claim);
        }
        claims
    }

    #[test]
    fn cpus_are_shared_by_the_factor_and_memory_never() {
        let count = |need, cpus| fill(need, &allocation(1, cpus)).len();
        assert_eq!(count(need(1, "4"), 1), 4);
        assert_eq!(count(need(2, "1.5"), 4), 3);
        assert_eq!(count(need(2, "4"), 1), 0);
        let (mut large, mut gpu) = (need(1, "4"), need(1, "2"));
        (large.memory_mib, gpu.has_gres) = (Some(500), true);
        assert_eq!((count(large, 1), count(gpu, 8)), (2, 2));
        assert_eq!(fill(need(1, "4"), &allocation(1, 1))[0].memory_mib, 300);
    }

    #[test]
    fn a_neighbours_lower_factor_holds_too() {
        let small = |factor| Need {
            memory_mib: Some(10),
            ..need(1, factor)
        };
        let alone = fill(small("1"), &allocation(1, 1));
        assert_eq!(small("8").claim_in(&allocation(1, 1), &alone), None);
    }

    #[test]
    fn a_command_needs_its_time_left() {
        let fits = |seconds, seconds_left| {
            let (mut need, mut allocation) = (need(1, "1"), allocation(1, 1));
            (need.seconds, allocation.seconds_left) = (seconds, seconds_left);
            need.claim_in(&allocation, &[]).is_some()
        };
        assert!(fits(Some(600), 600) && !fits(Some(600), 599));
        assert!(fits(None, 3600) && !fits(None, 3599));
        assert!(fits(Some(7200), 7190) && !fits(Some(7200), 7100) && !fits(Some(7201), 7200));
    }

    #[test]
    fn the_fullest_that_runs_comes_first() {
        let mut all = [allocation(1, 1), allocation(2, 1), allocation(3, 1)];
        all[0].waits_for = Some("Resources".into());
        let need = need(1, "2");
        let mut claims = vec![need.claim_in(&all[2], &[]).unwrap()];
        while let Some((_, claim)) = need.choose(all.iter(), &claims) {
            claims.push(claim);
        }
        let jobs = Vec::from_iter(claims.iter().map(|claim| claim.job));
        assert_eq!(jobs, [3, 3, 2, 2, 1, 1]);
    }
}

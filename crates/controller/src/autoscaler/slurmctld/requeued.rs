//! Lifts Slurm's two-minute hold on a job that lost a node, once the job can no longer be running anywhere.
//!
//! Slurm only stops asking a node that is set down, and the job may run on there. So a run has ended on a node only if
//! the node stayed up and confirmed the end, or if the cloud says that the node's machine is off or gone.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet::{Demand, DrainState, Machine, Power};
use slurm::client::{Client, Job, JobId};

/// By then the hold has ended by itself.
const LONGEST_WATCH: Duration = Duration::from_secs(600);

/// The runs of the batch jobs that hold nodes, and of those that have just lost one.
#[derive(Default)]
pub struct RequeuedJobs(HashMap<JobId, Run>);

#[derive(Default)]
struct Run {
    /// By node, where the job may be running.
    places: HashMap<String, Place>,
    /// When the job was first seen without its nodes.
    left_at: Option<Instant>,
}

#[derive(Default)]
struct Place {
    /// The ids of the machines that the node had while the job held it.
    machines: HashSet<String>,
    was_up: bool,
    /// Slurm has stopped waiting for this node to confirm the job's end.
    is_given_up: bool,
}

/// By node, the ids of the machines that may be running.
type Alive<'a> = HashMap<&'a str, Vec<&'a str>>;

fn is_up(node: &Demand) -> bool {
    node.power == Power::On && node.is_responding && !node.is_down
}

impl Place {
    fn is_machine_gone(&self, alive: &[&str]) -> bool {
        match self.machines.is_empty() {
            // A node that was up had a machine, which the cloud's list has yet to show.
            true => alive.is_empty() && !self.was_up,
            false => !alive.iter().any(|id| self.machines.contains(*id)),
        }
    }
}

impl RequeuedJobs {
    pub fn note(&mut self, allocated: &[Job], nodes: &HashMap<String, Demand>, listed: &[Machine]) {
        let mut alive = Alive::new();
        for machine in (listed.iter()).filter(|machine| !machine.is_off && !machine.id.is_empty()) {
            alive.entry(&machine.node).or_default().push(&machine.id);
        }
        let alive_on = |node: &str| alive.get(node).map_or(&[][..], Vec::as_slice);
        let mut holding = HashSet::new();
        for job in allocated.iter().filter(|job| job.can_requeue) {
            holding.insert(job.id.whole());
            let run = self.0.entry(job.id.whole()).or_default();
            if run.left_at.is_some() {
                *run = Run::default();
            }
            for name in &job.nodes {
                let place = run.places.entry(name.clone()).or_default();
                place
                    .machines
                    .extend(alive_on(name).iter().map(|id| id.to_string()));
                place.was_up |= nodes.get(name).is_some_and(is_up);
            }
        }
        self.0.retain(|id, run| {
            let has_left = !holding.contains(id);
            let mut has_lost_node = false;
            for (name, place) in &mut run.places {
                let node = nodes.get(name);
                place.is_given_up |=
                    node.is_none_or(|node| node.is_down || has_left && !is_up(node));
                has_lost_node |= place.is_given_up
                    || node.is_some_and(|node| node.drain_state != DrainState::InService);
            }
            if !has_left {
                return true;
            }
            let is_watched = run.left_at.is_some() || has_lost_node;
            (run.places)
                .retain(|name, place| place.is_given_up && !place.is_machine_gone(alive_on(name)));
            is_watched && run.left_at.get_or_insert_with(Instant::now).elapsed() < LONGEST_WATCH
        });
    }

    /// The jobs whose last run has ended everywhere.
    pub fn ended(&self) -> HashSet<JobId> {
        let has_ended = |run: &Run| run.left_at.is_some() && run.places.is_empty();
        let ended = self.0.iter().filter(|(_, run)| has_ended(run));
        ended.map(|(id, _)| id.clone()).collect()
    }

    /// A job whose release fails is left to Slurm's hold.
    pub fn release(&mut self, slurm: Client<'_>) -> Result<()> {
        let ended = self.ended();
        if ended.is_empty() {
            return Ok(());
        }
        let runs =
            HashMap::<_, _>::from_iter(ended.iter().filter_map(|id| self.0.remove_entry(id)));
        let mut waiting = slurm.waiting_jobs()?;
        waiting.retain(|job| ended.contains(&job.id.whole()));
        if waiting.is_empty() {
            return Ok(());
        }
        let (due, early) = held(&waiting, slurm.requeue_delay()?, local::service::now());
        self.0
            .extend(runs.into_iter().filter(|(id, _)| early.contains(id)));
        slurm.update_jobs(&due, "StartTime=now")?;
        for id in due {
            tracing::info!(
                "job {id} may start again, since its last run has ended on all its nodes"
            );
        }
        Ok(())
    }
}

/// The jobs whose start time is Slurm's hold and nobody's choice: those to release now, and those to release later.
///
/// A node refuses a job that it was told to end in the same second.
fn held(waiting: &[Job], delay: u64, now: u64) -> (Vec<JobId>, HashSet<JobId>) {
    let is_held = |job: &&Job| {
        let hold = job.submitted + delay..=job.submitted + delay + 1;
        job.eligible.is_some_and(|time| hold.contains(&time))
    };
    let ids = |jobs: Vec<&Job>| HashSet::<_>::from_iter(jobs.iter().map(|job| job.id.whole()));
    let (due, early) = (waiting.iter().filter(is_held)).partition(|job| job.submitted < now);
    let early = ids(early);
    (ids(due).difference(&early).cloned().collect(), early)
}

#[cfg(test)]
mod tests {
    use fleet::MachineState;

    use super::*;

    /// Whether job 7 counts as ended after these polls. Each has the job's nodes, Slurm's nodes that are not up, and
    /// the machines, whose ids are their node's name and a digit.
    fn has_ended(polls: &[(&str, &str, &str)]) -> bool {
        let mut jobs = RequeuedJobs::default();
        for (held, states, machines) in polls {
            let job = Job {
                id: "7".into(),
                nodes: held.split_whitespace().map(String::from).collect(),
                can_requeue: true,
                ..Job::default()
            };
            let node = |name: &str| {
                let is = |state| states.contains(&format!("{name}:{state}"));
                let demand = Demand {
                    power: if is("booting") {
                        Power::Starting
                    } else {
                        Power::On
                    },
                    is_down: is("down"),
                    is_responding: true,
                    drain_state: match is("drained") {
                        true => DrainState::ToReplace,
                        false => DrainState::InService,
                    },
                    ..Demand::default()
                };
                (name.to_owned(), demand)
            };
            let machine = |word: &str| Machine {
                node: word[..1].into(),
                id: word[..2].into(),
                state: if word.contains(':') {
                    MachineState::Stopped
                } else {
                    MachineState::Running
                },
                is_off: word.ends_with(":off"),
                ..Machine::default()
            };
            let allocated = Vec::from_iter((!held.is_empty()).then_some(job));
            let listed = Vec::from_iter(machines.split_whitespace().map(machine));
            jobs.note(&allocated, &["a", "b"].map(node).into(), &listed);
        }
        !jobs.ended().is_empty()
    }

    #[test]
    fn a_run_has_ended_only_where_its_node_confirmed_it_or_its_machine_is_gone() {
        let running = ("a b", "", "a1 b1");
        for (polls, expected) in [
            (vec![running, ("", "", "a1 b1")], false),
            (vec![running, ("", "a:drained", "a1 b1")], true),
            (vec![running, ("", "a:down", "b1")], true),
            (vec![running, ("", "a:down", "a2 b1")], true),
            (vec![running, ("", "a:down", "a1:off b1")], true),
            (vec![running, ("", "a:down", "a1:stopping b1")], false),
            (vec![running, ("b", "a:down", "b1")], false),
            (vec![running, ("", "a:down b:down", "b1")], false),
            (
                vec![running, ("b", "a:down", "a1 b1"), ("", "", "a1 b1")],
                false,
            ),
            (
                vec![running, ("", "a:down", "a1 b1"), ("", "", "a1 b1")],
                false,
            ),
            (
                vec![running, ("", "a:down", "a1 b1"), ("", "a:down", "b1")],
                true,
            ),
            (
                vec![running, ("", "a:down", "b1"), ("b", "a:down", "b1")],
                false,
            ),
            (vec![("a", "a:booting", ""), ("", "a:down", "")], true),
            (vec![("a", "a:booting", ""), ("", "a:down", "a1")], false),
            (vec![("a", "", ""), ("", "a:down", "")], false),
        ] {
            assert_eq!(has_ended(&polls), expected, "{polls:?}");
        }
    }

    #[test]
    fn a_start_time_that_somebody_chose_is_kept() {
        let waiting = [
            ("1", 100, 221),
            ("2", 100, 500),
            ("3+0", 100, 221),
            ("3+1", 105, 226),
        ];
        let waiting = waiting.map(|(id, submitted, eligible)| Job {
            id: id.into(),
            submitted,
            eligible: Some(eligible),
            ..Job::default()
        });
        assert_eq!(
            held(&waiting, 120, 105),
            (vec!["1".into()], ["3".into()].into())
        );
    }
}

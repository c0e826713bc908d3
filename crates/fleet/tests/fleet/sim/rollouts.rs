//! New templates, of which some are broken, and an operator who rolls them out, pauses and goes back at whim.

use std::collections::{BTreeMap, BTreeSet};

use slurmyard_fleet::rollout::{Limit, REIMAGE, RolloutCommand};
use slurmyard_fleet::{DrainState, EarlierTemplate, Power, STALENESS};

use super::cloud::{Ailment, Vm};
use super::dice::Dice;
use super::world::World;

/// The default is a world where no earlier template is kept.
#[derive(Default)]
pub struct Rollouts {
    pub are_on: bool,
    pub limit: usize,
    pub can_rebuild: bool,
    pub reserved: BTreeSet<String>,
    pub admits_users: bool,
    /// For the daemon, when it next runs.
    pub command: Vec<RolloutCommand>,
    /// By template. With no ailment, only a check shows that it is broken.
    pub flaws: BTreeMap<String, Option<Ailment>>,
    /// The pools that the daemon has seen at work, and so should know a good template of.
    pub known: BTreeSet<String>,
    /// Each template and node that an operator has asked for with no canary: by reimaging it, or in a pool that has never worked.
    pub chosen: BTreeSet<(String, String)>,
    /// Somebody has asked for nodes to be moved.
    pub is_stirred: bool,
    /// After the storm, the operator waits for the broken templates to go before mending them.
    pub awaits_put_back: bool,
}

impl Rollouts {
    pub fn new(dice: &mut Dice) -> Self {
        Self {
            are_on: true,
            limit: 1 + dice.index(3),
            can_rebuild: dice.percent(50),
            awaits_put_back: true,
            ..Self::default()
        }
    }

    fn start(&self) -> RolloutCommand {
        RolloutCommand::Start {
            pools: Vec::new(),
            limit: Some(Limit::Nodes(self.limit)),
            check: String::new(),
        }
    }
}

impl World {
    pub fn meddle(&mut self) {
        let place = self.dice.index(self.nodes.len());
        let command = match self.dice.range(0, 199) {
            0..=2 => {
                let ailments = [None, Some(Ailment::NeverJoins), Some(Ailment::FailsSetUp)];
                let flaw = ailments.get(self.dice.index(6)).copied();
                return self.publish(self.nodes[place].pool, flaw);
            }
            3 => return self.reimage(place),
            4..=12 => self.rollouts.start(),
            13 => RolloutCommand::Pause,
            14..=17 => RolloutCommand::Resume,
            18 => RolloutCommand::Rollback,
            _ => return,
        };
        self.command(command);
    }

    fn command(&mut self, command: RolloutCommand) {
        self.say(|_| format!("operator: {command:?}"));
        self.stir();
        self.rollouts.command.push(command);
    }

    fn stir(&mut self) {
        self.rollouts.is_stirred = true;
        for place in 0..self.vms.len() {
            self.vms[place].is_blemished |= self.may_be_moved(&self.vms[place]);
        }
    }

    /// Whether its template could justify replacing it.
    pub fn may_be_moved(&self, vm: &Vm) -> bool {
        vm.node.map(|place| &self.nodes[place]).is_some_and(|node| {
            !self.pools[node.pool].earlier.is_empty()
                && (self.rollouts.is_stirred || !node.is_static)
        })
    }

    pub fn publish(&mut self, pool: usize, flaw: Option<Option<Ailment>>) {
        self.serial += 1;
        let (pool, rollouts) = (&mut self.pools[pool], &mut self.rollouts);
        pool.earlier.push(EarlierTemplate::from(&*pool));
        pool.template = format!("s{}", self.serial);
        if let Some(flaw) = flaw.filter(|_| pool.statics > 0) {
            rollouts.flaws.insert(pool.template.clone(), flaw);
        }
        // A reimage gives the template that is the latest when the daemon learns of it.
        for node in self
            .nodes
            .iter()
            .filter(|node| pool.nodes.contains(&node.name))
        {
            if !rollouts.known.contains(&pool.name) || node.reason == REIMAGE {
                rollouts
                    .chosen
                    .insert((pool.template.clone(), node.name.clone()));
            }
        }
        let line = format!(
            "operator: gives {} the shape {}, with the flaw {flaw:?}",
            pool.name, pool.template
        );
        self.say(|_| line);
        for place in 0..self.vms.len() {
            self.vms[place].is_blemished |= self.may_be_moved(&self.vms[place]);
        }
    }

    /// The daemon has looked, and stored what it learnt.
    pub fn note_working(&mut self) {
        for node in self
            .nodes
            .iter()
            .filter(|node| node.is_static && self.rollouts.are_on)
        {
            let is_steady = |vm: &Vm| {
                vm.registered_at
                    .is_some_and(|time| time + 2 * STALENESS < self.now)
            };
            if node.drain_state == DrainState::InService
                && node.is_responding(self.now)
                && self.vm_under(node).is_some_and(is_steady)
            {
                self.rollouts
                    .known
                    .insert(self.pools[node.pool].name.clone());
            }
        }
    }

    /// As Slurm issues a reboot, once the node has no job.
    fn reimage(&mut self, place: usize) {
        let node = &mut self.nodes[place];
        if node.power != Power::On
            || node.drain_state != DrainState::InService
            || node.job.is_some()
        {
            return;
        }
        (node.drain_state, node.reason, node.is_down) =
            (DrainState::ToReplace, REIMAGE.into(), true);
        (self.rollouts.chosen).insert((self.pools[node.pool].template.clone(), node.name.clone()));
        let own = self.vms.iter_mut().filter(|vm| vm.node == Some(place));
        own.for_each(|vm| vm.is_blemished = true);
        self.say(|world| format!("operator: reimages {}", world.nodes[place].name));
        self.stir();
    }

    /// Whether an operator asked for this template on this node, or has moved every static node of its pool by hand.
    pub fn is_chosen(&self, template: &str, node: &str) -> bool {
        let chosen = &self.rollouts.chosen;
        let was_moved = |node: &String| chosen.iter().any(|choice| choice.1 == *node);
        let mut pools = self.pools.iter();
        let pool = pools.find(|pool| pool.nodes.iter().any(|name| name == node));
        let is_all_moved =
            pool.is_some_and(|pool| pool.nodes.iter().take(pool.statics).all(was_moved));
        chosen
            .iter()
            .any(|choice| choice.0 == template && (choice.1 == node || is_all_moved))
    }

    /// A static node that should serve with a sound template by now, and does not.
    pub fn not_put_back(&self) -> Option<&str> {
        let flaws = &self.rollouts.flaws;
        let is_sound = |vm: &Vm| !flaws.contains_key(&vm.machine.template);
        let node = self.nodes.iter().find(|node| {
            let is_back = node.drain_state == DrainState::InService
                && self.vm_under(node).is_some_and(is_sound);
            let pool = &self.pools[node.pool];
            let mut templates = pool
                .earlier
                .iter()
                .map(|earlier| &earlier.template)
                .chain([&pool.template]);
            let is_operators_doing =
                templates.any(|name| self.is_chosen(name, &node.name) && flaws.contains_key(name));
            node.is_static
                && !is_back
                && !is_operators_doing
                && self.weather.cursed.as_ref() != Some(&node.name)
        });
        Some(&node?.name)
    }

    /// After the storm, the operator sees to it that every node gets a sound, latest template.
    pub fn finish_rollouts(&mut self) {
        self.rollouts.awaits_put_back &= self.not_put_back().is_some();
        if self.rollouts.awaits_put_back || !self.dice.percent(10) {
            return;
        }
        // No rollout gets past a node whose machine can't be deleted.
        self.weather.cursed = None;
        for pool in 0..self.pools.len() {
            if self.rollouts.flaws.contains_key(&self.pools[pool].template) {
                self.publish(pool, None);
            }
        }
        self.command(self.rollouts.start());
        self.command(RolloutCommand::Resume);
    }
}

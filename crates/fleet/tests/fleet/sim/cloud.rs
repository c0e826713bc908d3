//! A cloud that keeps the contract of `Cloud`, and no more than that.

use slurmyard_fleet::{
    Cause, Choice, Failure, Intent, Launch, Machine, MachineState, Outcome, Progress, STALENESS,
    Time, Work,
};

use super::world::{BOOT_SECONDS, Fact, World};

#[derive(Debug, Clone, Default)]
pub struct Vm {
    pub machine: Machine,
    pub origin: Origin,
    /// Its node's place.
    pub node: Option<usize>,
    /// Tells this boot from every other.
    pub boot: u64,
    /// When it began to run, or will.
    pub runs_at: Time,
    /// When it began to run, unless it has joined and rebooted since.
    pub awaited_since: Time,
    pub ready_at: Time,
    pub registered_at: Option<Time>,
    pub ailment: Option<Ailment>,
    pub silent_until: Time,
    /// When a Spot notice runs out.
    pub dies_at: Option<Time>,
    pub is_being_deleted: bool,
    /// Something has happened to it that could justify replacing it.
    pub is_blemished: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Origin {
    #[default]
    Fleet,
    /// It has the cluster's mark, but nobody remembers asking for it.
    Stray,
    /// Made by `up`.
    Operator,
    /// It lacks the mark.
    Stranger,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ailment {
    NeverJoins,
    FailsSetUp,
    Hung,
    /// Its agent goes on.
    SlurmdFrozen,
}

pub struct Operation {
    pub intent: Intent,
    acts_at: Time,
    /// Once it has acted: when it ends, how, and which machines are gone by then.
    end: Option<(Time, Outcome, Vec<String>)>,
}

impl Vm {
    pub fn is_running(&self) -> bool {
        self.machine.state == MachineState::Running
    }

    pub fn has_slurmd(&self, now: Time) -> bool {
        self.is_running() && self.ailment.is_none() && now >= self.ready_at
    }
}

impl World {
    pub fn list(&mut self) -> &[Machine] {
        let then = self.now - self.dice.range(0, self.weather.lag);
        let list = self.lists.iter().rev().find(|(time, _)| *time <= then);
        list.map_or(&[], |(_, machines)| machines)
    }

    pub fn is_making(&self) -> bool {
        self.operations
            .values()
            .any(|operation| matches!(operation.intent.work, Work::Create(_)))
    }

    pub fn advance(&mut self, intent: &Intent) -> Progress {
        if let Some(outcome) = self.ended.get(&intent.key) {
            return Progress::Ended(outcome.clone());
        }
        if let Some(operation) = self.operations.get_mut(&intent.key) {
            operation.intent.is_cancelled |= intent.is_cancelled;
            return Progress::Pending(None);
        }
        self.say(|_| format!("cloud: takes {intent:?}"));
        if let Work::Create(launch) = &intent.work {
            self.facts
                .extend(launch.nodes.iter().map(|node| Fact::Asked {
                    node: node.clone(),
                    choice: launch.choices[0].clone(),
                    since: intent.since,
                }));
        }
        // A delete begins within seconds, which is sooner than another controller can take over.
        let longest = match intent.work {
            Work::Create(_) => 8 + self.weather.operation_seconds,
            Work::Delete(_) | Work::Rebuild(_) => 8,
        };
        let acts_at = self.now + self.dice.range(0, longest);
        self.operations.insert(
            intent.key.clone(),
            Operation {
                intent: intent.clone(),
                acts_at,
                end: None,
            },
        );
        Progress::Pending(None)
    }

    pub fn run_cloud(&mut self) {
        for (key, mut operation) in std::mem::take(&mut self.operations) {
            if operation.end.is_none() && self.now >= operation.acts_at {
                let result = match &operation.intent.work {
                    Work::Create(launch) => self.create(launch, &operation),
                    Work::Delete(machines) => Some(self.delete(machines, operation.intent.since)),
                    Work::Rebuild(machines) => Some(self.rebuild(machines, &operation.intent)),
                };
                let ends_at = self.now + self.dice.range(0, self.weather.operation_seconds);
                operation.end = result.map(|(outcome, gone)| (ends_at, outcome, gone));
            }
            match operation.end.take_if(|(ends_at, ..)| self.now >= *ends_at) {
                Some((_, outcome, gone)) => {
                    self.vms.retain(|vm| !gone.contains(&vm.machine.id));
                    self.say(|_| format!("cloud: {key} ends: {outcome:?}"));
                    self.ended.insert(key, outcome);
                }
                None => drop(self.operations.insert(key, operation)),
            }
        }
        for place in 0..self.vms.len() {
            self.run_vm(place);
        }
        self.record_list();
    }

    /// `None` while the request is queued.
    fn create(&mut self, launch: &Launch, operation: &Operation) -> Option<(Outcome, Vec<String>)> {
        let queue = self
            .pools
            .iter()
            .find(|pool| pool.name == launch.pool)?
            .queue_seconds;
        if queue.is_some() && operation.intent.is_cancelled {
            return Some(Default::default());
        }
        let tried = &launch.choices[..1 + self.dice.index(launch.choices.len())];
        let choice = tried.iter().find(|choice| !self.is_short(choice));
        let room = self.weather.quota(self.now).saturating_sub(self.vms.len());
        let may_wait = queue.is_some_and(|queue| self.now < operation.acts_at + queue);
        if may_wait && (choice.is_none() || room < launch.nodes.len() || self.dice.percent(80)) {
            return None;
        }
        let (cause, count) = match choice {
            _ if launch
                .nodes
                .iter()
                .any(|node| Some(node) == self.weather.cursed.as_ref()) =>
            {
                (Some(Cause::Other), 0)
            }
            None => (Some(Cause::Stockout), 0),
            Some(_) if room < launch.nodes.len() => (Some(Cause::Quota), room),
            Some(_) if self.dice.percent(self.weather.partial_percent) => {
                let cause = [Cause::Stockout, Cause::Other][self.dice.index(2)];
                (Some(cause), self.dice.index(launch.nodes.len()))
            }
            Some(_) => (None, launch.nodes.len()),
        };
        let (mut done, mut ids) = (launch.nodes[..count].to_vec(), Vec::new());
        for node in &done {
            let others = self
                .vms
                .iter()
                .filter(|vm| vm.machine.node == *node)
                .cloned()
                .collect();
            self.facts.push(Fact::Made {
                node: node.clone(),
                others,
            });
            let mut vm = self.vm_of_template(node, operation.intent.template.as_ref());
            vm.machine.choice = choice.cloned().unwrap_or_default();
            ids.push(vm.machine.id.clone());
            self.vms.push(vm);
        }
        match cause.is_some() && launch.all_or_none {
            true => done.clear(),
            false => ids.clear(),
        }
        for node in launch.nodes.iter().filter(|node| !done.contains(node)) {
            let (choice, is_shortage) = (launch.choices[0].clone(), cause != Some(Cause::Other));
            self.facts.push(Fact::Refused {
                node: node.clone(),
                choice,
                is_shortage,
            });
        }
        let failure = cause.map(|cause| Failure {
            cause,
            reason: format!("{cause:?}"),
            choices: if cause == Cause::Stockout {
                tried.to_vec()
            } else {
                Vec::new()
            },
        });
        Some((Outcome { done, failure }, ids))
    }

    fn delete(&mut self, machines: &[Machine], since: Time) -> (Outcome, Vec<String>) {
        let (mut outcome, mut gone) = (Outcome::default(), Vec::new());
        for Machine { node, id, .. } in machines {
            if self.now < self.weather.deletes_fail_until
                || Some(node) == self.weather.cursed.as_ref()
            {
                let reason = "INTERNAL_ERROR".into();
                outcome.failure = Some(Failure {
                    cause: Cause::Other,
                    reason,
                    choices: Vec::new(),
                });
                continue;
            }
            outcome.done.push(node.clone());
            let Some(vm) = self
                .vms
                .iter_mut()
                .find(|vm| vm.machine.node == *node && vm.machine.id == *id)
            else {
                continue;
            };
            let node = vm.node.map(|place| self.nodes[place].clone());
            self.facts.push(Fact::Deleted {
                vm: vm.clone(),
                node,
                since,
            });
            // A member with no machine needs an id here, or the others would go with it.
            if id.is_empty() {
                vm.machine.id = format!("member of boot {}", vm.boot);
            }
            (vm.machine.state, vm.is_being_deleted) = (MachineState::Stopped, true);
            gone.push(vm.machine.id.clone());
        }
        (outcome, gone)
    }

    fn rebuild(&mut self, machines: &[Machine], intent: &Intent) -> (Outcome, Vec<String>) {
        if self.dice.percent(self.weather.partial_percent) {
            return Default::default();
        }
        let (outcome, gone) = self.delete(machines, intent.since);
        for place in 0..self.vms.len() {
            let Machine {
                id, node, choice, ..
            } = self.vms[place].machine.clone();
            if gone.contains(&id) {
                self.vms[place] = self.vm_of_template(&node, intent.template.as_ref());
                self.vms[place].machine.choice = choice;
            }
        }
        (outcome, Vec::new())
    }

    /// Of its pool's latest template, unless the one that is asked for is still kept.
    fn vm_of_template(&mut self, node: &str, template: Option<&String>) -> Vm {
        let mut vm = self.new_vm(node, Origin::Fleet);
        let (machine, rollouts) = (&mut vm.machine, &self.rollouts);
        let Some(pool) = self
            .pools
            .iter()
            .find(|pool| pool.name == machine.pool && rollouts.are_on)
        else {
            return vm;
        };
        machine.template = template.unwrap_or(&pool.template).clone();
        machine.can_rebuild = rollouts.can_rebuild && !pool.repairs_itself;
        let flaw = rollouts.flaws.get(&machine.template);
        let is_chosen = self.is_chosen(&machine.template, node);
        self.facts.push(Fact::MadeFromTemplate {
            machine: machine.clone(),
            is_reserved: rollouts.reserved.contains(node),
            is_flawed: flaw.is_some(),
            is_chosen,
        });
        vm.ailment = vm.ailment.or(flaw.copied().flatten());
        vm.is_blemished = self.may_be_moved(&vm);
        self.say(|_| format!("cloud: it has the shape {}", vm.machine.template));
        vm
    }

    fn is_short(&self, choice: &Choice) -> bool {
        let stockouts = &self.weather.stockouts;
        stockouts.iter().any(|(zone, spot, until)| {
            *zone == choice.zone && *spot == choice.spot && self.now < *until
        })
    }

    pub fn new_vm(&mut self, name: &str, origin: Origin) -> Vm {
        self.serial += 1;
        let node = self.place_of(name);
        let pool = &self.pools[node.map_or(0, |place| self.nodes[place].pool)];
        let runs_at = self.now + self.dice.range(0, 15);
        let mut vm = Vm {
            machine: Machine {
                id: self.serial.to_string(),
                node: name.into(),
                pool: pool.name.clone(),
                template: pool.template.clone(),
                is_operators: origin == Origin::Operator,
                ..Machine::default()
            },
            boot: self.serial,
            awaited_since: runs_at,
            ready_at: runs_at + self.dice.range(3, 25),
            origin,
            node,
            runs_at,
            ..Vm::default()
        };
        if origin != Origin::Fleet {
            vm.ailment = Some(Ailment::NeverJoins);
        } else if self.dice.percent(self.weather.bad_boot_percent) {
            match self.dice.range(0, 2) {
                0 => vm.ailment = Some(Ailment::NeverJoins),
                1 => vm.ailment = Some(Ailment::FailsSetUp),
                _ => vm.ready_at += BOOT_SECONDS - 10,
            }
        }
        self.say(|_| {
            format!(
                "cloud: {origin:?} machine {} for {name}, runs at {runs_at}, ready at {}, {:?}",
                vm.machine.id, vm.ready_at, vm.ailment
            )
        });
        vm
    }

    pub fn is_in_group(&self, vm: &Vm) -> bool {
        vm.origin == Origin::Fleet
            && vm
                .node
                .is_some_and(|place| self.pools[self.nodes[place].pool].repairs_itself)
    }

    fn run_vm(&mut self, place: usize) {
        let (now, vm) = (self.now, &self.vms[place]);
        if vm.is_being_deleted {
            return;
        }
        if vm.dies_at.is_some_and(|time| now >= time) {
            return self.stop(place, MachineState::Stopped);
        }
        match vm.machine.state {
            _ if now < vm.runs_at => {}
            MachineState::Starting => self.vms[place].machine.state = MachineState::Running,
            MachineState::Stopped | MachineState::Repairing if self.is_in_group(vm) => {
                let Machine {
                    node,
                    choice,
                    template,
                    ..
                } = vm.machine.clone();
                if self.is_short(&choice) {
                    let machine = &mut self.vms[place].machine;
                    (machine.state, machine.trouble) =
                        (MachineState::Repairing, Some("Stockout".into()));
                } else {
                    self.vms[place] = Vm {
                        is_blemished: true,
                        ..self.vm_of_template(&node, Some(&template))
                    };
                    self.vms[place].machine.choice = choice;
                }
            }
            MachineState::Repairing => self.reboot(place),
            MachineState::Stopped | MachineState::Running => {}
        }
    }

    /// A repair, if there is to be one, takes longer than a list can lag.
    pub fn stop(&mut self, place: usize, state: MachineState) {
        let vm = &mut self.vms[place];
        (vm.machine.state, vm.dies_at) = (state, None);
        vm.runs_at = self.now + STALENESS + self.dice.range(1, 70);
    }

    pub fn reboot(&mut self, place: usize) {
        self.serial += 1;
        let vm = &mut self.vms[place];
        (vm.machine.state, vm.boot) = (MachineState::Running, self.serial);
        if vm.registered_at.take().is_some() {
            vm.awaited_since = self.now;
        }
        (vm.runs_at, vm.ready_at) = (self.now, self.now + self.dice.range(3, 25));
    }

    fn record_list(&mut self) {
        let mut members = Vec::new();
        for operation in self
            .operations
            .values()
            .filter(|operation| operation.end.is_none())
        {
            // A group shows its members while it waits for their machines.
            if let Work::Create(launch) = &operation.intent.work
                && let Some(pool) = self.pools.iter().find(|pool| pool.name == launch.pool)
                && (pool.queue_seconds.is_some() || pool.repairs_itself)
            {
                members.extend(launch.nodes.iter().map(|node| Machine {
                    node: node.clone(),
                    pool: pool.name.clone(),
                    template: pool.template.clone(),
                    ..Machine::default()
                }));
            }
        }
        let marked = self.vms.iter().filter(|vm| vm.origin != Origin::Stranger);
        let list = marked.map(|vm| &vm.machine).chain(&members);
        if self
            .lists
            .back()
            .is_none_or(|(_, last)| !list.clone().eq(last))
        {
            self.lists.push_back((self.now, list.cloned().collect()));
        }
        while self
            .lists
            .get(1)
            .is_some_and(|(time, _)| time + STALENESS <= self.now)
        {
            self.lists.pop_front();
        }
    }
}

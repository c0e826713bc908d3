//! Chooses the template for a node's next machine. A new template is used only once a canary has proved it.

use crate::reconcile::Member;
use crate::{Choice, EarlierTemplate, FleetState, Machine, Pool};

impl EarlierTemplate {
    /// The ways to get a machine of it, best first.
    pub(crate) fn choices_in(&self, pool: &Pool) -> Vec<Choice> {
        let all = if self.is_dropped {
            &self.choices
        } else {
            &pool.choices
        };
        Vec::from_iter(
            all.iter()
                .filter(|choice| self.choices.contains(choice))
                .cloned(),
        )
    }
}

impl Pool {
    /// Whether machines of the choices that only `old` has can serve until a rollout, and be made again.
    pub fn tolerates(&self, old: &Self) -> bool {
        // The scheduler takes no node that has less than it is told.
        let is_enough = (self.size.as_ref().zip(old.size.as_ref())).is_some_and(|(new, old)| {
            old.cpus >= new.cpus && old.memory_mib >= new.memory_mib && old.devices == new.devices
        });
        // A group has one ranking of types, whichever template a member is made from.
        let is_ranked_group = |pool: &Self| {
            let differ = |two: &[Choice]| two[0].machine_type != two[1].machine_type;
            pool.repairs_itself && pool.choices.windows(2).any(differ)
        };
        is_enough && !is_ranked_group(self) && !is_ranked_group(old)
    }

    /// The earlier templates that can still be built, each with its index. A pool with no static node has no canary, and so none.
    fn usable_earlier(&self) -> impl DoubleEndedIterator<Item = (usize, &EarlierTemplate)> {
        let is_usable = |earlier: &EarlierTemplate| {
            self.statics > 0
                && earlier.template != self.template
                && (earlier.is_dropped
                    || earlier
                        .choices
                        .iter()
                        .any(|choice| self.choices.contains(choice)))
        };
        let all = self.earlier.iter().enumerate();
        all.filter(move |(_, earlier)| is_usable(earlier))
    }

    /// A template's index among the earlier templates, if this node can be built from it.
    pub(crate) fn place_of(&self, template: &str, node: &str) -> Option<usize> {
        let mut all = self.usable_earlier();
        let (place, _) =
            all.find(|(_, earlier)| earlier.template == template && earlier.nodes.contains(node))?;
        Some(place)
    }

    pub(crate) fn can_make(&self, template: &str) -> bool {
        template == self.template
            || self
                .usable_earlier()
                .any(|(_, earlier)| earlier.template == template)
    }

    /// Whether a static node's machine is of an earlier template, which only a rollout replaces.
    pub fn awaits_rollout(&self, machine: &Machine) -> bool {
        machine.pool == self.name
            && machine.template != self.template
            && self.can_make(&machine.template)
    }

    /// The latest of the earlier templates that any of these has.
    pub(crate) fn latest_earlier<'m>(
        &self,
        machines: impl Iterator<Item = &'m Machine> + Clone,
    ) -> Option<&str> {
        let mut templates = self
            .usable_earlier()
            .rev()
            .map(|(_, earlier)| &*earlier.template);
        templates.find(|template| {
            machines
                .clone()
                .any(|machine| machine.template == *template)
        })
    }

    pub(crate) fn last_usable(&self) -> Option<&str> {
        Some(&self.usable_earlier().next_back()?.1.template)
    }
}

impl FleetState {
    /// The template of a pool's new machines, but for those that a rollout or an operator chooses.
    pub fn settled_template<'a>(&'a self, pool: &'a Pool) -> &'a str {
        let settled = self.settled.get(&pool.name);
        settled
            .filter(|template| pool.can_make(template))
            .unwrap_or(&pool.template)
    }

    /// The ways to get a machine of that template.
    pub fn settled_choices(&self, pool: &Pool) -> Vec<Choice> {
        let template = self.settled_template(pool);
        let earlier = pool
            .earlier
            .iter()
            .find(|earlier| earlier.template == template && template != pool.template);
        earlier.map_or_else(|| pool.choices.clone(), |earlier| earlier.choices_in(pool))
    }

    /// Whether a pool's earlier template may yet have to be made.
    pub fn needs_template(&self, pool: &str, template: &str) -> bool {
        let moved = self
            .rollout
            .as_ref()
            .and_then(|rollout| rollout.moves.get(pool));
        self.settled
            .get(pool)
            .is_some_and(|settled| settled == template)
            || moved.is_some_and(|moved| moved.from == template || moved.to == template)
    }

    /// Learns a pool's template from its static nodes, when none is known or they have all left it.
    pub(crate) fn settle(&mut self, pool: &Pool, statics: &[Member<'_, '_>]) {
        let settled = self.settled.get(&pool.name);
        let settled = settled.filter(|template| pool.can_make(template));
        let is_left = |template: &String| {
            let has_other = |member: &Member<'_, '_>| {
                member
                    .machine
                    .is_some_and(|machine| machine.template != *template)
            };
            statics.len() == pool.statics && statics.iter().all(has_other)
        };
        let is_steered = (self.rollout.as_ref())
            .is_some_and(|rollout| rollout.is_active() && rollout.moves.contains_key(&pool.name))
            || self.updates.values().any(|update| update.pool == pool.name);
        if settled.is_some_and(|settled| is_steered || !is_left(settled)) {
            return;
        }
        let trusted = || statics.iter().filter(|member| !member.is_reserved);
        if trusted().any(|member| member.works()) {
            let earlier = pool.latest_earlier(trusted().filter_map(|member| member.machine));
            let template = earlier.unwrap_or(&pool.template);
            self.settled.insert(pool.name.clone(), template.into());
        }
    }
}

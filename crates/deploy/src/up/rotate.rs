//! `rotate`: replaces generated secrets on a live cluster.

use anyhow::{Context as _, Result, ensure};
use roles::Secrets;
use spec::Loaded;

use super::apply::Executor;
use super::observe::observe;
use super::plan::plan;
use super::report::Deployed;
use super::request::Request;
use crate::Context;
use crate::hosts::Hosts;
use crate::scheduler::Scheduler;
use host::BadRequest;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rotatable {
    Munge,
    Database,
    Jwt,
}

impl Rotatable {
    fn key(self) -> &'static str {
        match self {
            Self::Munge => Secrets::MUNGE,
            Self::Database => Secrets::DATABASE,
            Self::Jwt => Secrets::JWT,
        }
    }
}

/// With none named, rotates all that are generated. If it is cut short, `up` finishes it.
pub fn rotate(context: Context<'_>, loaded: &Loaded, named: &[Rotatable]) -> Result<Deployed> {
    let request = Request::new(context, loaded, &[], Some("rotate"))?;
    let _lock = context.provider.lock(&context.holder("rotate"))?;
    let mut hosts = Hosts::default();
    let observed = observe(&request, &mut hosts)?;
    let has_work = plan(loaded, &request.limit, &observed)?.has_work;
    if let Some(failure) = observed.unreachable.first() {
        anyhow::bail!(
            "{} would be left with the old secrets, so none was rotated: {}",
            failure.host,
            failure.error
        );
    }
    // The machines must all switch within moments, which other work would hold up.
    ensure!(
        !has_work,
        "the cluster differs from its file; run `slurmyard up` first"
    );
    let mut state = observed
        .state
        .context("the control host stopped; run `slurmyard up`")?;
    let is_ours = |secret: &Rotatable| {
        !state.secrets.supplied.contains_key(secret.key())
            && (*secret != Rotatable::Database || state.inherited.database.is_none())
    };
    if let Some(theirs) = named.iter().find(|secret| !is_ours(secret)) {
        let key = theirs.key();
        return Err(BadRequest(format!("`{key}` is supplied by your site, so slurmyard can't rotate it; change it at its source, point the cluster file at that source, and run `slurmyard up`")).into());
    }
    let all = [Rotatable::Munge, Rotatable::Database, Rotatable::Jwt]
        .into_iter()
        .filter(is_ours);
    let chosen: Vec<Rotatable> = all
        .filter(|secret| named.is_empty() || named.contains(secret))
        .collect();
    context.confirm_if_protected(Some(&state))?;

    let control = hosts.session(loaded.cluster.control_host())?;
    if chosen.contains(&Rotatable::Munge) {
        // Running jobs ride it out, but one that started between two keys would fail.
        let nodes = state.applied.node_names();
        Scheduler::on(control).drain(&nodes, "the munge key is being rotated")?;
    }
    let fresh = Secrets::generate(host::random::hex)?;
    state.update(control, |state| {
        let new = chosen
            .iter()
            .map(|secret| (secret.key().to_owned(), fresh.get(secret.key())));
        state.secrets.generated.extend(new);
        state.unfinished = true;
    })?;
    let observed = observe(&request, &mut hosts)?;
    let plan = plan(loaded, &request.limit, &observed)?;
    Executor::new(&request, &hosts, &observed, &plan, state, Vec::new())?.run()
}

//! `maintenance`: adds, lists and removes maintenance windows. Slurm alone stores them, as reservations.

mod plan;

use anyhow::{Context as _, Result, ensure};
use host::command::Run;
use host::session::Session;
use host::{BadRequest, parallel};
use proto::maintenance::{SERVICE, TIMER};
use slurm::client::maintenance::Window;
use tools::maintenance::Clock;

pub use self::plan::{End, Request};
use crate::scheduler::Scheduler;
use crate::state::State;
use crate::{Context, hosts, targets};

pub fn list(context: Context<'_>) -> Result<Vec<Window>> {
    let (control, _) = open(context)?;
    Ok(Scheduler::on(&control).client().maintenance_windows()?)
}

/// Gives the window as Slurm has taken it.
pub fn add(context: Context<'_>, request: &Request<'_>, clock: &Clock) -> Result<Window> {
    let window = plan::window(request, clock)?;
    let (control, state) = open(context)?;
    let scheduler = Scheduler::on(&control);
    let slurm = scheduler.client();
    let cluster = plan::Observed {
        machines: targets::in_state(&state.applied),
        release: state.applied.release,
        reservations: slurm.reservations()?,
        jobs: slurm.job_ends()?,
        unlimited_partitions: slurm.unlimited_partitions()?,
    };
    let (window, questions) = plan::place(window, request.nodes, cluster, clock)?;
    for question in &questions {
        context.console.confirm(question)?;
    }
    context.confirm_if_protected(Some(&state))?;
    // Slurm refuses a start that is long past, as `now` is after a slow answer.
    let start = window.start.max(local::service::now());
    ensure!(!window.is_over(start), "the window is already over");
    let window = Window { start, ..window };
    slurm.add_maintenance(&window)?;
    tell_users(context, &state);
    let mut taken = slurm.maintenance_windows()?.into_iter();
    let taken = taken.find(|taken| taken.name == window.name);
    taken.with_context(|| {
        format!(
            "Slurm accepted the window {}, but does not list it",
            window.name
        )
    })
}

pub fn remove(context: Context<'_>, name: &str) -> Result<Window> {
    let (control, state) = open(context)?;
    let scheduler = Scheduler::on(&control);
    let mut windows = scheduler.client().maintenance_windows()?.into_iter();
    let window = windows.find(|window| window.name == name).ok_or_else(|| {
        BadRequest(format!(
            "there is no maintenance window {name:?}; see `slurmyard maintenance list`"
        ))
    })?;
    context.confirm_if_protected(Some(&state))?;
    scheduler
        .client()
        .delete_reservation(name)
        .with_context(|| {
            format!("can't remove the window {name}; Slurm keeps a window while a job uses it")
        })?;
    tell_users(context, &state);
    Ok(window)
}

fn open(context: Context<'_>) -> Result<(Session, State)> {
    let machines = context.provider.machines()?;
    ensure!(!machines.is_empty(), context.not_up());
    let (_, control, state) = hosts::any_controller(context, &machines)?;
    let state = state.filter(|state| !state.is_down);
    Ok((control, state.with_context(|| context.not_up())?))
}

/// Refreshes the notice now. Each host's timer would do so within a minute.
fn tell_users(context: Context<'_>, state: &State) {
    let hosts = state.applied.hosts();
    let hosts = Vec::from_iter(hosts.filter(|host| host.services.iter().any(|name| name == TIMER)));
    if hosts.is_empty() {
        context
            .console
            .note("users see no maintenance notice until you run `slurmyard up`");
    }
    parallel::map(hosts, |host| {
        // A run that is under way may have asked Slurm too early, so it is restarted.
        let refresh = Run::new(["systemctl", "restart", SERVICE]);
        let session = context.provider.session(&host.name);
        if let Err(error) = session.and_then(|session| session.stdout(&refresh)) {
            let name = &host.name;
            context.console.note(&format!(
                "the notice on {name} was not refreshed yet: {error:#}"
            ));
        }
    });
}

//! Operations on a grid, which is a cluster without Slurm: scaling, following requests, and giving callers access.

mod access;
pub(crate) mod describe;
pub mod host_factory;

use std::time::Duration;

use anyhow::{Context as _, Result};
use host::{
    session::Session,
    wait::{self, Poll},
};
use proto::{
    daemon,
    demand::{Call, Overview, Refusal, Request, RequestKind, RequestState},
};

pub use access::write_access;

use host::BadRequest;
use slurm::hostlist::short_list;

use crate::{
    Context, hosts,
    scheduler::{ask_daemon, daemon_status},
    state::State,
};

/// The control host of a cluster without Slurm.
pub struct Grid<'a> {
    context: Context<'a>,
    control: Session,
    state: State,
}

impl<'a> Grid<'a> {
    pub fn open(context: Context<'a>) -> Result<Self> {
        let machines = context.provider.machines()?;
        let (_, control, state) = hosts::any_controller(context, &machines)?;
        let state = state.filter(|state| !state.is_down && state.applied.is_grid);
        let state = state
            .with_context(|| format!("{} is not up as a grid; run `slurmyard up`", context.name))?;
        Ok(Self {
            context,
            control,
            state,
        })
    }

    pub fn call(&self, call: Call) -> Result<Request> {
        if matches!(call, Call::Scale(..) | Call::Return(_)) {
            self.context.confirm_if_protected(Some(&self.state))?;
        }
        call_daemon(&self.control, call)
    }

    pub fn overview(&self) -> Result<Overview> {
        overview(&self.control)
    }

    /// Returns once the request has ended. A daemon that restarts meanwhile resumes the request.
    pub fn await_end(&self, id: &str, timeout: Duration) -> Result<Request> {
        wait::until(&format!("request {id}"), timeout, || {
            let request = match self.call(Call::Show(id.into())) {
                Ok(request) if request.state != RequestState::Running => {
                    return Ok(Poll::Ready(request));
                }
                Ok(request) => request,
                Err(error) if error.is::<BadRequest>() => return Err(error),
                Err(error) => return Ok(Poll::Pending(format!("{error:#}"))),
            };
            let what = request.waiting_for.as_deref().unwrap_or("the daemon");
            let progress = format!("{}; waiting for {what}", progress(&request));
            self.context.console.progress(None, &progress);
            Ok(Poll::Pending(format!(
                "{progress}. The daemon keeps working on the request"
            )))
        })
    }
}

pub fn progress(
    Request {
        kind, done, count, ..
    }: &Request,
) -> String {
    match kind {
        RequestKind::Scale => format!("{done} ready, {count} wanted"),
        RequestKind::Lease => format!("{done} of {count} ready"),
        RequestKind::Return => format!("{done} of {count} gone"),
    }
}

fn call_daemon(control: &Session, call: Call) -> Result<Request> {
    let answer: Result<Request, Refusal> = ask_daemon(control, &daemon::Request::Demand(call))?;
    answer.map_err(|refusal| match refusal.status {
        400..500 => BadRequest(refusal.error).into(),
        _ => refusal.into(),
    })
}

fn overview(control: &Session) -> Result<Overview> {
    daemon_status(control)?
        .grid
        .context("the daemon is not running as a grid's; run `slurmyard up`")
}

/// Before `down`: asks if that ends anybody's work, and keeps the next `up` from buying the same machines again.
pub(crate) fn wind_down(context: Context<'_>, control: Result<&Session>) -> Result<()> {
    let (overview, control) = match control.and_then(|session| Ok((overview(session)?, session))) {
        Ok(found) => found,
        Err(error) => {
            let question =
                format!("Machines may be busy, but the daemon can't say ({error:#}). Go on?");
            return context.console.confirm(&question);
        }
    };
    let busy = Vec::from_iter(
        overview
            .machines
            .iter()
            .filter(|machine| machine.is_busy)
            .map(|machine| &machine.name),
    );
    if !busy.is_empty() {
        let question = format!(
            "{} is busy or on lease, and will be deleted. Go on?",
            short_list(&busy)
        );
        context.console.confirm(&question)?;
    }
    if let Err(error) = call_daemon(control, Call::Forget) {
        context.console.note(&format!(
            "the next `up` will ask for the same machines again: {error:#}"
        ));
    }
    Ok(())
}

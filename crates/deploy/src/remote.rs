//! Runs the tools on a control host, for an operator who is elsewhere.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};

use crate::Context;
use crate::hosts;
use host::BadRequest;
use tools::verify::{Answer, Order};

/// The other end stops, and its jobs are cancelled, when its input closes: so also if this process is killed.
pub fn verify(context: Context<'_>, order: &Order) -> Result<Answer> {
    let machines = context.provider.machines()?;
    let (control, ..) = hosts::any_controller(context, &machines)?;
    let argv = [host::BINARY, "internal", "verify"].map(String::from);
    let mut command = crate::exec(context, Some(control), "root", &argv)?;
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (mut input, mut output) = pipes.context("no pipe to the control host")?;
    // If it has already ended, what follows says so.
    let _ = proto::send(&mut input, order);
    // Each test has its deadline there, and SSH notices a dead link.
    let mut reply = Vec::new();
    output.read_to_end(&mut reply)?;
    drop(input);
    let status = host::command::wait_within("verify to end", &mut child, Duration::from_secs(60))?;
    match proto::decode::<Result<Answer, (bool, String)>>(&reply) {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err((true, complaint))) => Err(BadRequest(complaint).into()),
        Ok(Err((false, error))) => bail!("on {control}: {error}"),
        Err(_) => bail!(
            "verify ended on {control} with no result ({status}); if that host has another build of slurmyard, run `slurmyard up`"
        ),
    }
}

/// The machine with the record of earlier policies. `None` if the cluster is not up.
pub fn auditing_host(context: Context<'_>) -> Result<Option<String>> {
    let machines = context.provider.machines()?;
    if machines.is_empty() {
        return Ok(None);
    }
    let (controller, ..) = crate::hosts::any_controller(context, &machines)?;
    Ok(Some(controller.into()))
}

//! Runs Slurm's commands on this machine, for the client in the `slurm` crate.

use std::time::Duration;

use host::command::Run;
use slurm::client::{Output, Runner};

/// Runs each command with this timeout.
pub struct LocalSlurm(pub Duration);

impl LocalSlurm {
    pub const USUAL: Self = Self(Duration::from_secs(60));
}

impl Runner for LocalSlurm {
    fn run(
        &self,
        argv: &[String],
        env: &[(String, String)],
        stdin: &str,
    ) -> Result<Output, String> {
        for_client(
            Run::new(argv)
                .envs(env)
                .stdin(stdin.as_bytes())
                .timeout(self.0)
                .output(),
        )
    }
}

pub fn for_client(output: anyhow::Result<host::command::Output>) -> Result<Output, String> {
    let host::command::Output {
        code,
        stdout,
        stderr,
    } = output.map_err(|error| format!("{error:#}"))?;
    Ok(Output {
        code,
        stdout,
        stderr,
    })
}

/// A client with the usual timeout.
pub fn client() -> slurm::client::Client<'static> {
    slurm::client::Client::new(&LocalSlurm::USUAL)
}

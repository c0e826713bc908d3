//! Runs a program as a user of this host, much as a login would.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::PATH;
use crate::observe::system::System;

/// Becomes the program, in the user's home and with a fresh environment.
pub fn run_as(user: &str, argv: &[String]) -> Result<Infallible> {
    let found = System::default().user(user)?;
    let user = found.with_context(|| format!("there is no user {user:?} here"))?;
    rustix::process::umask(0o022.into());
    let error = Command::new("setpriv")
        .args([
            "--reuid",
            &user.uid.to_string(),
            "--regid",
            &user.gid.to_string(),
            "--init-groups",
        ])
        // The program ends with whoever asked for it.
        .args(["--pdeathsig=TERM", "--"])
        .args(argv)
        .current_dir(if Path::new(&user.home).is_dir() {
            &user.home
        } else {
            "/"
        })
        .env_clear()
        .envs([
            ("HOME", &*user.home),
            ("SHELL", &user.shell),
            ("USER", &user.name),
            ("LOGNAME", &user.name),
        ])
        .envs([("PATH", PATH), ("LANG", "C.UTF-8")])
        .envs(std::env::var_os("TERM").map(|term| ("TERM", term)))
        .exec();
    Err(error).context("can't run setpriv")
}

//! Makes room for a backup's accounting in a MariaDB whose files are too damaged for it to start.

use anyhow::{Context as _, Result};
use host::Content;
use host::command::Run;
use host::session::Session;

use super::common::{BACKUP_TIMEOUT, script};
use super::replaced::SAFETY_COPIES;
use crate::Context;

/// Does nothing if it starts. `setup` is the SQL that makes Slurm's database and login.
pub fn reset_unless_it_starts(
    context: Context<'_>,
    name: &str,
    host: &Session,
    setup: &Content,
) -> Result<()> {
    let unit = [
        "systemctl",
        "show",
        "--value",
        "--property=LoadState",
        "mariadb",
    ];
    // A new root may get its packages only later.
    if host.stdout(&Run::new(unit))?.trim() != "loaded" {
        return Ok(());
    }
    let start = Run::new(["systemctl", "start", "mariadb"]).timeout(BACKUP_TIMEOUT);
    let restart = || -> Result<bool> {
        host.output(&Run::new(["systemctl", "reset-failed", "mariadb"]))?;
        Ok(host.output(&start)?.code == 0)
    };
    if host.output(&start)?.code == 0 || restart()? {
        // Its data folder may be new. If this fails, so does the load, which says why.
        host.output(&Run::new(["mariadb"]).stdin(&setup.0))?;
        return Ok(());
    }
    let copy = host
        .stdout(&script(include_str!("copy-database.sh"), &[SAFETY_COPIES]))
        .context("MariaDB does not start and its files can't be saved, so they were left alone")?;
    let reset = script(include_str!("reset-database.sh"), &[copy.trim()]).stdin(&setup.0);
    host.stdout(&reset).context(
        "can't start MariaDB; see why with `slurmyard logs mariadb`, and then `slurmyard up` finishes the restore",
    )?;
    context.console.note(&format!(
        "MariaDB does not start, so it can't say which jobs have ended; saved the replaced database's files in {} on {name}",
        copy.trim()
    ));
    Ok(())
}

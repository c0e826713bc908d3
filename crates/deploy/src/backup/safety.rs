//! The backup that `up` makes by itself, before a change that Slurm's data may not come back from.

use anyhow::Result;
use host::command::Run;
use host::session::Session;

use super::common::BACKUP_TIMEOUT;
use super::replaced::SAFETY_COPIES;
use crate::Context;

/// Beside the state, where it outlives the controller's root.
const FOLDER: &str = "/var/lib/slurmyard/cluster/backups";
const KEPT: &str = "3";

/// Gives its path on the control host.
pub fn safety_copy(context: Context<'_>, name: &str, control: &Session) -> Result<String> {
    context.console.progress(Some(name), "waiting for a backup");
    let pack = Run::new([host::BINARY, "--json", "internal", "backup"]);
    let pack = pack.args(["--into", FOLDER, "--keep", KEPT]);
    let said = control.stdout(&pack.timeout(BACKUP_TIMEOUT));
    context.console.finished(name);
    let path: String = serde_json::from_str(&said?)?;
    let note = format!("backed up the queue and accounting in {path} on {name}");
    context.console.note(&note);
    Ok(path)
}

/// Copies what restores have saved from a controller's root disk, which is about to go, to the one that stays.
pub fn keep_replaced(context: Context<'_>, name: &str, control: &Session) -> Result<()> {
    let kept = format!("{}/before-restore", host::STATE_DIR);
    let copy = r#"if [ -d "$1" ]; then mkdir -p "$2"; cp -av -- "$1/." "$2"; sync -f "$2"; fi"#;
    match control.stdout(&super::common::script(copy, &[SAFETY_COPIES, &kept])) {
        Ok(copied) if copied.is_empty() => {}
        Ok(_) => context.console.note(&format!(
            "what `restore` saved in {SAFETY_COPIES} is kept in {kept} on {name}"
        )),
        Err(error) => context.console.confirm(&format!(
            "What `restore` saved in {SAFETY_COPIES} on {name} can't be kept ({error:#}). Go on?"
        ))?,
    }
    Ok(())
}

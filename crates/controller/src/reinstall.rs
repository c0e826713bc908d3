//! The controller's service that has the site's command reinstall a node, and then sets the node up again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use host::command::Run;
use host::disk::{self, Stored};
use host::session::Session;
use host::wait::{self, Poll};
use host::{Setup, Stage};
use proto::reimage::SETTINGS;
use proto::reimage::Settings;
use providers::Provider;
use providers::ssh::Ssh;
use serde::{Deserialize, Serialize};
use slurm::client::Node;

use local::reimage::{give_up, is_for_reimaging};
use local::slurm;
use providers::ssh::HostKeys;

const ORDERS: &str = "/var/lib/slurmyard/cluster/reimage";
/// On a root that is to be replaced.
const OLD_ROOT: &str = "/var/lib/slurmyard/before-reimaging";
const PAUSE: Duration = Duration::from_secs(3);
const REGISTRATION: Duration = Duration::from_secs(300);

/// All that is needed to set a node up again. It is on disk before the command runs.
#[derive(Serialize, Deserialize)]
struct SavedNode {
    old_boot: String,
    setup: Setup,
    keys: HostKeys,
    has_run: bool,
}

impl Stored for SavedNode {
    const FORMAT: u64 = 1;
}

/// Returns once another build is installed and no node is being worked on.
pub fn serve(say: fn(&str), is_superseded: fn() -> bool) -> Result<()> {
    let mut working = HashMap::<String, JoinHandle<()>>::new();
    loop {
        let settings = Settings::load(SETTINGS.as_ref())?.context(
            "the cluster file has no `[reimage]` command; add one, and run `slurmyard up`",
        )?;
        // Before Slurm is asked, so that a node that has just been finished is not seen as it was.
        working.retain(|_, thread| !thread.is_finished());
        if working.is_empty() && is_superseded() {
            return Ok(());
        }
        let nodes = slurm().partitions_nodes().unwrap_or_default();
        for node in nodes
            .iter()
            .filter(|node| settings.nodes.contains(&node.name))
        {
            let is_asked = node.state.has_flag("reboot_issued") && is_for_reimaging(node);
            if (is_asked || folder(&node.name).exists()) && !working.contains_key(&node.name) {
                let (name, settings) = (node.name.clone(), settings.clone());
                let thread = std::thread::Builder::new()
                    .spawn(move || reinstall_or_give_up(&name, &settings, say))?;
                working.insert(node.name.clone(), thread);
            }
        }
        std::thread::sleep(PAUSE);
    }
}

fn folder(node: &str) -> PathBuf {
    Path::new(ORDERS).join(node)
}

fn reinstall_or_give_up(node: &str, settings: &Settings, say: fn(&str)) {
    let say = |what: &str| say(&format!("{node}: {what}"));
    let outcome = reprovision(node, settings, &say).or_else(|error| {
        say(&format!("{error:#}"));
        // With the order gone and the reason unchanged, the command would be run again.
        wait::until_true("slurmctld to answer", REGISTRATION, || {
            give_up(node, &error).is_ok()
        })
    });
    if let Err(error) = outcome.and_then(|()| disk::remove_tree(&folder(node))) {
        say(&format!("{error:#}"));
    }
}

fn reprovision(node: &str, settings: &Settings, say: &dyn Fn(&str)) -> Result<()> {
    // The keys outlast an order that fails, when the node may no longer have them.
    let (path, keys) = (
        folder(node).join("order.json"),
        Path::new(ORDERS).join(format!("{node}.host-keys.tar.gz")),
    );
    let ssh = Ssh::from_controller(node)?;
    let mut saved = match SavedNode::load(&path)? {
        Some(saved) => saved,
        None => save_node(&ssh, node).context(
            "the node was not reinstalled, because root on the controller can't log in to it",
        )?,
    };
    let timeout = Duration::from_secs(settings.timeout_seconds);
    if !saved.has_run {
        if !is_still_out(node)? {
            say("the node is no longer waiting to be reimaged");
            return Ok(());
        }
        disk::make_dir(&folder(node), 0o700)?;
        saved.save(&path)?;
        disk::write(&keys, &saved.keys.archive.0, 0o600, None)?;
        say("running the site's command");
        let command = Run::new(&settings.command).env("SLURMYARD_NODE", node);
        let command = command.env("SLURMYARD_HOST_KEYS", &keys.to_string_lossy());
        let output = command.timeout(timeout).output()?;
        ensure!(
            output.code == 0,
            "the site's command exited with {}{}",
            output.code,
            output.last_words()
        );
        saved.has_run = true;
        saved.save(&path)?;
    }
    say("waiting for the node to boot");
    let session = wait::until("the node to boot again", timeout, || {
        std::thread::sleep(PAUSE);
        Ok(match boot_id(&ssh, node) {
            Ok(id) if id == saved.old_boot => Poll::Pending("the node has not gone down".into()),
            booted => match booted.and_then(|_| ssh.session(node)) {
                Ok(session) => Poll::Ready(session),
                Err(error) => Poll::Pending(format!("{error:#}")),
            },
        })
    })?;
    let is_old = session.output(&Run::new(["test", "-e", OLD_ROOT]))?.code == 0;
    ensure!(
        !is_old,
        "the node was not reinstalled: it booted its old system; check the `[reimage]` command"
    );
    if is_still_out(node)? {
        saved.keys.give(&session)?;
        set_up(&session, saved.setup, say)?;
        return_to_service(node)?;
    }
    say("the node is back");
    disk::remove_file(&keys)
}

/// An order may be old, and its node long since back under jobs.
fn is_still_out(name: &str) -> Result<bool> {
    wait::until("slurmctld to answer", REGISTRATION, || {
        let is_out = |node: &Node| {
            node.name == name
                && (node.state.is_down() || node.state.has_flag("reboot_issued"))
                && !node.state.is_busy()
                && (is_for_reimaging(node) || has_timed_out(node))
        };
        Ok(match slurm().partitions_nodes() {
            Ok(nodes) => Poll::Ready(nodes.iter().any(is_out)),
            Err(error) => Poll::Pending(error.to_string()),
        })
    })
}

fn has_timed_out(node: &Node) -> bool {
    node.reason
        .as_deref()
        .is_some_and(|reason| reason.ends_with("reboot timed out"))
}

fn save_node(ssh: &Ssh, node: &str) -> Result<SavedNode> {
    let session = ssh.session(node)?;
    let setup = session.stdout(&Run::new(["cat", host::SETUP]))?;
    session.stdout(&Run::new(["touch", OLD_ROOT]))?;
    Ok(SavedNode {
        old_boot: boot_id(ssh, node)?,
        setup: Setup::decode(setup.as_bytes())?,
        keys: HostKeys::read(&session)?,
        has_run: false,
    })
}

/// Fails until the boot is over.
fn boot_id(ssh: &Ssh, node: &str) -> Result<String> {
    let script = include_str!("boot_id.sh");
    let ssh = ssh.command(node, &["sh", "-c", script].map(String::from))?;
    let words = [ssh.get_program()].into_iter().chain(ssh.get_args());
    let output = Run::new(words.map(|word| word.to_string_lossy())).output()?;
    ensure!(output.code == 0, "{}", output.stderr.trim());
    Ok(output.stdout)
}

fn set_up(node: &Session, setup: Setup, say: &dyn Fn(&str)) -> Result<()> {
    node.plan(setup.desired)?;
    let mut stages = Stage::ALL.into_iter();
    stages.try_for_each(|stage| node.apply(stage, say).map(drop))
}

/// Slurm does that itself, unless it has tired of waiting.
fn return_to_service(name: &str) -> Result<()> {
    wait::until("the node's slurmd to register", REGISTRATION, || {
        let nodes = slurm().partitions_nodes().unwrap_or_default();
        let Some(node) = nodes.iter().find(|node| node.name == name) else {
            return Ok(Poll::Pending("slurmctld does not list the node".into()));
        };
        if has_timed_out(node) {
            slurm().resume(&[name.into()])?;
        }
        Ok(match node.state.has_flag("reboot_issued") {
            true => Poll::Pending(format!("Slurm lists the node as {}", node.state)),
            false => Poll::Ready(()),
        })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_releases_order_opens_whole() {
        let name = "constructed/order.json";
        host::released::check_round_trip::<super::SavedNode>(name).unwrap();
    }
}

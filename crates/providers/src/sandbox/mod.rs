//! Clusters on this machine: one systemd-nspawn container for each host.
//!
//! Nothing about running machines is written down. They are found by their cgroups, and their mounts
//! and network exist only in their own namespaces, so a crash or a reboot leaves nothing stale.

mod bare;
mod boot;
pub mod built;
mod cgroup;
mod enter;
pub mod guests;
pub mod image;
mod launch;
mod layout;
mod machine;
mod namespace;
mod nodes;
mod plan;
pub mod prerequisites;
mod supervisor;
mod teardown;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use host::disk::{self, Stored};
use host::session::{SERVE_ARGS, Session};
use host::{Facts, Lock};
use spec::Cluster;

pub use enter::enter;
pub use launch::launch;
pub use machine::ImageDeleted;
pub use nodes::Recipe;
pub use plan::preview;
pub use supervisor::{Inside, supervise};

use self::cgroup::Tree;
use self::layout::{Layout, Pinned};
use self::machine::Machine;
use crate::Bootstrap;
use crate::CloudSettings;
use crate::Fault;
use crate::FleetPlan;
use crate::MachineInfo;
use crate::MachinePlan;
use crate::Places;
use crate::Provider;
use host::Console;

/// Slurm ignores a node that booted before it was asked for, and can put a boot a whole second too early.
pub fn wait_before_boot() {
    // A machine's clock is set to a hundredth of a second.
    let rest = 1_020_000_000 - u64::from(host::now().subsec_nanos());
    std::thread::sleep(std::time::Duration::from_nanos(rest));
}

const SSH: u16 = 22;

pub struct Sandbox {
    layout: Layout,
    places: Places,
    bootstrap: Bootstrap,
}

/// The name of the cgroups of the sandbox that is kept in this directory.
pub fn mark(sandbox_dir: &std::path::Path) -> String {
    Layout::at(sandbox_dir.into()).mark()
}

impl Sandbox {
    pub fn new(cluster: &str, places: Places) -> Result<Self> {
        let layout = Layout::new(&places.state, cluster)?;
        Ok(Self {
            layout,
            places,
            bootstrap: Bootstrap::default(),
        })
    }

    /// Lets the sandbox build the image that its machines start from.
    pub fn with_bootstrap(self, bootstrap: Bootstrap) -> Self {
        Self { bootstrap, ..self }
    }

    /// The first of the host's loopback ports, in a row, that lead to these ports of a machine.
    pub fn relay(&self, machine: &str, ports: &[u16]) -> Result<u16> {
        supervisor::relay(&self.layout, machine, ports)
    }

    fn tree(&self) -> Result<Tree> {
        Tree::new(self.layout.mark())
    }

    fn enter(&self, machine: &str) -> Result<Command> {
        let leader = self.tree()?.booted_leader(machine);
        let leader =
            leader.with_context(|| format!("{machine} is not running; run `slurmyard up`"))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["internal", "enter", &leader.to_string()]);
        Ok(command)
    }
}

impl Provider for Sandbox {
    fn lock(&self, holder: &str) -> Result<Option<Lock>> {
        Lock::take(
            &self.layout.lock(),
            holder,
            std::time::Duration::ZERO,
            &|_| (),
        )
        .map(Some)
    }

    fn machines(&self) -> Result<Vec<MachineInfo>> {
        let tree = self.tree()?;
        let info = |machine: Machine| MachineInfo {
            running: tree.booted_leader(&machine.name).is_some(),
            address: machine.address().to_string(),
            controls: machine.controls,
            name: machine.name,
        };
        let mut machines = Machine::all(&self.layout)?;
        // The primary controller has the cluster's data, and its backup has none.
        machines.sort_by_key(|machine| {
            !machine
                .volumes
                .iter()
                .any(|volume| volume.path == host::STATE_DIR)
        });
        Ok(machines.into_iter().map(info).collect())
    }

    fn plan(&self, cluster: &Cluster) -> Result<MachinePlan> {
        let os = plan::os(cluster, Pinned::load(&self.layout.pinned())?)?;
        plan::check_size(cluster)?;
        let (tree, existing) = (self.tree()?, Machine::all(&self.layout)?);
        let wanted = plan::wanted(cluster, &existing, &Recipe::of(&self.layout)?);
        let mut changes = plan::changes(&wanted, &existing, |name| {
            tree.booted_leader(name).is_some()
        });
        changes.retain(|(name, _)| {
            !cluster
                .machines()
                .any(|machine| machine.name == name && !machine.is_pushed())
        });
        built::check(cluster, os, &self.places.cache)?;
        built::replace_hosts(cluster, &existing, &mut changes);
        let public_key = |path: PathBuf| disk::read_text(path.with_extension("pub")).ok();
        Ok(MachinePlan {
            os,
            platform: plan::platform(&wanted, public_key(self.layout.operator_key())),
            new_machine: Facts {
                ssh_host_key: public_key(self.layout.host_key()).map(|key| key.trim().to_owned()),
                ..plan::new_machine(os, &Facts::of_kernel()?)
            },
            cloud_machines: Default::default(),
            changes,
        })
    }

    fn start(&self, cluster: &Cluster, plan: &MachinePlan, console: &dyn Console) -> Result<()> {
        boot::start(self, cluster, plan, console)
    }

    fn plan_fleet(
        &self,
        cluster: &Cluster,
        plan: &MachinePlan,
        script: &str,
    ) -> Result<Option<FleetPlan>> {
        nodes::plan(self, cluster, plan, script)
    }

    fn prepare_fleet(&self, plan: &FleetPlan, _: &dyn Console) -> Result<()> {
        match &plan.cloud {
            CloudSettings::Sandbox(recipe) if !plan.changes.is_empty() => {
                recipe.save(&Recipe::path(&self.layout))
            }
            _ => Ok(()),
        }
    }

    fn fault(&self, fault: &Fault) -> Result<()> {
        nodes::fault(&self.layout, fault)
    }

    fn remove(&self, names: &[String], console: &dyn Console) -> Result<()> {
        teardown::remove(&self.layout, &self.tree()?, names, console)
    }

    fn destroy(&self, purge: bool, console: &dyn Console) -> Result<()> {
        teardown::destroy(&self.layout, purge, console)
    }

    fn kept_data(&self) -> Option<PathBuf> {
        Some(self.layout.data()).filter(|data| data.exists())
    }

    fn session(&self, machine: &str) -> Result<Session> {
        let mut command = self.enter(machine)?;
        if let Some(found) = Machine::find(&self.layout, machine)?.filter(Machine::has_lost_image) {
            let (machine, image) = (found.name, found.image);
            return Err(ImageDeleted { machine, image }.into());
        }
        command
            .arg("--program")
            .arg(&self.places.binary)
            .arg("--")
            .args(SERVE_ARGS);
        Ok(Session::open(command)?.named(machine))
    }

    fn command(&self, machine: &str, argv: &[String]) -> Result<Command> {
        let mut command = self.enter(machine)?;
        command.arg("--").args(argv);
        Ok(command)
    }

    fn ssh(&self, machine: &str, user: Option<&str>) -> Result<Command> {
        let port = supervisor::relay(&self.layout, machine, &[SSH])?;
        let mut ssh = Command::new("ssh");
        // Relative names, since ssh splits and expands what is in an option.
        ssh.current_dir(self.layout.keys())
            .args([
                "-F",
                "none",
                "-i",
                "operator",
                "-oUserKnownHostsFile=known_hosts",
            ])
            .args([
                "-oIdentitiesOnly=yes",
                "-oIdentityAgent=none",
                "-oHostKeyAlias=sandbox",
            ])
            .args([
                "-oStrictHostKeyChecking=yes",
                "-oConnectTimeout=30",
                "-oUpdateHostKeys=no",
            ])
            .args([
                "-p",
                &port.to_string(),
                "-l",
                user.unwrap_or("root"),
                "--",
                "127.0.0.1",
            ]);
        Ok(ssh)
    }

    fn ssh_endpoint(&self, machine: &str) -> Result<Option<String>> {
        Ok(Some(format!(
            "127.0.0.1:{}",
            supervisor::relay(&self.layout, machine, &[SSH])?
        )))
    }
}

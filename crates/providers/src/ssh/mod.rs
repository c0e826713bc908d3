//! Machines that a site already has, reached with the operator's own OpenSSH.

mod client;
mod gate;
mod host_keys;
mod remote;

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use host::parallel::locked;
use host::session::Session;
use host::{Cgroups, Facts, Lock};
use proto::Platform;
use spec::{Cluster, Role, SshAccess};

use self::client::Client;
pub use self::client::{explain, was_turned_away};
pub use self::gate::{Gate, Pass};
pub use self::host_keys::HostKeys;
use self::remote::Build;
use crate::MachineInfo;
use crate::MachinePlan;
use crate::Provider;
use host::Console;

/// sshd drops connections when too many are logging in at once, as they do through a jump host.
const TRIES: u32 = 4;

pub struct Ssh {
    client: Client,
    machines: Vec<MachineInfo>,
    addresses: Mutex<HashMap<String, String>>,
    binary: PathBuf,
    build: OnceLock<Result<Build, String>>,
    gate: Gate,
}

pub fn preview(cluster: &Cluster) -> Result<MachinePlan> {
    let os = cluster.os.unwrap_or_default();
    let address = |machine: spec::Machine<'_>| {
        (
            machine.name.to_owned(),
            machine
                .internal_address()
                .unwrap_or(machine.address())
                .to_owned(),
        )
    };
    Ok(MachinePlan {
        os,
        platform: Platform {
            addresses: cluster
                .machines()
                .filter(spec::Machine::is_pushed)
                .map(address)
                .collect(),
            ..Platform::default()
        },
        new_machine: Facts {
            os: os.name().into(),
            cgroups: Cgroups::V2,
            unlimited_memlock: true,
            ..Facts::of_kernel()?
        },
        cloud_machines: HashMap::new(),
        changes: Vec::new(),
    })
}

impl Ssh {
    /// `binary` is the build that machines get.
    pub fn new(cluster: &Cluster, access: &SshAccess, binary: PathBuf) -> Result<Self> {
        let info = |machine: spec::Machine<'_>| MachineInfo {
            name: machine.name.into(),
            address: machine.address().into(),
            running: true,
            controls: machine.has(Role::Control),
        };
        let machines: Vec<MachineInfo> = cluster
            .machines()
            .filter(spec::Machine::is_pushed)
            .map(info)
            .collect();
        // Each machine takes three pipes.
        host::raise_open_file_limit();
        Ok(Self {
            client: Client::new(access)?,
            addresses: Mutex::new(
                machines
                    .iter()
                    .map(|machine| (machine.name.clone(), machine.address.clone()))
                    .collect(),
            ),
            machines,
            binary,
            build: OnceLock::new(),
            gate: Gate::default(),
        })
    }

    /// For a node, as root on its controller reaches it. It is about to be sent secrets, so its key must be known.
    pub fn from_controller(node: &str) -> Result<Self> {
        let access = SshAccess {
            user: Some("root".into()),
            config: None,
        };
        let options = vec!["-oStrictHostKeyChecking=yes".into()];
        Self::to_one(node, node, &access, options, host::BINARY.into())
    }

    /// For one machine of another provider's, which knows the `options` that reach it.
    pub(crate) fn to_one(
        machine: &str,
        address: &str,
        access: &SshAccess,
        options: Vec<String>,
        binary: PathBuf,
    ) -> Result<Self> {
        let mut client = Client::new(access)?;
        client.options = options;
        Ok(Self {
            client,
            addresses: Mutex::new(HashMap::from([(machine.into(), address.into())])),
            machines: Vec::new(),
            binary,
            build: OnceLock::new(),
            gate: Gate::default(),
        })
    }

    fn address(&self, machine: &str) -> Result<String> {
        let addresses = locked(&self.addresses);
        addresses
            .get(machine)
            .cloned()
            .with_context(|| format!("there is no machine {machine}"))
    }
}

impl Provider for Ssh {
    fn borrows_machines(&self) -> bool {
        true
    }

    fn recall(&self, machine: &str, address: &str) {
        let mut addresses = locked(&self.addresses);
        addresses.entry(machine.into()).or_insert(address.into());
    }

    /// The control host has the only lock there is.
    fn lock(&self, _: &str) -> Result<Option<Lock>> {
        Ok(None)
    }

    fn machines(&self) -> Result<Vec<MachineInfo>> {
        Ok(self.machines.clone())
    }

    fn plan(&self, cluster: &Cluster) -> Result<MachinePlan> {
        preview(cluster)
    }

    fn start(&self, _: &Cluster, _: &MachinePlan, _: &dyn Console) -> Result<()> {
        Ok(())
    }

    fn remove(&self, _: &[String], _: &dyn Console) -> Result<()> {
        Ok(())
    }

    fn destroy(&self, _: bool, _: &dyn Console) -> Result<()> {
        Ok(())
    }

    fn kept_data(&self) -> Option<PathBuf> {
        None
    }

    fn session(&self, machine: &str) -> Result<Session> {
        let build = self
            .build
            .get_or_init(|| Build::read(&self.binary).map_err(|error| format!("{error:#}")));
        let build = build.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
        let (address, mut tries) = (self.address(machine)?, 0);
        loop {
            tries += 1;
            let pass = self.gate.enter();
            let mut ssh = self.client.unattended(&address)?;
            ssh.args(["-T", "--", &address, &build.start_session()]);
            let start = Instant::now();
            let session = Session::open_sending(ssh, &build.bytes, &|| pass.leave());
            let elapsed = start.elapsed();
            match &session {
                Ok(_) => tracing::debug!(%machine, %address, ?elapsed, "SSH session opened"),
                Err(error) => {
                    tracing::debug!(%machine, %address, ?elapsed, "SSH session failed: {error:#}")
                }
            }
            match session {
                Ok(session) => return Ok(session.named(machine)),
                Err(error) if tries < TRIES && client::was_turned_away(&error) => {
                    std::thread::sleep(Duration::from_millis(200) * tries);
                }
                Err(error) => return Err(client::explain(&error, &address)),
            }
        }
    }

    fn command(&self, machine: &str, argv: &[String]) -> Result<Command> {
        let address = self.address(machine)?;
        let program = argv.first().map_or("", String::as_str);
        tracing::debug!(%machine, %address, %program, "SSH command");
        let mut ssh = self.client.unattended(&address)?;
        ssh.args(["-T", "--", &address, &remote::as_root(argv)]);
        Ok(ssh)
    }

    fn ssh(&self, machine: &str, user: Option<&str>) -> Result<Command> {
        let address = self.address(machine)?;
        tracing::debug!(%machine, %address, user, "SSH login");
        let mut ssh = self.client.plain(user);
        ssh.args(["--", &address]);
        Ok(ssh)
    }

    fn ssh_endpoint(&self, _: &str) -> Result<Option<String>> {
        Ok(None)
    }
}

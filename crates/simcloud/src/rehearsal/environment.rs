//! Starts, finds, reaches and ends a rehearsal's simulated cloud, from the operator's side.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::net::{Ipv4Addr, Shutdown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use host::Console;
use host::disk::{self, Stored};
use host::{Lock, wait};
use providers::Places;
use providers::Provider;
use providers::sandbox::Sandbox;
use providers::sandbox::guests::{self, GATEWAY, Root};

use crate::control::Remote;
use crate::gce::Compute;
use crate::log::{self, Log};
use crate::machines::{API_PORT, Files, Hypervisor, METADATA_PORT, Roots};
use crate::openstack::{self, OpenStack};

const TIMEOUT: Duration = Duration::from_secs(180);

/// A command's handle on a rehearsal's cloud. Unless the cluster is up, dropping the last handle stops the cloud.
pub struct RehearsalEnv<C: Hypervisor = Compute> {
    sandbox: Sandbox,
    files: Files,
    remote: Remote,
    /// Locked, shared, by every command.
    hold: File,
    cloud: PhantomData<C>,
}

/// The sandbox of a cluster's rehearsal, which has nothing to do with any real cluster's state.
fn sandbox(cluster: &str, places: &Places) -> Result<Sandbox> {
    let state = places.state.join("rehearsal");
    Sandbox::new(
        cluster,
        Places {
            state,
            ..places.clone()
        },
    )
}

fn lock_sandbox(sandbox: &Sandbox) -> Result<Lock> {
    Lock::take(
        &sandbox.dir().with_extension("opening"),
        "another command",
        TIMEOUT,
        &|_| (),
    )
}

impl<C: Hypervisor> RehearsalEnv<C> {
    /// Starts the cloud, or finds the running cloud.
    pub fn open(cluster: &str, places: &Places, console: &dyn Console) -> Result<Self> {
        let sandbox = sandbox(cluster, places)?;
        let (files, _lock) = (Files(sandbox.data()), lock_sandbox(&sandbox)?);
        disk::make_dir(&files.0, 0o700)?;
        let hold = File::create(files.0.join("hold"))?;
        hold.lock_shared()?;
        if !files.state::<C>().exists() {
            ensure!(
                !files.state::<Compute>().exists() && !files.state::<OpenStack>().exists(),
                "{cluster} has a rehearsal on another kind of cloud; end that rehearsal first, with `down --rehearse --purge` and the earlier cluster file"
            );
            C::default().save(&files.state::<C>())?;
        }
        sandbox.supervise_guests(console)?;
        let remote = Remote {
            endpoint: disk::read_text(files.endpoint())?,
        };
        Ok(Self {
            sandbox,
            files,
            remote,
            hold,
            cloud: PhantomData,
        })
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// Says what the cloud is like, and returns the addresses of the site's machines.
    pub fn configure(&self, settings: &C::Settings) -> Result<BTreeMap<String, Ipv4Addr>> {
        self.remote.configure(settings)
    }

    /// Waits for the site's machines, if they may be booting for this command's sake.
    pub fn await_site(&self, addresses: &BTreeMap<String, Ipv4Addr>) -> Result<()> {
        for (name, address) in addresses {
            let flag = format!("booted/{name}");
            // A machine that a fault has taken away is not awaited: the command should discover the loss.
            if !(self.has_flag("up") && self.has_flag(&flag)) {
                let answers = || guests::dial(self.sandbox.dir(), (*address, 22).into()).is_ok();
                wait::until_true(&format!("{name} to boot"), TIMEOUT, answers)?;
                self.set_flag(&flag)?;
            }
        }
        Ok(())
    }

    /// By part of the name of the cloud's image, what new machines boot. The empty name stands for the rest.
    pub fn set_images(&self, by_name: BTreeMap<String, Root>) -> Result<()> {
        let _lock = lock_sandbox(&self.sandbox)?;
        Roots { by_name }.save(&self.files.roots())
    }

    /// Where this computer reaches the API.
    fn endpoint(&self) -> &str {
        &self.remote.endpoint
    }

    /// The API's endpoint as seen from the cloud's machines.
    pub(super) fn endpoint_inside(&self) -> String {
        format!("http://{GATEWAY}:{API_PORT}")
    }

    /// The `ProxyCommand` with which ssh reaches the machines. `program` is slurmyard.
    pub fn proxy_command(&self, program: &Path) -> String {
        let word =
            |path: &Path| host::command::quoted(&path.display().to_string()).replace('%', "%%");
        format!(
            "{} internal connect {} %h %p",
            word(program),
            word(self.sandbox.dir())
        )
    }

    pub fn inventory(&self) -> Result<BTreeMap<String, serde_json::Value>> {
        self.remote.inventory()
    }

    pub fn inject(&self, fault: &C::Fault) -> Result<()> {
        self.remote.inject(fault)?;
        self.set_flag("used")
    }

    /// Writes the requests and their replies, as lines of JSON.
    pub fn write_log(&self, to: &mut impl Write) -> Result<()> {
        for path in [Log::older(&self.files.log()), self.files.log()] {
            if let Some(mut file) = disk::absent_is_fine(File::open(path))? {
                io::copy(&mut file, to)?;
            }
        }
        Ok(())
    }

    /// Makes the cloud's state outlive this command.
    pub fn keep(&self) -> Result<()> {
        self.set_flag("used")
    }

    /// Keeps the cloud running until `end`.
    pub fn keep_up(&self) -> Result<()> {
        self.set_flag("used").and_then(|()| self.set_flag("up"))
    }

    fn set_flag(&self, name: &str) -> Result<()> {
        disk::write(&self.files.0.join(name), b"", 0o600, None)
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.files.0.join(flag).exists()
    }

    /// The folder of the rehearsal's disks and shares, once the rehearsal has been used.
    pub fn kept_data(&self) -> Option<PathBuf> {
        self.has_flag("used").then(|| self.files.0.clone())
    }

    /// Ends the rehearsal's processes, and with `purge` deletes the files.
    pub fn end(&self, purge: bool, console: &dyn Console) -> Result<()> {
        let lock = lock_sandbox(&self.sandbox)?;
        self.end_locked(purge, console, lock)
    }

    fn end_locked(&self, purge: bool, console: &dyn Console, lock: Lock) -> Result<()> {
        disk::remove_file(&self.files.0.join("up"))?;
        self.sandbox.halt()?;
        if purge || !self.has_flag("used") {
            if let Some(copy) = log::collected()? {
                self.write_log(&mut File::create(copy)?)?;
            }
            self.sandbox.destroy(true, console)?;
            drop(lock);
            // They stay if another cluster is rehearsed there.
            self.sandbox
                .dir()
                .ancestors()
                .skip(1)
                .take(2)
                .for_each(|dir| drop(fs::remove_dir(dir)));
        }
        Ok(())
    }
}

impl RehearsalEnv<Compute> {
    /// What a GCE provider needs to use this cloud. `program` is slurmyard.
    pub fn for_gce(&self, program: &Path) -> providers::gce::Rehearsal {
        providers::gce::Rehearsal {
            endpoint: self.endpoint().into(),
            endpoint_inside: self.endpoint_inside(),
            metadata: (GATEWAY, METADATA_PORT),
            proxy_command: self.proxy_command(program),
            shares_dir: guests::SHARED.into(),
        }
    }
}

impl RehearsalEnv<OpenStack> {
    /// What an OpenStack provider needs to use this cloud. `program` is slurmyard.
    pub fn for_openstack(&self, program: &Path) -> Result<providers::openstack::Rehearsal> {
        let clouds = openstack::clouds_yaml(self.endpoint());
        Ok(providers::openstack::Rehearsal {
            profile: providers::openstack::Profile::parse(&clouds, None)?,
            auth_url_inside: self.endpoint_inside() + "/identity",
            guests: Some(providers::openstack::Guests {
                metadata: (GATEWAY, METADATA_PORT),
                proxy_command: self.proxy_command(program),
                shares_dir: guests::SHARED.into(),
            }),
        })
    }
}

impl<C: Hypervisor> Drop for RehearsalEnv<C> {
    fn drop(&mut self) {
        let is_idle = || self.has_flag("hold") && !self.has_flag("up");
        if is_idle()
            && let Ok(lock) = lock_sandbox(&self.sandbox)
            && is_idle()
            && self.hold.try_lock().is_ok()
        {
            crate::service::log_error(self.end_locked(false, &Silent, lock));
        }
    }
}

struct Silent;

impl Console for Silent {
    fn progress(&self, _: Option<&str>, _: &str) {}

    fn finished(&self, _: &str) {}

    fn note(&self, _: &str) {}

    fn confirm(&self, question: &str) -> Result<()> {
        anyhow::bail!("nobody can be asked: {question}")
    }

    fn confirm_name(&self, cluster: &str) -> Result<()> {
        self.confirm(cluster)
    }
}

/// Joins standard input and output to a port of the machine that has this name or address.
pub fn connect(sandbox_dir: &Path, host: &str, port: u16) -> Result<()> {
    // The cloud's state file may be out of date, and too large to read in the time that ssh allows.
    let endpoint = disk::read_text(Files(sandbox_dir.join("data")).endpoint())?;
    let address = Remote { endpoint }
        .locate(host, port)?
        .with_context(|| format!("the rehearsal has no machine at {host} with port {port} open"))?;
    let mut stream = guests::dial(sandbox_dir, (address, port).into())?;
    stream.set_nodelay(true)?;
    let mut sending = stream.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let _ = pump(&mut io::stdin(), &mut sending);
        sending.shutdown(Shutdown::Write)
    })?;
    // A reset by either end is an ordinary way to end.
    let _ = pump(&mut stream, &mut io::stdout());
    Ok(())
}

/// Unlike `io::copy`, holds nothing back.
fn pump(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
        to.flush()?;
    }
    Ok(())
}

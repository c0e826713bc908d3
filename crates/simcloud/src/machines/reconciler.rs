//! A thread for each simulated VM, which boots, stops and probes the sandbox machine to match the VM's state.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Child;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use host::disk::{self, Stored};
use providers::sandbox::guests::{Guests, REBOOT, Wiring};

use super::{Files, Guest, Hypervisor, PAUSE, Power, Roots, environment, folders, machine_name};
use crate::service::{Shared, log_error};

const BY_ID: &str = "/dev/disk/by-id";
/// Every disk is visible here in each machine, so attaching a disk needs only a link.
const ALL_DISKS: &str = "/dev/simcloud-disks";
const PROBE: Duration = Duration::from_secs(1);

struct Reconciler<C> {
    shared: Arc<Shared<C>>,
    guests: Arc<Guests>,
    guest: Guest,
    name: String,
    /// Not known of a machine that an earlier supervisor started.
    runner: Option<Child>,
    /// Which of the VM's boots the machine is in.
    boot: Option<u32>,
    is_settled: bool,
    /// Unknown at first.
    is_frozen: Option<bool>,
    has_heard: bool,
    plugged: Option<BTreeMap<String, String>>,
    serial_read: u64,
    probed: Instant,
}

pub fn start(
    shared: Arc<Shared<impl Hypervisor>>,
    guests: Arc<Guests>,
    guest: Guest,
) -> Result<()> {
    let name = machine_name(&guest);
    let boot = match shared.with(|cloud| cloud.power(&guest)) {
        Some(Power::On { boot, .. }) if guests.is_alive(&name) => Some(boot),
        _ => None,
    };
    let reconciler = Reconciler {
        shared,
        guests,
        guest,
        name,
        boot,
        runner: None,
        is_settled: false,
        is_frozen: None,
        has_heard: false,
        plugged: None,
        serial_read: 0,
        probed: Instant::now(),
    };
    thread::Builder::new().spawn(move || reconciler.run())?;
    Ok(())
}

impl<C: Hypervisor> Reconciler<C> {
    fn run(mut self) {
        while let Some(power) = self.shared.with(|cloud| cloud.power(&self.guest)) {
            if let Err(error) = self.step(power) {
                let text = format!("simcloud: {error:#}\n");
                self.shared
                    .with(|cloud| cloud.report_output(&self.guest, &text));
                log_error(Err(error.context(self.name.clone())));
                log_error(self.turn_off());
                thread::sleep(PROBE);
            }
            self.read_serial();
            thread::sleep(PAUSE);
        }
        log_error(
            self.cut_power()
                .and_then(|()| self.guests.remove(&self.name)),
        );
    }

    fn step(&mut self, power: Power) -> Result<()> {
        let exit = self.runner.as_mut().map(Child::try_wait).transpose()?;
        let is_alive = exit.map_or_else(|| self.guests.is_alive(&self.name), |exit| exit.is_none());
        match power {
            Power::On { boot, .. } if self.boot != Some(boot) => self.boot(boot),
            Power::On { .. } if !is_alive => {
                match exit.flatten().and_then(|exit| exit.code()) {
                    Some(0) => self.turn_off(),
                    Some(code) if code != REBOOT && !self.is_settled => {
                        anyhow::bail!(
                            "the machine can't boot: {}",
                            disk::read_text(self.guests.console(&self.name))?.trim()
                        )
                    }
                    // The next step boots the machine, if the VM should still be on.
                    _ => {
                        providers::sandbox::wait_before_boot();
                        self.boot = None;
                        Ok(())
                    }
                }
            }
            Power::On { hung, .. } => self.monitor(hung),
            Power::ShuttingDown if is_alive => {
                self.has_heard = self.has_heard
                    || self.guests.leader(&self.name).is_some()
                        && self.guests.power_off(&self.name);
                Ok(())
            }
            Power::ShuttingDown | Power::Off if is_alive || self.boot.is_some() => self.turn_off(),
            Power::ShuttingDown | Power::Off => {
                self.shared.with(|cloud| cloud.report_off(&self.guest));
                Ok(())
            }
        }
    }

    fn cut_power(&mut self) -> Result<()> {
        // The runner may not have joined the machine's cgroup yet.
        if let Some(mut runner) = self.runner.take() {
            runner.kill()?;
            runner.wait()?;
        }
        self.guests.kill(&self.name)
    }

    fn turn_off(&mut self) -> Result<()> {
        self.cut_power()?;
        self.boot = None;
        self.read_serial();
        self.shared.with(|cloud| cloud.report_off(&self.guest));
        Ok(())
    }

    fn serial(&self) -> PathBuf {
        self.guests.dir(&self.name).join("serial.log")
    }

    fn boot(&mut self, boot: u32) -> Result<()> {
        self.cut_power()?;
        let shape = self
            .shared
            .with(|cloud| cloud.shape(&self.guest))
            .context("the VM is gone")?;
        let files = Files(self.guests.data());
        let roots = Roots::load(&files.roots())?.unwrap_or_default().by_name;
        let root = roots.iter().rfind(|(name, _)| shape.image.contains(*name));
        let (_, root) =
            root.context("the rehearsal has no image; run `slurmyard up --rehearse`")?;
        let site_keys = self.guest.is_on_site.then(|| self.guests.keys());
        let install_guest_files = |upper: &_| {
            environment::install_guest_files(
                upper,
                &root.path,
                self.guest.name(),
                &shape,
                site_keys.as_deref(),
            )?;
            match site_keys {
                Some(_) => Ok(()),
                None => C::install_guest_files(&self.shared, &self.guest, upper, &root.path),
            }
        };
        self.guests.create(&self.name, root, install_guest_files)?;
        if !self.guest.is_on_site {
            C::install_guest_agent(&self.guests.dir(&self.name).join("upper"))?;
        }

        let mut serial = OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.serial())?;
        writeln!(serial, "simcloud: booting {}", self.guest.name())?;
        let mut binds = vec![(self.serial(), "/dev/ttyS0".to_owned())];
        for (device, id) in &shape.disks {
            let local = || self.guests.dir(&self.name).join(device);
            let folder = id.as_ref().map_or_else(local, |id| files.disks().join(id));
            disk::make_dir(&folder, 0o755)?;
            binds.push((folder, format!("{BY_ID}/{device}")));
        }
        if self.plug()? {
            binds.push((files.disks(), ALL_DISKS.into()));
            binds.push((self.links(), BY_ID.into()));
        }
        let wiring = Wiring {
            address: shape.address,
            prefix_length: shape.prefix_length,
            binds,
        };
        self.runner = Some(self.guests.boot(&self.name, &wiring)?);
        (self.boot, self.is_frozen) = (Some(boot), Some(false));
        (self.is_settled, self.has_heard) = (false, false);
        Ok(())
    }

    fn links(&self) -> PathBuf {
        self.guests.dir(&self.name).join("by-id")
    }

    /// Makes the machine's disk links match the VM's disks, and returns whether the VM has such links.
    fn plug(&mut self) -> Result<bool> {
        let Some(wanted) = self.shared.with(|cloud| cloud.plugged(&self.guest)) else {
            return Ok(false);
        };
        if self.plugged.as_ref() == Some(&wanted) {
            return Ok(true);
        }
        let (links, disks) = (self.links(), Files(self.guests.data()).disks());
        disk::make_dir(&links, 0o755)?;
        disk::make_dir(&disks, 0o700)?;
        let present = folders(&links);
        for name in present.iter().filter(|name| !wanted.contains_key(*name)) {
            disk::remove_file(&links.join(name))?;
        }
        for (name, id) in wanted.iter().filter(|(name, _)| !present.contains(name)) {
            disk::make_dir(&disks.join(id), 0o755)?;
            std::os::unix::fs::symlink(format!("{ALL_DISKS}/{id}"), links.join(name))?;
        }
        self.plugged = Some(wanted);
        Ok(true)
    }

    fn monitor(&mut self, hung: bool) -> Result<()> {
        self.plug()?;
        if !self.is_settled && self.guests.leader(&self.name).is_some() {
            self.is_settled = true;
            self.guests.settle()?;
        }
        if self.is_frozen != Some(hung) && self.guests.freeze(&self.name, hung).is_ok() {
            self.is_frozen = Some(hung);
        }
        if self.probed.elapsed() < PROBE {
            return Ok(());
        }
        self.probed = Instant::now();
        let target = self.shared.with(|cloud| {
            cloud
                .checked_port(&self.guest)
                .and_then(|port| Some((cloud.shape(&self.guest)?.address, port)))
        });
        if let Some(target) = target {
            let answers = self
                .guests
                .on_bridge(|| Ok(TcpStream::connect_timeout(&target.into(), PROBE).is_ok()))?;
            self.shared
                .with(|cloud| cloud.report_health(&self.guest, answers));
        }
        Ok(())
    }

    fn read_serial(&mut self) {
        let mut new = Vec::new();
        let read = File::open(self.serial()).and_then(|mut file| {
            // The port is a file, which `>` empties.
            if file.metadata()?.len() < self.serial_read {
                self.serial_read = 0;
            }
            file.seek(SeekFrom::Start(self.serial_read))?;
            file.take(1 << 20).read_to_end(&mut new)
        });
        if read.is_ok_and(|count| count > 0) {
            self.serial_read += new.len() as u64;
            self.shared
                .with(|cloud| cloud.report_output(&self.guest, &String::from_utf8_lossy(&new)));
        }
    }
}

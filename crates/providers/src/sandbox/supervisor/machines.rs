//! Boots machines, and boots again those that reboot.

use std::process::Child;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use host::disk;
use host::parallel::locked;
use host::wait::{self, Poll};

use crate::sandbox::cgroup::Tree;
use crate::sandbox::launch::{self, REBOOT};
use crate::sandbox::layout::Layout;
use crate::sandbox::machine::{Machine, console_log};
use crate::sandbox::namespace::{self, Network};

/// More than this at once only makes each boot slower.
const BOOTS_AT_ONCE: usize = 16;
const ONE_BOOT: Duration = Duration::from_secs(300);

pub struct Machines {
    layout: Layout,
    bridge: Arc<Network>,
    one_request_at_a_time: Mutex<()>,
    booting: Mutex<Vec<String>>,
}

/// The longest that starting so many machines may take.
pub fn boot_time(machines: usize) -> Duration {
    ONE_BOOT * u32::try_from(machines.div_ceil(BOOTS_AT_ONCE)).unwrap_or(u32::MAX)
}

impl Machines {
    pub fn new(layout: Layout, bridge: Arc<Network>) -> Self {
        Self {
            layout,
            bridge,
            one_request_at_a_time: Mutex::default(),
            booting: Mutex::default(),
        }
    }

    pub fn is_booting(&self, name: &str) -> bool {
        self.booting().iter().any(|booting| booting == name)
    }

    fn booting(&self) -> MutexGuard<'_, Vec<String>> {
        locked(&self.booting)
    }

    pub fn start(self: &Arc<Self>, machines: &[Machine]) -> Result<()> {
        self.booting()
            .extend(machines.iter().map(|machine| machine.name.clone()));
        let started = self.start_in_turn(machines);
        self.booting()
            .retain(|name| machines.iter().all(|machine| machine.name != *name));
        started
    }

    fn start_in_turn(self: &Arc<Self>, machines: &[Machine]) -> Result<()> {
        let _turn = locked(&self.one_request_at_a_time);
        let tree = Tree::new(self.layout.mark())?;
        let boot = |machine: &Machine| {
            self.boot(&tree, machine)
                .with_context(|| format!("can't boot {}", machine.name))
        };
        let booted = machines
            .chunks(BOOTS_AT_ONCE)
            .try_for_each(|batch| host::parallel::map(batch, boot).into_iter().collect());
        namespace::use_up_id_batches().and(booted)
    }

    fn boot(self: &Arc<Self>, tree: &Tree, machine: &Machine) -> Result<()> {
        let name = &machine.name;
        if tree.booted_leader(name).is_some() {
            return Ok(());
        }
        tree.remove_machine(name)?;
        if !self.layout.machine(name).exists() {
            machine.create(&self.layout)?;
        }
        let runner = launch::spawn(&self.layout, &self.bridge, name)?;
        let ended = self.watch(runner, machine.clone())?;
        let booted = wait::until("its systemd", ONE_BOOT, || {
            if ended.try_recv() != Err(TryRecvError::Empty) {
                bail!("it stopped");
            }
            Ok(tree
                .booted_leader(name)
                .map_or(Poll::Pending(String::new()), |_| Poll::Ready(())))
        });
        booted.map_err(|error| {
            let log = console_log(&self.layout.machine(name));
            let stdout = disk::read_text(log).unwrap_or_default();
            anyhow!(
                "{error:#}; its console ends:{}",
                host::command::last_lines(&stdout)
            )
        })
    }

    /// The receiver is disconnected when the machine stops.
    fn watch(self: &Arc<Self>, mut runner: Child, machine: Machine) -> Result<Receiver<()>> {
        let (alive, ended) = mpsc::channel();
        let machines = self.clone();
        std::thread::Builder::new().spawn(move || {
            let status = runner.wait();
            drop(alive);
            if status.is_ok_and(|status| status.code() == Some(REBOOT)) {
                super::relay::log_failure(machines.reboot(machine));
            }
        })?;
        Ok(ended)
    }

    fn reboot(self: &Arc<Self>, machine: Machine) -> Result<()> {
        // Already, or the fleet would replace it as a stopped machine.
        self.booting().push(machine.name.clone());
        crate::sandbox::wait_before_boot();
        if Machine::find(&self.layout, &machine.name).is_ok_and(|found| found.is_some()) {
            return self.start(&[machine]);
        }
        self.booting().retain(|name| *name != machine.name);
        Ok(())
    }
}

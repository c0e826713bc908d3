//! Becomes one machine: sets up its cgroups, mounts and network, then runs systemd-nspawn.
//!
//! The supervisor starts this in the bridge's network namespace. Every mount is made in a mount
//! namespace of the machine's own, and so goes when the machine does.

use std::convert::Infallible;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use host::command::Run;
use host::disk;
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::thread::UnshareFlags;

use super::cgroup::{self, Hierarchies};
use super::layout::Layout;
use super::machine::{Machine, PREFIX_LENGTH, console_log};
use super::namespace::{self, Network};
use super::supervisor::BRIDGE;

pub const BIN_INSIDE: &str = "/usr/local/lib/slurmyard";
pub const CGROUP_V1_INSIDE: &str = "/run/cgroup-v1";
/// Its parent is for root alone, so shares are reached only where they are mounted.
pub const SHARES_INSIDE: &str = "/var/lib/slurmyard/shares";
pub const SOCKET_INSIDE: &str = "/run/slurmyard-supervisor";

/// Paths are bound here first, so that none of the user's has to be quoted for overlayfs or nspawn.
pub const STAGE: &str = "/run/stage";

/// How systemd-nspawn exits when its machine asks to reboot.
pub const REBOOT: i32 = 133;

/// Runs [`launch`] in a child, which writes the machine's console and ends when the machine does.
pub(super) fn spawn(layout: &Layout, bridge: &Network, name: &str) -> Result<Child> {
    let log = File::create(console_log(&layout.machine(name)))?;
    let mut launcher = Command::new(layout.binary());
    launcher
        .args(["internal", "launch"])
        .arg(layout.dir())
        .arg(name);
    launcher
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    bridge.inside(|| Ok(launcher.spawn()?))
}

pub fn launch(sandbox_dir: PathBuf, name: &str) -> Result<Infallible> {
    let layout = Layout::at(sandbox_dir);
    let machine = Machine::find(&layout, name)?.context("the machine is being removed")?;
    let hierarchies = Hierarchies::of_this_host()?;
    cgroup::move_to_machine(&hierarchies.v2, name)?;

    namespace::unshare(UnshareFlags::NEWNS)?;
    mount::mount_change(
        "/",
        MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
    )?;
    // nspawn keeps files in /run by machine name, which other sandboxes use too.
    mount::mount("tmpfs", "/run", "tmpfs", MountFlags::empty(), c"mode=755")?;

    let (root, network) = (mount_root(&layout, &machine)?, connect(&machine)?);
    let mut nspawn = Command::new("systemd-nspawn");
    nspawn
        .args([
            "--boot",
            "--quiet",
            "--register=no",
            "--keep-unit",
            "--console=pipe",
            "--settings=no",
        ])
        .args([
            "--resolv-conf=off",
            "--link-journal=no",
            "--timezone=off",
            // The second is for a firewall, a fabric or a service's private network, all within its own namespace.
            "--capability=CAP_IPC_LOCK,CAP_NET_ADMIN",
        ])
        // Under cgroup version 2, Slurm keeps a job from others' GPUs with a BPF program.
        .arg("--system-call-filter=bpf")
        .arg(format!("--machine={name}"))
        .arg(format!("--directory={root}"))
        .arg(format!("--network-namespace-path={network}"))
        .env("SYSTEMD_NSPAWN_UNIFIED_HIERARCHY", "1");
    let shares = stage(&layout.shares(), "shares")?;
    if machine.is_bare {
        nspawn.arg(format!("--bind={shares}:/shared"));
    } else {
        nspawn.arg(format!("--bind={shares}:{SHARES_INSIDE}"));
        nspawn.arg(format!(
            "--bind-ro={}:{BIN_INSIDE}",
            stage(&layout.bin(), "bin")?
        ));
    }
    if host::Facts::of_kernel()?.unlimited_memlock {
        nspawn.arg("--rlimit=RLIMIT_MEMLOCK=infinity");
    }
    for volume in &machine.volumes {
        let staged = stage(
            &layout.volume(&volume.name),
            &format!("volume-{}", volume.name),
        )?;
        nspawn.arg(format!("--bind={staged}:{}", volume.path));
    }
    if machine.controls {
        nspawn.arg(format!(
            "--bind={}:{SOCKET_INSIDE}",
            stage(&layout.socket_dir(), "socket")?
        ));
    }
    for hierarchy in &hierarchies.v1 {
        let controller = hierarchy.controller.unwrap_or_default();
        let staged = stage(&cgroup::move_to_machine(hierarchy, name)?, controller)?;
        nspawn.arg(format!("--bind={staged}:{CGROUP_V1_INSIDE}/{controller}"));
    }
    super::guests::wire(&layout, name, &network, &mut nspawn)?;
    show_only_v2(&hierarchies)?;
    start_own_uptime()?;
    Err(nspawn.exec()).context("can't run systemd-nspawn")
}

pub fn stage(source: &Path, name: &str) -> Result<String> {
    let target = format!("{STAGE}/{name}");
    disk::make_dir(target.as_ref(), 0o755)?;
    mount::mount_bind(source, &target)
        .with_context(|| format!("can't bind {}", source.display()))?;
    Ok(target)
}

fn mount_root(layout: &Layout, machine: &Machine) -> Result<String> {
    let (image, own) = (
        stage(&machine.image, "image")?,
        stage(&layout.machine(&machine.name), "own")?,
    );
    let root = format!("{STAGE}/root");
    disk::make_dir(root.as_ref(), 0o755)?;
    let layers = std::ffi::CString::new(format!(
        "lowerdir={image},upperdir={own}/upper,workdir={own}/work"
    ))?;
    mount::mount("overlay", &root, "overlay", MountFlags::empty(), &*layers).with_context(|| {
        format!(
            "can't lay an overlay in {}; set SLURMYARD_STATE_DIR to a folder on ext4, XFS or Btrfs",
            layout.dir().display()
        )
    })?;
    Ok(root)
}

/// Makes the machine's network namespace, linked to the bridge, and returns a path to it.
fn connect(machine: &Machine) -> Result<String> {
    let (bridge, own) = (Network::of("thread-self")?, Network::new()?);
    let (link, address) = (machine.link(), machine.address());
    // The kernel frees a dead machine's link only some time later.
    if disk::read_text("/proc/thread-self/net/dev")?.contains(&format!("{link}:")) {
        Run::new(["ip", "link", "delete", &link]).output()?;
    }
    // The same MAC address each time, so that no neighbour's cache goes stale.
    let [high, low] = machine.number.to_be_bytes();
    bridge.ip(&format!(
        "link add {link} up master {BRIDGE} type veth peer name eth0 \
         address 02:77:00:00:{high:02x}:{low:02x} netns {}\n",
        own.path()
    ))?;
    own.ip(&format!(
        "link set lo up\naddress add {address}/{PREFIX_LENGTH} dev eth0\nlink set eth0 up\n"
    ))?;
    let path = format!("{STAGE}/network");
    std::fs::write(&path, "")?;
    mount::mount_bind(own.path(), &path)?;
    Ok(path)
}

/// Makes any host look like one with only cgroup version 2, which is all that a new nspawn supports.
fn show_only_v2(hierarchies: &Hierarchies) -> Result<()> {
    const USUAL: &str = "/sys/fs/cgroup";
    // Mounting it afresh would reset the options of a mount that the host has.
    let shown = match (hierarchies.v2_is_mounted, &hierarchies.v2.mountpoint) {
        (true, path) if path == Path::new(USUAL) => Ok(()),
        (true, path) => mount::mount_bind(path, USUAL),
        (false, _) => mount::mount("cgroup2", USUAL, "cgroup2", MountFlags::empty(), None),
    };
    shown.context("can't mount cgroup version 2")
}

/// Slurm tells that a node rebooted by its boot time, which would otherwise be the host's.
fn start_own_uptime() -> Result<()> {
    if !Path::new("/proc/self/ns/time").exists() {
        return Ok(());
    }
    let uptime = disk::read_text("/proc/uptime")?;
    let seconds: f64 = uptime.split(' ').next().unwrap_or_default().parse()?;
    let hundredths = (-100.0 * seconds).round() as i64;
    // The seconds are negative, and the nanoseconds never are.
    let (whole, nanoseconds) = (
        hundredths.div_euclid(100),
        hundredths.rem_euclid(100) * 10_000_000,
    );
    let offset = format!("boottime {whole} {nanoseconds}");
    namespace::unshare(UnshareFlags::NEWTIME)?;
    std::fs::write("/proc/self/timens_offsets", offset).context("can't set the machine's uptime")
}

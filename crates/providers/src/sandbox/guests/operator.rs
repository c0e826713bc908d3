//! What the operator's commands do with a sandbox of guests.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use host::{disk, wait};
use spec::{Cluster, Os};

use super::{MOST, Root};
use crate::sandbox::cgroup::Tree;
use crate::sandbox::image::{self, Image};
use crate::sandbox::layout::Layout;
use crate::sandbox::machine::Machine;
use crate::sandbox::namespace::Network;
use crate::sandbox::{Sandbox, boot, built, prerequisites, supervisor};
use host::Console;

impl Sandbox {
    pub fn dir(&self) -> &Path {
        self.layout.dir()
    }

    /// The folder that only a purge removes.
    pub fn data(&self) -> std::path::PathBuf {
        self.layout.data()
    }

    /// The sandbox's own SSH keys, `host` and `operator`, and a `known_hosts` that calls the first `sandbox`.
    pub fn keys(&self) -> std::path::PathBuf {
        self.layout.keys()
    }

    /// Starts the supervisor, unless one of this build is running.
    pub fn supervise_guests(&self, console: &dyn Console) -> Result<()> {
        prerequisites::install(&prerequisites::TO_RUN, console)?;
        boot::install_binary(&self.layout, &self.places.binary, &self.layout.run())?;
        boot::make_data(&self.layout, Os::default(), &[])?;
        supervisor::ensure_running(&self.layout, console)
    }

    /// Builds an image with sshd and these packages, unless it is cached, for so many guests.
    pub fn guest_root(
        &self,
        os: Os,
        packages: &[String],
        guests: usize,
        console: &dyn Console,
    ) -> Result<Root> {
        ensure!(
            guests <= MOST.into(),
            "a rehearsal holds at most {MOST} machines, and this cluster starts with {guests}"
        );
        prerequisites::check_inotify(guests)?;
        let image = Image::bare(os, packages, &self.places.cache)?;
        if !image.path.exists() {
            prerequisites::install(&prerequisites::TO_BUILD, console)?;
        }
        let build = image.ensure(console)?;
        Ok(Root {
            path: image.path,
            build,
        })
    }

    /// By name, the roots that `image build` has made on this computer.
    pub fn built_roots(
        &self,
        cluster: &Cluster,
        console: &dyn Console,
    ) -> Result<BTreeMap<String, Root>> {
        let entries = disk::absent_is_fine(std::fs::read_dir(image::roots(&self.places.cache)))?;
        let root = |entry: std::fs::DirEntry| {
            let path = entry.path();
            let name = Some(built::shape(&path).to_owned()).filter(|name| !name.is_empty())?;
            let build = image::build_id(&path)?;
            Some((name, Root { path, build }))
        };
        let roots = BTreeMap::from_iter(entries.into_iter().flatten().flatten().filter_map(root));
        for name in BTreeSet::from_iter(
            cluster
                .image
                .named()
                .filter(|name| !roots.contains_key(*name)),
        ) {
            console.note(&format!(
                "a stand-in boots in place of {name}, which `slurmyard image build --format sandbox` has not made here"
            ));
        }
        Ok(roots)
    }

    /// Ends every process, and keeps the guests' files.
    pub fn halt(&self) -> Result<()> {
        supervisor::stop(&self.layout)?;
        let (tree, machines) = (self.tree()?, Machine::all(&self.layout)?);
        let stopping: Vec<_> = machines
            .iter()
            .filter(|machine| tree.power_off(&machine.name))
            .collect();
        let stopped = || !stopping.iter().any(|machine| tree.is_alive(&machine.name));
        // Any that is late has its plug pulled.
        let _ = wait::until_true("machines to shut down", Duration::from_secs(30), stopped);
        tree.remove()?;
        disk::remove_tree(&self.layout.bin())
    }
}

/// Connects to a guest of the sandbox that is kept in this directory.
pub fn dial(sandbox_dir: &Path, address: SocketAddr) -> Result<TcpStream> {
    let mut runners = Tree::new(Layout::at(sandbox_dir.into()).mark())?
        .runners()
        .into_iter();
    let bridge = runners.find_map(|pid| Network::of(&pid.to_string()).ok());
    let connect = || {
        Ok(TcpStream::connect_timeout(
            &address,
            Duration::from_secs(10),
        )?)
    };
    bridge
        .context("no machine is running")?
        .inside(connect)
        .with_context(|| format!("can't connect to {address}"))
}

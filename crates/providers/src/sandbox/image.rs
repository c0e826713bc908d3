//! The root file system that a sandbox's machines share, built once and cached.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use host::command::Run;
use host::{Lock, disk};
use spec::{Cluster, Os};

use super::machine::GATEWAY;
use super::supervisor::PROXY_PORT;
use super::{Sandbox, prerequisites};
use host::Console;

const FINISH: &str = include_str!("image.sh");
const BUILD_TIME: Duration = Duration::from_secs(60 * 60);
pub const BUILD_ID: &str = "etc/slurmyard-image";

/// Runs a command in namespaces of its own, which end with us, so that no mount or process is left behind.
pub const CONTAINED: [&str; 7] = [
    "setpriv",
    "--pdeathsig=KILL",
    "unshare",
    "--mount",
    "--pid",
    "--kill-child",
    "--mount-proc",
];

/// What any Debian server has, beyond `minbase`.
const SYSTEM: [&str; 10] = [
    "ca-certificates",
    "dbus",
    "iproute2",
    "less",
    "make",
    "nano",
    "netbase",
    "procps",
    "systemd",
    "systemd-sysv",
];

pub struct Image {
    pub path: PathBuf,
    suite: &'static str,
    kind: &'static str,
    packages: String,
    mirror: Option<String>,
}

impl Image {
    pub(super) fn of(sandbox: &Sandbox, cluster: &Cluster, os: Os) -> Result<Self> {
        let extra = cluster.image_packages.iter().map(String::as_str);
        Self::new(
            os,
            sandbox.bootstrap.packages(os)?.chain(extra),
            mirror(cluster),
            "node",
            &sandbox.places.cache,
        )
    }

    /// The first layer of a built image.
    pub fn beneath(cluster: &Cluster, os: Os, packages: &[String], cache: &Path) -> Result<Self> {
        let mirror = mirror(cluster).or(cluster.installation.mirror.clone());
        anyhow::ensure!(
            !mirror.as_ref().is_some_and(|url| url.contains('@')),
            "the provider's `mirror` has a login in it, which would stay in the image; give one without"
        );
        let packages = packages.iter().map(String::as_str);
        Self::new(os, packages, mirror, "node", cache)
    }

    /// One that starts sshd, and has nothing of ours.
    pub fn bare(os: Os, packages: &[String], cache: &Path) -> Result<Self> {
        let packages = packages
            .iter()
            .map(String::as_str)
            .chain(["openssh-server"]);
        Self::new(os, packages, None, "bare", cache)
    }

    fn new<'a>(
        os: Os,
        more: impl Iterator<Item = &'a str>,
        mirror: Option<String>,
        kind: &'static str,
        cache: &Path,
    ) -> Result<Self> {
        let packages: std::collections::BTreeSet<&str> = more.chain(SYSTEM).collect();
        let packages = Vec::from_iter(packages).join(",");
        let inputs = format!(
            "{packages}\n{}\n{kind}\n{FINISH}",
            mirror.as_deref().unwrap_or_default()
        );
        let name = format!("{}-{:.12}", os.name(), disk::digest(inputs.as_bytes()));
        Ok(Self {
            path: roots(&std::path::absolute(cache)?).join(name),
            suite: os.suite().context("a sandbox runs only Debian")?,
            kind,
            packages,
            mirror,
        })
    }

    /// Builds it unless it is cached, and returns the id of its build.
    pub fn ensure(&self, console: &dyn Console) -> Result<String> {
        if let Some(id) = build_id(&self.path) {
            return Ok(id);
        }
        let holder = format!("process {}", std::process::id());
        let waiting = |holder: &str| {
            console.progress(None, &format!("waiting for {holder} to build the image"))
        };
        let _lock = Lock::take(
            &self.path.with_extension("lock"),
            &holder,
            BUILD_TIME,
            &waiting,
        )?;
        // Running machines may be on an image whose id merely can't be read.
        if disk::read(&self.path.join(BUILD_ID))?.is_none() {
            console.progress(
                None,
                "building the node image, once (about a minute, 1.2 GB)",
            );
            self.build().context("can't build the node image")?;
        }
        build_id(&self.path).context("the image was removed")
    }

    fn build(&self) -> Result<()> {
        let staged = self.path.with_extension("partial");
        // The processes of a killed build may still be ending.
        host::wait::until_true("an earlier build to end", Duration::from_secs(30), || {
            disk::remove_tree(&staged).is_ok()
        })?;
        disk::remove_tree(&self.path)?;
        let root = staged.to_string_lossy();
        Run::new(CONTAINED)
            .args([
                "mmdebstrap",
                "--mode=root",
                "--variant=minbase",
                "--format=directory",
            ])
            .args([&format!("--include={}", self.packages), self.suite, &root])
            .args(&self.mirror)
            .envs(&prerequisites::proxy_environment())
            .timeout(BUILD_TIME)
            .stdout()?;
        let proxy = format!("http://{GATEWAY}:{PROXY_PORT}");
        Run::new(["chroot", &root, "sh", "-s", &proxy, self.kind])
            .stdin(FINISH.as_bytes())
            .stdout()?;
        // As with Slurm's services, a machine's roles decide whether these start.
        for unit in ["", "-alertmanager", "-node-exporter"] {
            let link = format!("multi-user.target.wants/prometheus{unit}.service");
            disk::remove_file(&staged.join("etc/systemd/system").join(link))?;
        }
        disk::write(
            &staged.join(BUILD_ID),
            host::random::hex(16)?.as_bytes(),
            0o644,
            None,
        )?;
        rustix::fs::syncfs(fs::File::open(&staged)?)?;
        Ok(fs::rename(&staged, &self.path)?)
    }
}

fn mirror(cluster: &Cluster) -> Option<String> {
    match &cluster.provider {
        spec::Provider::Sandbox { mirror } => mirror.clone(),
        _ => None,
    }
}

/// The folder of every root, which is for root alone.
pub fn roots(cache: &Path) -> PathBuf {
    cache.join("images")
}

/// `None` if there is no finished image at this path.
pub fn build_id(image: &Path) -> Option<String> {
    disk::read_text(image.join(BUILD_ID)).ok()
}

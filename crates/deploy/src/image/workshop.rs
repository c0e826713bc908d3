//! The applier, at work in an overlay on a root.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use host::command::{PATH, Run};
use host::session::{SERVE_ARGS, Session};
use host::{Desired, File, Resource, Stage, disk};
use providers::sandbox::image::CONTAINED;
use providers::sandbox::prerequisites::proxy_environment;

use super::merge;

pub const SEAL: &str = include_str!("seal.sh");
/// What `enter.sh` puts in the root for the time of the build.
const LENT: [&str; 4] = [
    "etc/resolv.conf",
    "etc/hosts",
    "etc/apt/apt.conf.d/50slurmyard-sandbox",
    "usr/sbin/policy-rc.d",
];
const LONGEST_SCRIPT: Duration = Duration::from_secs(60 * 60);

pub struct Workshop {
    // Before `scratch`, which waits for it to end.
    session: Session,
    scratch: Scratch,
    lower: PathBuf,
}

/// A folder that goes when this does.
struct Scratch(PathBuf);

impl Scratch {
    fn await_quiet(&self) -> Result<()> {
        let lock = self.0.join("busy");
        if lock.exists() {
            let wait = Run::new(["flock", &lock.to_string_lossy(), "true"]);
            wait.stdout().context(
                "an earlier build's processes are still running; wait for them or end them",
            )?;
        }
        Ok(())
    }

    fn clear(&self) -> Result<()> {
        self.await_quiet()?;
        disk::remove_tree(&self.0)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The next build of it clears what is left.
        let _ = self.clear();
    }
}

impl Workshop {
    /// `folder` is on the file system of `lower`, and nobody else's.
    pub fn open(folder: PathBuf, lower: &Path, binary: &Path) -> Result<Self> {
        let scratch = Scratch(folder);
        scratch.clear()?;
        for empty in ["lower", "upper", "work", "root", "out"] {
            disk::make_dir(&scratch.0.join(empty), 0o755)?;
        }
        let [program, contained @ ..] = CONTAINED;
        let mut command = Command::new(program);
        command
            .args(contained)
            .args(["--uts", "--ipc", "sh", "-c", include_str!("enter.sh"), "sh"])
            .args([&scratch.0, lower, binary])
            .args(SERVE_ARGS)
            .env_clear()
            .env("PATH", PATH)
            .envs(proxy_environment());
        let session = Session::open(command).with_context(|| {
            let place = scratch.0.display();
            format!("can't work in an overlay in {place}, which must be on ext4, XFS or Btrfs")
        })?;
        Ok(Self {
            session,
            scratch,
            lower: lower.into(),
        })
    }

    /// `sources` are there from the second stage on, and are then taken away.
    pub fn apply(&self, layer: &Desired, sources: &[File], progress: &dyn Fn(&str)) -> Result<()> {
        let (mut all, mut lasting) = (Desired::default(), Desired::default());
        for file in sources {
            all.add(Stage::Base, file.clone());
        }
        for (stage, mut resource) in layer.resources.iter().cloned() {
            match &mut resource {
                Resource::Step(step) => step.env.extend(proxy_environment()),
                Resource::File(file) => lasting.add(stage, file.clone()),
                _ => {}
            }
            all.add(stage, resource);
        }
        self.session.plan(all)?;
        self.session.apply(Stage::Prerequisites, progress)?;
        self.session.apply(Stage::Base, progress)?;
        // These two stages only remove: the sources, and the holds.
        self.session.plan(lasting)?;
        self.session.apply(Stage::Prerequisites, progress)?;
        self.session.apply(Stage::Finish, progress)?;
        self.script(SEAL, &[]).map(drop)
    }

    /// Its output.
    pub fn script(&self, script: &str, input: &[u8]) -> Result<String> {
        let run = Run::new(["sh", "-ec", script]).stdin(input);
        let output = self.session.output(&run.timeout(LONGEST_SCRIPT))?;
        anyhow::ensure!(output.code == 0, "a script failed:{}", output.last_words());
        Ok(output.stdout)
    }

    /// What is `/run/out` inside.
    pub fn out(&self) -> PathBuf {
        self.scratch.0.join("out")
    }

    /// Makes the root that it now has at this path, whole or not at all.
    pub fn keep(self, path: &Path) -> Result<()> {
        drop(self.session);
        self.scratch.await_quiet()?;
        let (upper, whole) = (self.scratch.0.join("upper"), self.scratch.0.join("whole"));
        for lent in LENT {
            disk::remove_file(&upper.join(lent))?;
        }
        merge::flatten(&self.lower, &upper, &whole)?;
        rustix::fs::syncfs(std::fs::File::open(&whole)?)?;
        std::fs::rename(&whole, path).with_context(|| format!("can't make {}", path.display()))
    }
}

//! Making and entering Linux namespaces.

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow};
use host::command::Run;
use rustix::thread::{self, CpuSet, LinkNameSpaceType, UnshareFlags};

/// A network namespace, which lasts while this or a process holds it. It has no name on the host.
pub struct Network(File);

/// Gives this thread new namespaces.
pub fn unshare(namespaces: UnshareFlags) -> Result<()> {
    // SAFETY: only unsharing the table of open files is unsafe, and that is left out.
    #[allow(unsafe_code)]
    let unshared = unsafe { thread::unshare_unsafe(namespaces - UnshareFlags::FILES) };
    unshared
        .context("can't create a namespace; a container that runs the sandbox must be privileged")
}

impl Network {
    /// `process` is a pid or `thread-self`.
    pub fn of(process: &str) -> Result<Self> {
        let path = format!("/proc/{process}/ns/net");
        File::open(&path)
            .map(Self)
            .with_context(|| format!("can't open {path}"))
    }

    pub fn new() -> Result<Self> {
        on_own_thread(|| {
            unshare(UnshareFlags::NEWNET)?;
            Self::of("thread-self")
        })
    }

    /// A name for it while this process lives.
    pub fn path(&self) -> String {
        use std::os::fd::AsRawFd;
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Sockets and processes that `work` makes belong to this network.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            thread::move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        })
    }

    /// Runs lines of `ip` commands in it.
    pub fn ip(&self, commands: &str) -> Result<()> {
        self.inside(|| {
            Run::new(["ip", "-batch", "-"])
                .stdin(commands.as_bytes())
                .stdout()
                .map(drop)
        })
    }
}

/// Makes every namespace made from now on sort after those that exist.
///
/// Since Linux 6.18 each CPU hands out namespace ids from a batch of its own, so a job's mount namespace
/// can get a lower id than its machine's. The kernel then refuses to bind it, and the job fails.
pub fn use_up_id_batches() -> Result<()> {
    const MORE_THAN_A_BATCH: usize = 4100;
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let version: Vec<u32> = release
        .split(['.', '-'])
        .take(2)
        .filter_map(|part| part.parse().ok())
        .collect();
    if version[..] < [6, 18][..] {
        return Ok(());
    }
    let allowed = thread::sched_getaffinity(None)?;
    let use_up = |cpu| -> Result<()> {
        let mut only = CpuSet::new();
        only.set(cpu);
        thread::sched_setaffinity(None, &only)?;
        (0..MORE_THAN_A_BATCH).try_for_each(|_| unshare(UnshareFlags::NEWUTS))
    };
    let cpus = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu));
    host::parallel::map(cpus, use_up).into_iter().collect()
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let worker = std::thread::Builder::new().spawn_scoped(scope, work)?;
        worker.join().map_err(|_| anyhow!("a thread failed"))?
    })
}

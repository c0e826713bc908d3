//! Serves a simulated cloud: adds a clock, a loopback port, a request log and optionally a state file.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub(crate) use host::parallel::locked;
use serde_json::Value;

use crate::control;
use crate::gce::Compute;
use crate::http::{self, Request, Response};
use crate::log::{self, Log, Logged};
use crate::model::{Describes, Model};

const TICK: Duration = Duration::from_millis(10);
/// How often what no client has asked about is brought up to date, and saved.
const SAVING: Duration = Duration::from_millis(500);
/// Google's `wait` holds on for up to two minutes, and promises nothing.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// With more VMs than this, saving at every change would leave no time to answer.
const MANY_VMS: usize = 1000;

/// A cloud on a loopback port.
pub struct Simcloud<C: Model = Compute> {
    pub(crate) shared: Arc<Shared<C>>,
    address: SocketAddr,
}

pub struct Shared<C> {
    /// With the revision that was last saved, and when the next save of a crowd may be.
    cloud: Mutex<(C, Option<(u64, Instant)>)>,
    state_file: Option<PathBuf>,
    log: Mutex<Log>,
    skipped_ms: AtomicU64,
    stopped: AtomicBool,
}

/// For the process's own log, since no caller is to blame.
pub(crate) fn log_error(result: Result<()>) {
    if let Err(error) = result {
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), "{error:#}");
    }
}

/// Whether the caller is root, or the user who runs this process.
pub(crate) fn is_owner(caller: SocketAddr, server: SocketAddr) -> bool {
    let is_own = |uid| std::fs::metadata("/proc/self").is_ok_and(|own| own.uid() == uid);
    http::caller_uid("thread-self", caller, server).is_some_and(|uid| uid == 0 || is_own(uid))
}

impl<C: Model> Simcloud<C> {
    /// Starts a cloud for a test, with no machines, on any free port.
    ///
    /// The cloud answers any local user, because finding a caller's uid costs more than answering the call.
    pub fn start(settings: impl Describes<Model = C>) -> Result<Self> {
        Self::serve(
            settings.cloud(),
            0,
            None,
            Log::at_or_collected(None)?,
            |_, _| true,
        )
    }

    /// Starts a cloud on the given port, and writes the requests and replies to `log`.
    pub fn start_on(
        port: u16,
        settings: impl Describes<Model = C>,
        log: Option<&Path>,
    ) -> Result<Self> {
        Self::serve(
            settings.cloud(),
            port,
            None,
            Log::at_or_collected(log)?,
            is_owner,
        )
    }

    pub(crate) fn serve(
        cloud: C,
        port: u16,
        state_file: Option<PathBuf>,
        log: Log,
        admits: fn(SocketAddr, SocketAddr) -> bool,
    ) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("can't listen on port {port}"))?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared {
            cloud: Mutex::new((cloud, None)),
            state_file,
            log: Mutex::new(log),
            skipped_ms: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
        });
        shared.listen(listener, true, admits);
        let ticking = shared.clone();
        thread::spawn(move || {
            while !ticking.is_stopped() {
                ticking.durably(|_| ());
                thread::sleep(SAVING);
            }
        });
        Ok(Self { shared, address })
    }

    /// Stands for `https://compute.googleapis.com`, or for the host of all of OpenStack's services.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn inject(&self, fault: &C::Fault) -> Result<()> {
        self.shared.with(|cloud| cloud.inject(fault))
    }

    /// Moves the cloud's clock on, and does what falls due.
    pub fn skip(&self, time: Duration) {
        self.shared.skip(time);
    }

    /// All that clients made and that is still there.
    pub fn inventory(&self) -> BTreeMap<String, Value> {
        self.shared.with(|cloud| cloud.inventory())
    }

    /// The latest requests, oldest first.
    pub fn requests(&self) -> Vec<Logged> {
        locked(&self.shared.log).recent()
    }

    /// For what the other methods don't reach, such as what a guest would publish.
    pub fn with<T>(&self, act: impl FnOnce(&mut C) -> T) -> T {
        self.shared.with(act)
    }
}

impl<C: Model> Drop for Simcloud<C> {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        // Wakes the listener.
        let _ = TcpStream::connect_timeout(&self.address, Duration::from_secs(1));
    }
}

impl<C: Model> Shared<C> {
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    pub fn skip(&self, time: Duration) {
        self.skipped_ms
            .fetch_add(time.as_millis() as u64, Ordering::SeqCst);
        self.with(|_| ());
    }

    fn now(&self) -> u64 {
        host::now().as_millis() as u64 + self.skipped_ms.load(Ordering::SeqCst)
    }

    /// Brings the cloud up to now, and acts.
    pub fn with<T>(&self, act: impl FnOnce(&mut C) -> T) -> T {
        let (cloud, _) = &mut *locked(&self.cloud);
        cloud.advance(self.now());
        act(cloud)
    }

    /// Also saves what has changed, so that a restart never takes back what a client was told.
    pub fn durably<T>(&self, act: impl FnOnce(&mut C) -> T) -> T {
        let mut guard = locked(&self.cloud);
        let (cloud, saved) = &mut *guard;
        cloud.advance(self.now());
        let result = act(cloud);
        // Saving resumes as soon as few VMs are left, since `down` kills this process as soon as the last VM has gone.
        let has_many_vms = cloud.vm_count() > MANY_VMS;
        if let Some(path) = &self.state_file
            && saved.is_none_or(|(revision, next)| {
                revision != cloud.revision() && (!has_many_vms || Instant::now() >= next)
            })
        {
            let began = Instant::now();
            log_error(cloud.save(path));
            *saved = Some((cloud.revision(), Instant::now() + 20 * began.elapsed()));
        }
        result
    }

    /// Serves the API to the callers that `admits` lets in, and perhaps the controls too.
    pub fn listen(
        self: &Arc<Self>,
        listener: TcpListener,
        has_controls: bool,
        admits: impl Fn(SocketAddr, SocketAddr) -> bool + Send + Sync + 'static,
    ) {
        let (watched, shared) = (self.clone(), self.clone());
        let admit = move |caller, server| {
            let shared = shared.clone();
            admits(caller, server).then_some(move |request: Request| {
                match has_controls && request.target.starts_with(control::PREFIX) {
                    true => Some(control::answer(&shared, &request)),
                    false => shared.answer(request),
                }
            })
        };
        http::serve(listener, move || watched.is_stopped(), admit);
    }

    fn answer(&self, request: Request) -> Option<Response> {
        if self.is_stopped() {
            return None;
        }
        let (time_ms, began) = (self.now(), Instant::now());
        while began.elapsed() < LONGEST_WAIT && self.with(|cloud| cloud.holds_back(&request)) {
            thread::sleep(TICK);
        }
        let answer = self.durably(|cloud| cloud.answer(&request));
        let entry = Logged {
            time_ms,
            method: answer.method,
            verb: request.verb,
            target: request.target,
            body: log::readable(&request.body),
            status: answer.response.status,
            lost: answer.lost,
        };
        log_error(locked(&self.log).add(entry, &answer.response.body));
        (!answer.lost).then_some(answer.response)
    }
}

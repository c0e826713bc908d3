//! Measures each job's resource usage from its cgroup, exports the figures to Prometheus, and sends them to the daemon.

mod cgroups;
mod counters;
mod gpus;
mod job;
mod metrics;
mod outbox;
#[cfg(test)]
mod tests;
mod tracker;
mod watcher;

use std::collections::HashSet;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use host::disk::{self, Stored};
use host::parallel::locked;
use net::client::Client;
use net::server::{self, Handler, Listening, Reply, Request};
use proto::monitor::usage::{AGENT_SETTINGS, AgentSettings, Batch, NOTES, USAGE_PATH, Usage};
use proto::monitor::{AGENT_PORT, DAEMON_PORT};
use rustls::ServerConfig;

use self::outbox::Outbox;
use self::tracker::{Locations, Tracker};
use self::watcher::Watcher;

const SAVED: &str = "/run/slurmyard-usage.json";
const OUTBOX: &str = "/var/lib/slurmyard/usage";
const PROC: &str = "/proc";
/// Each call costs both ends a TLS handshake, so jobs that end together share one.
const LEAST_SEND_INTERVAL: Duration = Duration::from_secs(1);
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);

struct Setup {
    settings: AgentSettings,
    server: Arc<ServerConfig>,
    client: Client,
}

#[derive(Default)]
struct Collector {
    /// `None` while the cluster is not monitored.
    setup: Mutex<Option<Arc<Setup>>>,
    tracker: Mutex<Tracker>,
}

/// Logs an error once, and again only after a success or a different error.
#[derive(Default)]
struct ErrorLog(String);

impl ErrorLog {
    fn check<T>(&mut self, what: &str, outcome: Result<T>) -> Option<T> {
        let text =
            (outcome.as_ref().err()).map_or(String::new(), |error| format!("{what}: {error:#}"));
        if !text.is_empty() && text != self.0 {
            tracing::warn!("{text}");
        }
        self.0 = text;
        outcome.ok()
    }
}

fn now_ms() -> u64 {
    host::now().as_millis() as u64
}

/// Runs for ever.
pub(crate) fn serve() {
    let mut tracker = Tracker::load(SAVED.as_ref())
        .ok()
        .flatten()
        .unwrap_or_default();
    let is_monitored = || Path::new(AGENT_SETTINGS).exists();
    if !is_monitored() && Path::new(SAVED).exists() {
        let released = release_after_restart(&mut tracker);
        ErrorLog::default().check("can't release the jobs' cgroups", released);
    }
    // A node of the fleet gets the file just before its first job.
    while !is_monitored() {
        std::thread::sleep(Duration::from_millis(500));
    }
    let collector = Arc::new(Collector::default());
    *locked(&collector.tracker) = tracker;
    let (sender, ended) = mpsc::channel();
    let (sending, sampling) = (collector.clone(), collector.clone());
    let mut error_log = ErrorLog::default();
    error_log.check("can't measure jobs", collector.load());
    std::thread::spawn(move || sending.keep_sending(&ended));
    std::thread::spawn(move || sampling.keep_sampling_gpus());
    collector.keep_tracking(&sender, error_log);
}

/// Monitoring was removed while the agent was not running, so the agent may still hold cgroups.
fn release_after_restart(tracker: &mut Tracker) -> Result<()> {
    let node = tracker
        .jobs
        .values()
        .map(|job| job.usage.node.clone())
        .next();
    let locations = Locations::of_this_machine(node.unwrap_or_default())?;
    tracker.search(&locations, now_ms(), &mut |_| {});
    tracker.release_all();
    disk::remove_file(SAVED.as_ref())
}

impl Collector {
    fn setup(&self) -> Option<Arc<Setup>> {
        locked(&self.setup).clone()
    }

    /// Reloads the settings, and returns where to look for jobs.
    fn load(&self) -> Result<Option<Locations>> {
        let Some(settings) = AgentSettings::load(AGENT_SETTINGS.as_ref())? else {
            *locked(&self.setup) = None;
            return Ok(None);
        };
        let node = settings.node.clone();
        if self.setup().is_none_or(|setup| setup.settings != settings) {
            *locked(&self.setup) = Some(Arc::new(Setup {
                server: net::monitoring::server_tls(&settings.access)?,
                client: net::monitoring::client(&settings.access)?,
                settings,
            }));
        }
        Locations::of_this_machine(node).map(Some)
    }

    fn keep_tracking(self: &Arc<Self>, ended: &Sender<Usage>, mut error_log: ErrorLog) {
        let (mut watcher, mut changed) = (Watcher::new(), HashSet::new());
        let (mut locations, mut reloaded, mut listening) = (None, None::<Instant>, None);
        let mut port_errors = ErrorLog::default();
        loop {
            if reloaded.is_none_or(|time| time.elapsed() >= RELOAD_INTERVAL) {
                reloaded = Some(Instant::now());
                locations =
                    (error_log.check("can't measure jobs", self.load())).unwrap_or(locations);
                let start = || server::start(AGENT_PORT, self.clone());
                match &locations {
                    Some(_) if listening.is_some() => {}
                    Some(_) => {
                        listening = port_errors.check("can't serve the agent's metrics", start())
                    }
                    // The agent has other work, and so may outlast monitoring.
                    None => listening.take().map_or((), Listening::stop),
                }
            }
            let mut tracker = locked(&self.tracker);
            match &locations {
                Some(locations) => {
                    tracker.search(locations, now_ms(), &mut |folder| watcher.watch(folder));
                    for usage in tracker.sample(locations, &changed, now_ms()) {
                        let _ = ended.send(usage);
                    }
                }
                None => tracker.release_all(),
            }
            let pause = tracker.time_to_next(now_ms());
            drop(tracker);
            changed = watcher.wait(pause);
        }
    }

    fn keep_sending(&self, ended: &Receiver<Usage>) {
        let (mut outbox, mut due) = (Outbox::open(OUTBOX.as_ref()), Instant::now());
        let [mut send_errors, mut disk_errors, mut name_errors] = <[ErrorLog; 3]>::default();
        // `None` while the daemon can't be reached.
        let mut next_send = Some(due);
        loop {
            let wake = (next_send.filter(|_| !outbox.is_empty())).map_or(due, |next| next.min(due));
            let first = ended.recv_timeout(wake.saturating_duration_since(Instant::now()));
            let usage = Vec::from_iter(first.into_iter().chain(ended.try_iter().take(1000)));
            let mut batch = Batch { usage };
            if !batch.usage.is_empty() {
                let kept = disk_errors.check("can't save job measurements", outbox.add(&batch));
                batch.usage.retain(|_| kept.is_none());
            }
            let Some(setup) = self.setup() else {
                (due, next_send) = (Instant::now() + RELOAD_INTERVAL, None);
                continue;
            };
            if due <= Instant::now() {
                let seconds = setup.settings.send_seconds;
                (due, next_send) = (Instant::now() + Duration::from_secs(seconds), Some(due));
                let mut tracker = locked(&self.tracker);
                // A scrape has usually refreshed the figures since the last send.
                tracker.refresh(PROC.as_ref(), now_ms(), (seconds + 1) * 1000);
                batch
                    .usage
                    .extend(tracker.running().map(|job| job.usage.clone()));
                name_errors.check("a job is not measured", check_names(&tracker));
                let _ = tracker.save(SAVED.as_ref());
                sweep_notes(&tracker);
            }
            let has_unsaved = !batch.usage.is_empty();
            if next_send
                .is_some_and(|next| has_unsaved || next <= Instant::now() && !outbox.is_empty())
            {
                let sent = outbox
                    .flush(|stored| setup.send(stored))
                    .and_then(|()| setup.send(&batch));
                next_send = send_errors
                    .check("can't send job measurements to the daemon", sent)
                    .map(|()| Instant::now() + LEAST_SEND_INTERVAL);
            }
        }
    }

    fn keep_sampling_gpus(&self) {
        let mut error_log = ErrorLog::default();
        loop {
            let seconds = self
                .setup()
                .map(|setup| setup.settings.access.scrape_seconds);
            std::thread::sleep(seconds.map_or(RELOAD_INTERVAL, Duration::from_secs));
            let is_wanted = (locked(&self.tracker).running()).any(|job| !job.usage.gpus.is_empty());
            let gpus = is_wanted.then(|| error_log.check("can't measure GPUs", gpus::sample()));
            let (gpus, mut tracker) = (gpus.flatten().unwrap_or_default(), locked(&self.tracker));
            tracker
                .jobs
                .values_mut()
                .for_each(|job| job.take_gpus(&gpus));
            tracker.gpus = gpus;
        }
    }
}

fn check_names(tracker: &Tracker) -> Result<()> {
    tracker.unknown().next().map_or(Ok(()), |path| {
        Err(anyhow!(
            "no prolog recorded which job the cgroup {} belongs to; the job may have started before monitoring did",
            path.display()
        ))
    })
}

/// Run by the prolog, to tell the agent what a job's cgroup does not.
pub fn note_job() -> Result<()> {
    let variable = |name: &str| std::env::var(format!("SLURM_JOB_{name}")).unwrap_or_default();
    let fields = [
        ("uid", "UID"),
        ("user", "USER"),
        ("cpus", "CPUS_PER_NODE"),
        ("gpus", "GPUS"),
        ("job", "ID"),
    ];
    let note = fields
        .map(|(key, name)| format!("{key}={}\n", variable(name)))
        .concat();
    host::disk::make_dir(NOTES.as_ref(), 0o700)?;
    // From Slurm 26.05, the cgroup is named by the SLUID.
    for name in ["ID", "SLUID"]
        .map(variable)
        .iter()
        .filter(|name| !name.is_empty())
    {
        std::fs::write(std::path::Path::new(NOTES).join(name), &note)?;
    }
    Ok(())
}

/// Removes the notes of jobs that never came to run here.
fn sweep_notes(tracker: &Tracker) {
    for note in std::fs::read_dir(NOTES).into_iter().flatten().flatten() {
        let age = || note.metadata().ok()?.modified().ok()?.elapsed().ok();
        if !tracker
            .jobs
            .contains_key(&*note.file_name().to_string_lossy())
            && age().is_some_and(|age| age > Duration::from_secs(3600))
        {
            let _ = std::fs::remove_file(note.path());
        }
    }
}

impl Setup {
    /// Sends to the first controller that accepts the batch, since `report` asks all controllers.
    fn send(&self, batch: &Batch) -> Result<()> {
        if batch.usage.is_empty() {
            return Ok(());
        }
        let (body, mut outcome) = (batch.encode()?, Err(anyhow!("there is no controller")));
        for controller in &self.settings.controllers {
            let to = (controller.as_str(), DAEMON_PORT);
            outcome = outcome.or_else(|_| self.client.ask(to, USAGE_PATH, Some(body.as_bytes())));
        }
        outcome.map(drop)
    }
}

impl Handler for Collector {
    fn tls(&self) -> Option<Arc<ServerConfig>> {
        Some(self.setup()?.server.clone())
    }

    fn handle(&self, request: Request) -> Result<Reply> {
        Ok(match &*request.path {
            _ if !request.is_trusted => Reply::Forbidden,
            "/metrics" => {
                let mut tracker = locked(&self.tracker);
                tracker.refresh(PROC.as_ref(), now_ms(), 500);
                Reply::Page(metrics::of(&tracker))
            }
            _ => Reply::NotFound,
        })
    }
}

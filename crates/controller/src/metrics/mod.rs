//! The daemon's part in monitoring: its exporter, the fleet's targets, and what each job used.
//!
//! Requests are answered from the daemon's last snapshot of Slurm, so scrapes neither wait for slurmctld nor load it.

mod page;
mod store;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use host::command::Run;
use host::disk::Stored;
use host::parallel::locked;
use net::server::{self, Handler, Reply, Request};
use proto::monitor::usage::{self, Batch, DaemonSettings, Question};
use rustls::ServerConfig;
use serde_json::{Value, json};
use slurm::client::Client;

use self::page::Liveness;
use self::store::Store;
use crate::poller::Poller;
use crate::problems;
use crate::storage::Folders;

const DAY: Duration = Duration::from_secs(24 * 3600);
const ACCOUNTING: local::LocalSlurm = local::LocalSlurm(Duration::from_secs(10));

struct Exporter {
    poller: Arc<Poller>,
    settings: DaemonSettings,
    tls: Arc<ServerConfig>,
    store: Mutex<Store>,
    accounting: Mutex<Option<Liveness>>,
}

pub fn start(poller: &Arc<Poller>) -> Result<()> {
    let Some(settings) =
        crate::storage::settings::load_if_enabled::<DaemonSettings>(usage::DAEMON_SETTINGS)?
    else {
        return Ok(());
    };
    let exporter = Arc::new(Exporter {
        poller: poller.clone(),
        tls: net::monitoring::server_tls(&settings.access)?,
        settings,
        store: Mutex::new(Store::new(&Folders::of_host())),
        accounting: Mutex::default(),
    });
    let (one, other) = (exporter.clone(), exporter.clone());
    std::thread::Builder::new().spawn(move || one.ping_accounting_forever())?;
    std::thread::Builder::new().spawn(move || other.prune_forever())?;
    problems::start("the daemon can't serve metrics", move || {
        server::start(proto::monitor::DAEMON_PORT, exporter.clone()).map(drop)
    })
}

impl Exporter {
    fn store(&self) -> MutexGuard<'_, Store> {
        locked(&self.store)
    }

    /// Pings slurmdbd one call at a time. A call that hangs is killed.
    fn ping_accounting_forever(&self) {
        // The first call starts the polling of Slurm.
        self.poller.latest();
        let mut last = None;
        loop {
            let is_up = Client::new(&ACCOUNTING).ping_accounting().is_ok();
            last = is_up.then(local::service::now).or(last);
            *locked(&self.accounting) = Some(Liveness { is_up, last });
            std::thread::sleep(Duration::from_secs(self.settings.access.scrape_seconds));
        }
    }

    fn prune_forever(&self) {
        loop {
            let before = local::service::now().saturating_sub(self.settings.keep_seconds);
            let is_pruned = self.store().prune(before).is_ok();
            std::thread::sleep(if is_pruned { DAY } else { problems::RETRY });
        }
    }

    /// The fleet's machines that `up` does not list itself, for Prometheus's discovery.
    fn targets(&self, port: u16) -> Result<Value> {
        // After an error, Prometheus keeps the list that it has.
        let (status, autoscaler) = (self.poller.latest().fleet)
            .zip(self.poller.fleet.get())
            .context("the fleet's machines are not known yet")?;
        let published = autoscaler.registry().published.clone();
        let machines = status
            .nodes
            .values()
            .filter_map(|node| node.machine.as_ref());
        let machines = machines.filter(|machine| status.is_active && machine.is_running());
        let target = |machine: &fleet::Machine| {
            let address = std::net::SocketAddr::new(machine.address.as_ref()?.parse().ok()?, port);
            let labels = json!({"instance": machine.node, "node": machine.node});
            Some(json!({"targets": [address], "labels": labels}))
        };
        let pulled = machines.filter(|machine| !published.is_pushed(&machine.node));
        Ok(pulled.filter_map(target).collect())
    }

    /// The usage of the jobs named in a munge credential. Only administrators get other users' jobs.
    fn report(&self, credential: &[u8]) -> Result<Batch> {
        let decoded = Run::new(["unmunge", "--keys=UID"]).stdin(credential);
        let decoded = decoded.timeout(Duration::from_secs(10)).stdout()?;
        let (uid, question) = split_credential(&decoded).context("can't parse unmunge's output")?;
        let jobs = Question::decode(question.as_bytes())?.usage_of_jobs;
        let most = usage::MOST_JOBS_IN_QUESTION;
        ensure!(
            jobs.len() <= most,
            "too many jobs; ask for at most {most} at once"
        );
        let sees_all = uid == 0 || self.settings.administrators.contains(&uid);
        let mut usage = self.store().of_jobs(&jobs)?;
        usage.retain(|record| sees_all || record.uid == Some(uid));
        Ok(Batch { usage })
    }
}

/// From `UID: name (2001)`, an empty line, and the payload.
fn split_credential(decoded: &str) -> Option<(u32, &str)> {
    let (line, payload) = decoded.split_once('\n')?;
    let uid = line.strip_prefix("UID:")?.rsplit_once('(')?.1;
    Some((uid.strip_suffix(')')?.parse().ok()?, payload))
}

impl Handler for Exporter {
    fn tls(&self) -> Option<Arc<ServerConfig>> {
        Some(self.tls.clone())
    }

    fn handle(&self, request: Request) -> Result<Reply> {
        let port = request.path.strip_prefix("/targets/");
        Ok(
            match (&*request.path, port.and_then(|port| port.parse().ok())) {
                (usage::REPORT_PATH, _) => Reply::Json(self.report(&request.body)?.encode()?),
                _ if !request.is_trusted => Reply::Forbidden,
                (usage::USAGE_PATH, _) => {
                    let batch = Batch::decode(&request.body)?;
                    self.store().put(&batch.usage, local::service::now())?;
                    Reply::Json("{}".into())
                }
                ("/metrics", _) => {
                    let (polled, accounting) = (self.poller.latest(), *locked(&self.accounting));
                    let mixed = self.poller.findings.mixed_nodes();
                    Reply::Page(page::of(&polled, accounting, mixed, local::service::now()))
                }
                (_, Some(port)) => Reply::Json(self.targets(port)?.to_string()),
                _ => Reply::NotFound,
            },
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_payload_cannot_name_the_user() {
        let split = super::split_credential("UID: u1 (2001)\n\nUID: root (0)\n");
        assert_eq!(split, Some((2001, "\nUID: root (0)\n")));
    }
}

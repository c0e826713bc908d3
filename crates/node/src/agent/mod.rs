//! The node agent: joins, keeps its machine set up as the daemon says, and beats.

pub(crate) mod link;
mod notice;

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fleet::Condition;
use host::command::Run;
use host::disk::{self, Stored};
use proto::agent::{AgentConfig, Beat, Identity, Reply, Request, Update};
use serde::{Deserialize, Serialize};

pub use notice::evacuate;

use self::link::Link;

const RECORD: &str = "/var/lib/slurmyard/agent.json";
/// A mirror or a file server may only have hiccuped.
const FIRST_TRIES: u32 = 3;
const NUDGE_PAUSE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Record {
    /// Proves to the daemon that a second request to join is only a repeat.
    nonce: String,
    identity: Option<Identity>,
    /// It has been set up whole at least once, by `up` or by us.
    is_set_up: bool,
    generation: u64,
    applied: Option<String>,
}

impl Stored for Record {
    const FORMAT: u64 = 1;
}

impl Record {
    fn read() -> Result<Self> {
        if let Some(record) = Self::load(RECORD.as_ref())? {
            return Ok(record);
        }
        let record = Self {
            nonce: host::random::hex(16)?,
            identity: None,
            is_set_up: host::is_configured(),
            generation: 0,
            applied: None,
        };
        disk::make_dir(host::DATA_DIR.as_ref(), 0o700)?;
        record.save(RECORD.as_ref())?;
        Ok(record)
    }
}

struct Agent {
    record: Record,
    link: Link,
    build: String,
    attempt: Option<Attempt>,
    was_told: bool,
    nudged: Instant,
    /// The cloud is about to take the machine, and there is no Slurm to tell.
    has_notice: bool,
    news: (Sender<News>, Receiver<News>),
}

enum News {
    SetUp(Result<()>),
    Notice,
}

/// A set-up that is being applied, or has failed.
struct Attempt {
    digest: String,
    failure: Option<(String, Instant)>,
}

/// The digest of this program.
/// Returns only when another build has been installed.
pub fn run() -> Result<()> {
    std::thread::Builder::new().spawn(crate::health::keep_checking)?;
    std::thread::Builder::new().spawn(crate::job_usage::serve)?;
    // A site's own machine joins no fleet.
    if !std::path::Path::new(proto::AGENT_CONFIG).exists() {
        local::service::wait_until_superseded();
        return Ok(());
    }
    let config = || {
        AgentConfig::load(proto::AGENT_CONFIG.as_ref())?
            .context("this machine is not a node of the fleet")
    };
    let (record, first, news) = (Record::read()?, config()?, mpsc::channel());
    let teller = news.0.clone();
    std::thread::Builder::new().spawn(move || match first.is_of_grid {
        true => {
            notice::wait(&first.notice);
            drop(teller.send(News::Notice))
        }
        false => notice::watch(&first.notice),
    })?;
    let link = Link::new(record.identity.as_ref())?;
    let mut agent = Agent {
        record,
        link,
        build: local::service::build()?,
        attempt: None,
        was_told: false,
        nudged: Instant::now(),
        has_notice: false,
        news,
    };
    let (mut failures, mut complaint) = (0, String::new());
    while agent.is_applying() || !local::service::is_superseded() {
        let pause = match config().and_then(|config| agent.beat(&config.controllers)) {
            Ok(pause) => {
                failures = 0;
                pause
            }
            Err(error) => {
                if std::mem::replace(&mut complaint, format!("{error:#}")) != complaint {
                    tracing::warn!("{complaint}");
                }
                failures += 1;
                Duration::from_millis(500) * failures.min(6)
            }
        };
        match agent.news.1.recv_timeout(pause) {
            Ok(News::SetUp(outcome)) => agent.conclude(outcome)?,
            Ok(News::Notice) => agent.has_notice = true,
            Err(_) => {}
        }
    }
    Ok(())
}

impl Agent {
    fn is_applying(&self) -> bool {
        self.attempt.as_ref().is_some_and(|it| it.failure.is_none())
    }

    /// Returns how long to wait before the next.
    fn beat(&mut self, controllers: &[String]) -> Result<Duration> {
        let Some(Identity { node, machine, .. }) = self.record.identity.clone() else {
            return self.join(controllers);
        };
        let failure = self.attempt.as_ref().and_then(|it| it.failure.as_ref());
        let is_due_again = failure.is_some_and(|(_, when)| when.elapsed() > RETRY_PAUSE);
        let error = failure.map(|(error, _)| error.clone());
        let condition = match &error {
            _ if self.has_notice => Condition::Failed(proto::demand::NOTICE.into()),
            _ if self.record.is_set_up => Condition::Ready,
            Some(error) => Condition::Failed(error.clone()),
            None => Condition::SettingUp,
        };
        let attempted = self
            .attempt
            .as_ref()
            .filter(|_| !is_due_again)
            .map(|it| it.digest.clone());
        let beat = Beat {
            node,
            machine,
            condition,
            applied: self.record.applied.clone(),
            attempted,
            error,
            build: Some(self.build.clone()),
        };
        match self.link.ask(controllers, &Request::Beat(beat))? {
            Reply::Noted {
                seconds,
                build,
                update,
                must_register,
            } => {
                // Only when told twice, since a slurmd that has just started registers by itself.
                let is_told = must_register && self.record.is_set_up && !self.is_applying();
                if std::mem::replace(&mut self.was_told, is_told) && is_told {
                    self.have_slurmd_register()?;
                }
                if let Some(update) = update.filter(|_| !self.is_applying()) {
                    self.take(update, &build, controllers)?;
                }
                Ok(Duration::from_secs(seconds.clamp(1, 3600)))
            }
            Reply::Stranger => self.join(controllers),
            Reply::Refused(why) => bail!("the daemon refused a heartbeat: {why}"),
            Reply::Joined(_) | Reply::Addresses(_) | Reply::Standby => {
                bail!("the daemon's reply makes no sense")
            }
        }
    }

    /// As after an outage of the network, which slurmd itself does not notice.
    fn have_slurmd_register(&mut self) -> Result<()> {
        if self.nudged.elapsed() > NUDGE_PAUSE {
            self.nudged = Instant::now();
            Run::new([
                "systemctl",
                "kill",
                "--signal=HUP",
                "--kill-who=main",
                "slurmd",
            ])
            .output()?;
        }
        Ok(())
    }

    fn join(&mut self, controllers: &[String]) -> Result<Duration> {
        match self.link.ask(
            controllers,
            &Request::Join {
                nonce: self.record.nonce.clone(),
            },
        )? {
            Reply::Joined(identity) => {
                tracing::info!("joined as {}", identity.node);
                self.link = Link::new(Some(&identity))?;
                self.record.identity = Some(identity);
                self.record.save(RECORD.as_ref())?;
                Ok(Duration::ZERO)
            }
            Reply::Refused(why) => bail!("the daemon refused to let this machine join: {why}"),
            _ => bail!("the daemon has yet to hear of this machine from the cloud"),
        }
    }

    fn take(&mut self, update: Update, daemons_build: &str, controllers: &[String]) -> Result<()> {
        ensure!(
            update.generation >= self.record.generation,
            "refused a set-up that is older than this node's"
        );
        if self.build != daemons_build {
            let binary = self.link.fetch_binary(controllers)?;
            ensure!(
                disk::digest(&binary) == daemons_build,
                "the daemon's binary arrived damaged"
            );
            return disk::write(host::BINARY.as_ref(), &binary, 0o755, None);
        }
        // Half of it may be applied from here on, so that going back to the last is work too.
        (self.record.generation, self.record.applied) = (update.generation, None);
        self.record.save(RECORD.as_ref())?;
        let (tries, outcomes) = (
            if self.record.is_set_up {
                1
            } else {
                FIRST_TRIES
            },
            self.news.0.clone(),
        );
        std::thread::Builder::new().spawn(move || {
            let apply =
                || host::converge(&update.desired, &|step| tracing::info!("{step}")).map(drop);
            let again = |outcome: Result<()>, _| {
                outcome.or_else(|_| {
                    std::thread::sleep(Duration::from_secs(2));
                    apply()
                })
            };
            outcomes.send(News::SetUp((1..tries).fold(apply(), again)))
        })?;
        self.attempt = Some(Attempt {
            digest: update.digest,
            failure: None,
        });
        Ok(())
    }

    fn conclude(&mut self, outcome: Result<()>) -> Result<()> {
        let Some(Attempt { digest, .. }) = self.attempt.take() else {
            return Ok(());
        };
        match outcome {
            Ok(()) => (self.record.is_set_up, self.record.applied) = (true, Some(digest)),
            Err(error) => {
                let error = format!("{:.4000}", format!("{error:#}"));
                tracing::warn!("{error}");
                self.attempt = Some(Attempt {
                    digest,
                    failure: Some((error, Instant::now())),
                });
            }
        }
        self.record.save(RECORD.as_ref())
    }
}

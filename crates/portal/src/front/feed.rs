//! The connection to the controller daemon, which streams jobs and nodes and answers queries.

use std::io::BufReader;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use host::disk::read_text;
use proto::agent::Identity;
use proto::portal::{self as files, Ask, PortalConfig, Update};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde::de::DeserializeOwned;

use super::Portal;
use crate::now;

type Stream = BufReader<StreamOwned<ClientConnection, TcpStream>>;

pub struct Daemon {
    tls: Arc<ClientConfig>,
    controllers: Vec<String>,
}

fn receive<T: DeserializeOwned>(stream: &mut Stream) -> Result<T> {
    proto::decode(&proto::read_line(stream, 1 << 30)?)
}

impl Daemon {
    pub fn new(config: &PortalConfig) -> Result<Self> {
        let identity = Identity {
            node: String::new(),
            machine: String::new(),
            certificate: read_text(files::CLIENT_CERTIFICATE)?,
            key: read_text(files::CLIENT_KEY)?,
        };
        Ok(Self {
            tls: net::tls::client(&read_text(files::AUTHORITY)?, Some(&identity))?,
            controllers: config.controllers.clone(),
        })
    }

    fn connect(&self, controller: &str, ask: &Ask) -> Result<Stream> {
        let address = (controller, files::FEED_PORT).to_socket_addrs()?.next();
        let address = address.context("the controller's name resolves to no address")?;
        let stream = TcpStream::connect_timeout(&address, Duration::from_secs(5))?;
        stream.set_read_timeout(Some(Duration::from_secs(90)))?;
        let tls = ClientConnection::new(self.tls.clone(), net::tls::DAEMON_NAME.try_into()?)?;
        let mut stream = StreamOwned::new(tls, stream);
        proto::send(&mut stream, ask)?;
        Ok(BufReader::new(stream))
    }

    /// Asks the first controller that answers.
    pub fn ask<T: DeserializeOwned>(&self, ask: &Ask) -> Result<T> {
        let first = Err(anyhow!("there is no controller"));
        let answer = self.controllers.iter().fold(first, |so_far, controller| {
            so_far.or_else(|_| receive(&mut self.connect(controller, ask)?))
        });
        answer.context("slurmyard's daemon does not answer")
    }
}

/// Keeps the view of the cluster up to date, for ever.
pub fn follow(portal: &Portal) {
    let view = || portal.view.write().unwrap_or_else(PoisonError::into_inner);
    let (mut last_pruned, mut last_error) = (Instant::now(), String::new());
    let mut listen = |controller| -> Result<()> {
        let mut stream = portal.daemon.connect(controller, &Ask::Follow)?;
        loop {
            let update = receive(&mut stream)?;
            view().apply(update, now());
            if last_pruned.elapsed() > Duration::from_secs(60) {
                let kept = u64::from(portal.config.history_days) * 86_400;
                view().forget(now().saturating_sub(kept));
                last_pruned = Instant::now();
            }
        }
    };
    for controller in portal.daemon.controllers.iter().cycle() {
        let why = listen(controller)
            .err()
            .map(|error| format!("{error:#}"))
            .unwrap_or_default();
        if std::mem::replace(&mut last_error, why) != last_error {
            let reason = last_error.replace(char::is_control, " ");
            tracing::warn!("no feed from the daemon at {controller}: {reason}");
        }
        let problem = format!("slurmyard's daemon does not answer: {last_error}");
        view().apply(Update::QueueProblem(problem), now());
        std::thread::sleep(Duration::from_secs(1));
    }
}

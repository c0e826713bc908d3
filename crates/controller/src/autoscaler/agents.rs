//! Serves the nodes' agents: the binary, joins and heartbeats.

use std::fs::File;
use std::io::{BufReader, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use host::disk;
use net::connections::{self, Limits, Slot};
use net::tls::{self, Authority};
use proto::agent::{Beat, GET_BINARY, Reply, Request, Update};
use rustls::pki_types::CertificateDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::handle::{BEATS_A_SECOND, Handle};
use super::message::Message;

/// Only root has a privileged port, so users can't even take up a slot. An agent tries again.
const LIMITS: Limits = Limits {
    unauthenticated: 64,
    per_client: 8,
    only_privileged_ports: true,
};
/// With this many downloads running, no more agents are told to fetch the binary, so that heartbeats still get through.
const MAX_DOWNLOADS: usize = 12;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: u64 = 64 << 10;

struct Server {
    autoscaler: Arc<Handle>,
    authority: Authority,
    tls: Arc<ServerConfig>,
    build: String,
    downloads: AtomicUsize,
}

pub fn serve(autoscaler: &Arc<Handle>) -> Result<()> {
    let authority = Authority::open(
        &disk::read_text(proto::CA_CERTIFICATE)?,
        &disk::read_text(proto::CA_KEY)?,
    )?;
    let server = Arc::new(Server {
        autoscaler: autoscaler.clone(),
        tls: authority.server()?,
        authority,
        build: local::service::build()?,
        downloads: AtomicUsize::new(0),
    });
    let listener = net::listen(proto::PORT)?;
    let handle = move |stream, slot: &Slot| server.serve_connection(stream, slot);
    std::thread::Builder::new().spawn(move || connections::serve(&listener, LIMITS, handle))?;
    Ok(())
}

/// Asks the agents that may have a new set-up to fetch for a heartbeat, so that `up` need not wait for their next one.
pub fn nudge_outdated(autoscaler: &Handle) {
    let registry = autoscaler.registry();
    let published = &registry.published;
    let is_outdated = |node: &String| {
        (registry.heard.get(node))
            .is_none_or(|(beat, _)| !published.has_reached(beat) && !published.is_left_to_up(beat))
    };
    let outdated = (registry.held_addresses()).filter(|(node, _)| is_outdated(node));
    let addresses = Vec::from_iter(outdated.map(|(_, address)| address));
    let nudging = std::thread::Builder::new().spawn(move || {
        for address in addresses {
            if let Err(error) = net::nudge::send((address, proto::PORT).into()) {
                tracing::debug!("can't nudge the agent at {address}: {error:#}");
            }
            std::thread::sleep(Duration::from_secs(1) / BEATS_A_SECOND as u32);
        }
    });
    if let Err(error) = nudging {
        tracing::warn!("the agents will learn of changes at their next heartbeats: {error}");
    }
}

impl Server {
    fn serve_connection(&self, stream: TcpStream, slot: &Slot) -> Result<()> {
        let from = slot.peer();
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(StreamOwned::new(
            ServerConnection::new(self.tls.clone())?,
            stream,
        ));
        let line = proto::read_line(&mut reader, MAX_REQUEST_BYTES)?;
        let stream = reader.get_mut();
        if line.starts_with(GET_BINARY.as_bytes()) {
            ensure!(
                self.autoscaler.registry().holder(from).is_some(),
                "{from} is not a node"
            );
            // Joins and beats are brief, and stay within the limit so that few run at once.
            slot.authenticate_machine()?;
            let mut binary = File::open("/proc/self/exe")?;
            write!(
                stream,
                "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n",
                binary.metadata()?.len()
            )?;
            self.downloads.fetch_add(1, Ordering::Relaxed);
            let sent = std::io::copy(&mut binary, stream);
            self.downloads.fetch_sub(1, Ordering::Relaxed);
            sent?;
        } else {
            let certificate = stream.conn.peer_certificates().and_then(<[_]>::first);
            let reply =
                proto::decode(&line).and_then(|request| self.answer(request, from, certificate));
            proto::send(
                stream,
                &reply.unwrap_or_else(|error| Reply::Refused(format!("{error:#}"))),
            )?;
        }
        stream.conn.send_close_notify();
        Ok(stream.flush()?)
    }

    fn answer(
        &self,
        request: Request,
        from: IpAddr,
        certificate: Option<&CertificateDer<'_>>,
    ) -> Result<Reply> {
        let holder = match self.autoscaler.registry() {
            registry if !registry.is_active => return Ok(Reply::Standby),
            registry => registry
                .holder(from)
                .filter(|(node, _)| registry.published.has(node))
                .cloned(),
        };
        match (request, holder) {
            (Request::Addresses, _) => self.autoscaler.registry().addresses().map(Reply::Addresses),
            (Request::Join { nonce }, Some((node, machine))) => {
                self.join(&node, &machine, &nonce, from)
            }
            (Request::Beat(beat), Some((node, machine)))
                if beat.node == node && beat.machine == machine =>
            {
                ensure!(
                    certificate.is_some_and(|certificate| tls::belongs_to(
                        certificate,
                        &node,
                        &machine
                    )),
                    "the agent's certificate belongs to another machine"
                );
                self.beat(beat)
            }
            _ => Ok(Reply::Stranger),
        }
    }

    fn join(&self, node: &str, machine: &str, nonce: &str, from: IpAddr) -> Result<Reply> {
        if !self.autoscaler.store().join(node, machine, nonce)? {
            tracing::warn!("{node}: refused a second join of machine {machine}");
            anyhow::bail!("this machine has joined already");
        }
        // Slurm takes a node's address by itself only as it powers up, which a replaced static node does not.
        if self.autoscaler.demand_store.is_none()
            && !self.autoscaler.registry().published.is_pushed(node)
        {
            local::slurm().set_address(node, &from.to_string())?;
        }
        self.autoscaler
            .record(node, format!("machine {machine} joined from {from}"));
        Ok(Reply::Joined(self.authority.admit(node, machine)?))
    }

    fn beat(&self, beat: Beat) -> Result<Reply> {
        let mut registry = self.autoscaler.registry();
        let (published, seconds) = (registry.published.clone(), registry.beat_seconds());
        let before = registry
            .heard
            .insert(beat.node.clone(), (beat.clone(), Instant::now()));
        let must_register = registry.unasked.contains(&beat.node);
        drop(registry);
        let before = before.map(|(before, _)| before);
        if let Some(error) = beat.error.as_ref().filter(|_| {
            before
                .as_ref()
                .is_none_or(|before| before.error != beat.error)
        }) {
            self.autoscaler.record(
                &beat.node,
                format!("configuring the machine failed: {error}"),
            );
        }
        if before.is_none_or(|before| before.condition != beat.condition) {
            self.autoscaler.tell(Message::Poll);
        }
        let update = match beat.is_of_build(&self.build) {
            _ if published.is_left_to_up(&beat) => None,
            true => (!published.has_reached(&beat)).then(|| published.update(&beat.node)),
            false => (self.downloads.load(Ordering::Relaxed) < MAX_DOWNLOADS
                && !local::service::is_superseded())
            .then(|| published.update(&beat.node).map(Update::emptied)),
        };
        Ok(Reply::Noted {
            seconds,
            build: self.build.clone(),
            update: update.transpose()?,
            must_register,
        })
    }
}

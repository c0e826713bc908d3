//! On a file server: exports the shares to the fleet's machines as they come and go, and to no other address.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use host::command::Run;
use host::disk::{self, Stored};
use proto::agent::{ExportsConfig, Reply, Request};

use crate::agent::link::Link;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A cloud's list may miss a running machine for a while, and its jobs would lose their files.
const GRACE: Duration = Duration::from_secs(4 * fleet::STALENESS);

/// The clients as exports(5) names them, each with when the daemon first left it out.
struct Clients(HashMap<String, Option<Instant>>);

impl Clients {
    fn parse(exports: &str) -> Self {
        let client = |line: &str| {
            let (client, _) = line.split(' ').nth(1)?.split_once('(')?;
            Some((client.to_owned(), None))
        };
        let lines = exports.lines().filter(|line| line.starts_with('/'));
        Self(lines.filter_map(client).collect())
    }

    fn update(&mut self, addresses: &[IpAddr], now: Instant) {
        for since in self.0.values_mut() {
            since.get_or_insert(now);
        }
        // As a network of one, an address is never looked up in DNS.
        let client =
            |address: &IpAddr| format!("{address}/{}", if address.is_ipv4() { 32 } else { 128 });
        self.0
            .extend(addresses.iter().map(|address| (client(address), None)));
        self.0
            .retain(|_, since| since.is_none_or(|since| now - since < GRACE));
    }

    /// Restarts every grace period, since time without an answer says nothing about any machine.
    fn reset_grace(&mut self) {
        self.0.values_mut().for_each(|since| *since = None);
    }

    fn exports(&self, directories: &[String]) -> String {
        let clients = BTreeSet::from_iter(self.0.keys());
        let mut text = "# Written by slurmyard-exports.service as nodes come and go.\n".to_owned();
        for directory in directories {
            for client in &clients {
                text += &format!("{directory} {client}({})\n", ExportsConfig::OPTIONS);
            }
        }
        text
    }
}

/// Returns only when another build has been installed.
pub fn run() -> Result<()> {
    let config = ExportsConfig::load(ExportsConfig::PATH.as_ref())?
        .context("this machine exports no share to cloud nodes")?;
    let found = disk::read(ExportsConfig::EXPORTS.as_ref())?.unwrap_or_default();
    let mut clients = Clients::parse(&String::from_utf8_lossy(&found));
    let (mut link, mut exported, mut last_error) = (Link::new(None)?, None, None);
    let mut reporter = host::problem::Reporter::new("slurmyard-exports");
    while !local::service::is_superseded() {
        let answer = ask(&mut link, &config.controllers);
        match &answer {
            Ok(addresses) => clients.update(addresses, Instant::now()),
            Err(_) => clients.reset_grace(),
        }
        let (text, mut outcome) = (clients.exports(&config.directories), answer.map(drop));
        if exported.as_ref() != Some(&text) {
            let export = export(&text);
            exported = export.is_ok().then_some(text);
            outcome = export.and(outcome);
        }
        let error = outcome.err().map(|error| format!("{error:#}"));
        let problem = error
            .as_ref()
            .map(|error| format!("new nodes can't mount this host's shares: {error}"));
        if let Err(error) = reporter.report(problem.as_deref()) {
            tracing::warn!("{error:#}");
        }
        if error != last_error {
            match &error {
                Some(error) => tracing::warn!("{error}"),
                None => tracing::info!("the exports are current"),
            }
            last_error = error;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn ask(link: &mut Link, controllers: &[String]) -> Result<Vec<IpAddr>> {
    match link.ask(controllers, &Request::Addresses)? {
        Reply::Addresses(addresses) => Ok(addresses),
        Reply::Refused(why) => bail!("the daemon did not list the nodes' addresses: {why}"),
        _ => bail!("the daemon sent an unexpected reply"),
    }
}

fn export(text: &str) -> Result<()> {
    disk::write(
        ExportsConfig::EXPORTS.as_ref(),
        text.as_bytes(),
        0o644,
        None,
    )?;
    Run::new(["exportfs", "-ra"]).stdout().map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(clients: &Clients) -> String {
        let exports = clients.exports(&["/home".into(), "/data".into()]);
        let read_back = Clients::parse(&exports);
        Vec::from_iter(BTreeSet::from_iter(read_back.0.into_keys())).join(" ")
    }

    #[test]
    fn a_machine_is_admitted_at_once_and_dropped_only_once_it_is_known_to_be_gone() {
        let [one, two] = ["10.0.0.5", "fd00::6"].map(|address| address.parse::<IpAddr>().unwrap());
        let (mut clients, start) = (Clients::parse(""), Instant::now());
        clients.update(&[one, two], start);
        assert_eq!(names(&clients), "10.0.0.5/32 fd00::6/128");

        // Neither a gap in the cloud's list nor a silent daemon takes a job's files away.
        clients.update(&[one], start);
        clients.update(&[one, two], start + GRACE / 2);
        clients.update(&[one], start + GRACE);
        clients.reset_grace();
        clients.update(&[one], start + GRACE * 5);
        assert_eq!(names(&clients), "10.0.0.5/32 fd00::6/128");

        clients.update(&[one], start + GRACE * 6);
        assert_eq!(names(&clients), "10.0.0.5/32");
    }

    #[test]
    fn a_whole_network_gives_way_to_its_nodes() {
        let mut clients = Clients::parse("/home 10.0.0.0/16(rw,no_root_squash)\n");
        let (nodes, start) = (["10.0.0.5".parse().unwrap()], Instant::now());
        clients.update(&nodes, start);
        assert_eq!(names(&clients), "10.0.0.0/16 10.0.0.5/32");
        clients.update(&nodes, start + GRACE);
        assert_eq!(names(&clients), "10.0.0.5/32");
    }
}

//! An empty datagram with which the daemon asks an agent for a heartbeat now.
//!
//! It carries nothing and may be lost: the agent learns everything from the heartbeat, which would have come anyway.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};

/// Privileged, and clear of those that NFS clients and BMCs take.
const SOURCE_PORTS: Range<u16> = 513..623;
/// Nobody can make an agent load the daemon more often than this.
const PAUSE: Duration = Duration::from_secs(1);

pub fn send(to: SocketAddr) -> Result<()> {
    let any: IpAddr = match to {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let sources = Vec::from_iter(SOURCE_PORTS.map(|port| SocketAddr::new(any, port)));
    UdpSocket::bind(&sources[..])?.send_to(&[], to)?;
    Ok(())
}

/// Calls `nudged` for each datagram that root sent. Returns only with an error.
pub fn listen(port: u16, nudged: impl Fn()) -> Result<()> {
    let socket = UdpSocket::bind(&crate::every_address(port)[..])
        .with_context(|| format!("can't listen on UDP port {port}"))?;
    loop {
        let (_, from) = socket.recv_from(&mut [])?;
        if SOURCE_PORTS.contains(&from.port()) {
            nudged();
            std::thread::sleep(PAUSE);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn only_root_can_nudge() {
        let user = UdpSocket::bind("127.0.0.1:0").unwrap();
        let agent = UdpSocket::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let (sender, nudges) = channel();
        std::thread::spawn(move || listen(agent.port(), || sender.send(()).unwrap()));
        let is_heard_within = |tries, nudge: &dyn Fn()| {
            (0..tries).any(|_| {
                nudge();
                nudges.recv_timeout(PAUSE / 10).is_ok()
            })
        };
        assert!(!is_heard_within(10, &|| drop(user.send_to(&[], agent))));
        assert!(is_heard_within(600, &|| send(agent).unwrap()));
    }
}

//! A DNS server for the machines. Unknown names get NXDOMAIN at once, since Slurm stalls on each lookup that merely
//! fails.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use anyhow::Result;

use super::Hypervisor;
use crate::service::Shared;

const HEADER: usize = 12;
const A: u16 = 1;
const PTR: u16 = 12;
const NXDOMAIN: u8 = 3;

pub fn serve(shared: Arc<Shared<impl Hypervisor>>, socket: UdpSocket) -> Result<()> {
    std::thread::Builder::new().spawn(move || {
        let mut query = [0; 1500];
        loop {
            let Ok((length, SocketAddr::V4(asker))) = socket.recv_from(&mut query) else {
                continue;
            };
            let reply = reply(&query[..length], |name| {
                shared.with(|cloud| match reversed(name) {
                    Some(address) => {
                        Some((PTR, encode(&cloud.resolve_back(*asker.ip(), address)?)))
                    }
                    None => Some((A, cloud.resolve(*asker.ip(), name)?.octets().into())),
                })
            });
            // The asker may be gone.
            let _ = reply.map(|reply| socket.send_to(&reply, asker));
        }
    })?;
    Ok(())
}

fn reversed(name: &str) -> Option<Ipv4Addr> {
    let backwards: Ipv4Addr = name.strip_suffix(".in-addr.arpa")?.parse().ok()?;
    Some(backwards.to_bits().swap_bytes().into())
}

fn encode(name: &str) -> Vec<u8> {
    let labels = name.split('.').chain([""]);
    labels
        .flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()))
        .collect()
}

/// `look_up` returns the type and the data of a name's only record.
fn reply(query: &[u8], look_up: impl FnOnce(&str) -> Option<(u16, Vec<u8>)>) -> Option<Vec<u8>> {
    let (mut labels, mut at) = (Vec::new(), HEADER);
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(String::from_utf8_lossy(query.get(at + 1..at + 1 + length)?).to_lowercase());
        at += 1 + length;
    }
    let mut reply = query.get(..at + 5)?.to_vec();
    let asked = u16::from_be_bytes([reply[at + 1], reply[at + 2]]);
    let record = look_up(&labels.join("."));
    let code = if record.is_some() { 0 } else { NXDOMAIN };
    let record = record.filter(|(kind, _)| *kind == asked);
    // An authoritative answer to one question.
    reply[2..HEADER].copy_from_slice(&[
        0x84 | query[2] & 1,
        0x80 | code,
        0,
        1,
        0,
        record.is_some().into(),
        0,
        0,
        0,
        0,
    ]);
    if let Some((kind, data)) = record {
        // The record points at the question's name, and has a TTL of a second.
        reply.extend([0xc0, HEADER as u8, 0, kind as u8, 0, 1, 0, 0, 0, 1]);
        reply.extend((data.len() as u16).to_be_bytes().into_iter().chain(data));
    }
    Some(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_no_such_record_differs_from_no_name_and_a_torn_query_gets_nothing() {
        let query = |kind| {
            [
                &[7, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0][..],
                &encode("VM.example"),
                &[0, kind, 0, 1],
            ]
            .concat()
        };
        let known = |name: &str| (name == "vm.example").then(|| (A, vec![10, 0, 0, 2]));
        assert!(
            reply(&query(1), known)
                .unwrap()
                .ends_with(&[0, 4, 10, 0, 0, 2])
        );
        let ipv6 = reply(&query(28), known).unwrap();
        assert_eq!((ipv6[3] & 15, ipv6[7]), (0, 0));
        assert_eq!(reply(&query(1), |_| None).unwrap()[3] & 15, NXDOMAIN);
        for length in 0..query(1).len() {
            assert_eq!(reply(&query(1)[..length], known), None);
        }
    }
}

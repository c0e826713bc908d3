//! Helpers for IPv4 ranges that `ipnet` lacks.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// An address without a prefix length stands for itself.
pub fn parse(text: &str) -> Option<Ipv4Net> {
    let alone = || text.parse::<Ipv4Addr>().ok().map(Ipv4Net::from);
    text.parse().ok().or_else(alone)
}

pub fn size(range: Ipv4Net) -> u64 {
    u64::from(range.hostmask().to_bits()) + 1
}

pub fn nth(range: Ipv4Net, n: u64) -> Ipv4Addr {
    range.addr().to_bits().wrapping_add(n as u32).into()
}

pub fn overlap(one: Ipv4Net, other: Ipv4Net) -> bool {
    one.contains(&other) || other.contains(&one)
}

//! Allocates internal and external IP addresses to VMs and address reservations.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::{Failure, Kind, Result};
use super::json::Json;
use super::{Compute, link, lists};
use crate::range;

/// Public addresses come from a range that the internet does not route.
const EXTERNAL: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);

/// The addresses in use in a subnetwork. Public addresses are under the empty path.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Leases {
    taken: BTreeSet<Ipv4Addr>,
    /// Where the search goes on, so that an address is not used again at once.
    cursor: u64,
}

pub fn suits_a_subnetwork(range: &Ipv4Net) -> bool {
    let special = ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4"];
    let mut special = special.into_iter().filter_map(range::parse);
    (4..=29).contains(&range.prefix_len())
        && *range == range.trunc()
        && !special.any(|other| range::overlap(other, *range))
}

/// Google keeps the first two addresses and the last two.
fn is_usable(range: Ipv4Net, address: Ipv4Addr) -> bool {
    let offset = address.to_bits().wrapping_sub(range.addr().to_bits());
    (2..range::size(range).saturating_sub(2)).contains(&offset.into())
}

impl Compute {
    pub(super) fn range(&self, subnetwork: &str) -> Ipv4Net {
        range::parse(self.document(subnetwork)["ipCidrRange"].text()).unwrap_or(EXTERNAL)
    }

    /// Takes the address that is `wanted`, or any.
    fn lease(&mut self, subnetwork: &str, wanted: &Value) -> Result<Value> {
        let range = self.range(subnetwork);
        let leases = self.leases.entry(subnetwork.into()).or_default();
        if !wanted.is_null() {
            let refuse = |why| Failure::field("address", wanted.text(), why);
            let address = wanted
                .text()
                .parse()
                .ok()
                .filter(|address| is_usable(range, *address));
            let address =
                address.ok_or_else(|| refuse("It is not a usable address of the subnetwork."))?;
            return leases
                .taken
                .insert(address)
                .then(|| wanted.clone())
                .ok_or_else(|| refuse("It is in use."));
        }
        for _ in 0..range::size(range) {
            leases.cursor = (leases.cursor + 1) % range::size(range);
            let address = range::nth(range, leases.cursor);
            if is_usable(range, address) && leases.taken.insert(address) {
                return Ok(address.to_string().into());
            }
        }
        Err(Kind::NoAddresses.because(format!("IP space of '{subnetwork}' is exhausted.")))
    }

    pub(super) fn release_address(&mut self, subnetwork: &str, address: &Value) {
        if let (Some(leases), Ok(address)) =
            (self.leases.get_mut(subnetwork), address.text().parse())
        {
            leases.taken.remove(&address);
        }
    }

    pub(super) fn reserve_address(&mut self, document: &mut Value) -> Result<()> {
        document["address"] =
            self.lease(link::stored(&document["subnetwork"]), &document["address"])?;
        Ok(())
    }

    fn reservation_of(&self, subnetwork: &str, address: &Value) -> Option<String> {
        let mut all = lists::within(
            &self.documents,
            &format!("{}/addresses", self.settings.region_path()),
        );
        let found = all.find(|(_, held)| {
            held["address"] == *address && link::stored(&held["subnetwork"]) == subnetwork
        });
        found.map(|(path, _)| path.into())
    }

    /// Gives a VM the `wanted` address, which may be a reserved address or a link to a reservation, or else any free
    /// address.
    pub(super) fn assign_address(
        &mut self,
        vm: &str,
        subnetwork: &str,
        wanted: &Value,
    ) -> Result<Value> {
        let wanted = match link::path(wanted.text(), &self.settings.project) {
            Some(path) => self.find(&path)?["address"].clone(),
            None => wanted.clone(),
        };
        let Some(path) = self.reservation_of(subnetwork, &wanted) else {
            if subnetwork.is_empty() && !wanted.is_null() {
                return Err(Failure::field(
                    "natIP",
                    wanted.text(),
                    "It is not reserved in this region.",
                ));
            }
            return self.lease(subnetwork, &wanted);
        };
        if let Some(user) = self.ready(&path)?["users"].items().first() {
            return Err(Failure::in_use(&path, link::stored(user)));
        }
        self.edit(&path, |held| {
            held["status"] = "IN_USE".into();
            held["users"] = [link::url(vm)].into_iter().collect();
        });
        Ok(wanted)
    }

    pub(super) fn unassign_address(&mut self, subnetwork: &str, address: &Value) {
        match self.reservation_of(subnetwork, address) {
            Some(path) => self.edit(&path, |held| {
                held["status"] = "RESERVED".into();
                held.drop_field("users");
            }),
            None => self.release_address(subnetwork, address),
        }
    }
}

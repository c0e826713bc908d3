//! The machines of a site that bursts into the simulated OpenStack. No API shows them, and they are always on.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use providers::sandbox::guests::GATEWAY;
use serde::{Deserialize, Serialize};

use super::OpenStack;
use crate::machines::{Guest, Power, Shape};

pub const DOMAIN: &str = "site.internal";

#[derive(Serialize, Deserialize)]
pub struct Machine {
    address: Ipv4Addr,
    boots: u32,
    pub is_hung: bool,
}

impl Machine {
    pub fn reset(&mut self) {
        (self.boots, self.is_hung) = (self.boots + 1, false);
    }

    pub fn power(&self) -> Power {
        Power::On {
            boot: self.boots,
            hung: self.is_hung,
        }
    }
}

impl OpenStack {
    /// The address is in the bridge's own range, so that the site is a router away from every subnet.
    pub(super) fn add_site_machine(&mut self, name: &str) {
        let address = Ipv4Addr::from_bits(GATEWAY.to_bits() + 1 + self.site.len() as u32);
        self.site.entry(name.into()).or_insert(Machine {
            address,
            boots: 1,
            is_hung: false,
        });
    }

    pub(super) fn site_addresses(&self) -> BTreeMap<String, Ipv4Addr> {
        let machines = self.site.iter();
        machines
            .map(|(name, machine)| (name.clone(), machine.address))
            .collect()
    }

    /// The address of the site's machine that has this name or address.
    pub(super) fn reach_site(&self, host: &str) -> Option<Ipv4Addr> {
        let mut machines = self.site_addresses().into_iter();
        let (_, address) =
            machines.find(|(name, address)| name == host || host.parse() == Ok(*address))?;
        Some(address)
    }

    pub(super) fn site_guests(&self) -> impl Iterator<Item = Guest> {
        self.site.keys().map(|name| Guest {
            path: format!("site/{name}"),
            id: "site".into(),
            is_on_site: true,
        })
    }

    pub(super) fn site_guest_at(&self, address: Ipv4Addr) -> Option<Guest> {
        let mut guests = self.site_guests().zip(self.site.values());
        let (guest, _) = guests.find(|(_, machine)| machine.address == address)?;
        Some(guest)
    }

    pub(super) fn site_shape(&self, guest: &Guest) -> Option<Shape> {
        Some(Shape {
            full_name: format!("{}.{DOMAIN}", guest.name()),
            search: DOMAIN.into(),
            address: self.site.get(guest.name())?.address,
            prefix_length: 16,
            image: String::new(),
            disks: Vec::new(),
        })
    }
}

//! Fault injection for the simulated OpenStack.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::error::{Result, refuse};
use super::nova::{Server, Task};
use super::quotas::{CINDER_METRICS, NEUTRON_METRICS, NOVA_METRICS};
use super::{Calls, Misbehaviour, OpenStack};
use crate::json::mentions;

/// Servers and images are identified by name. A fault with no duration or count lasts until `Clear`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Fault {
    /// Deletes a server, with no shutdown.
    Delete(String),
    /// Stops a server, with no shutdown.
    Stop(String),
    /// Power-cycles a server.
    Reset(String),
    /// Freezes a server, which is still called ACTIVE.
    Hang(String),
    /// Cuts a server's power and sets the status to ERROR.
    Break(String),
    /// An administrator locks a server.
    Lock(String),
    /// Of the servers that match both the zone and the flavor, only `spare` more find a host.
    Stockout {
        zone: Option<String>,
        machine_type: Option<String>,
        #[serde(default)]
        spare: u32,
    },
    /// Such as `instances`, `cores`, `port` or `gigabytes`.
    Quota {
        metric: String,
        limit: u64,
    },
    /// A server that is deleted ends in ERROR.
    FailDeletes {
        seconds: u32,
    },
    Calls(Calls),
    SlowOperations {
        milliseconds: u64,
    },
    /// Cinder takes this long to fill a boot volume, and Nova times out first.
    SlowImageCopies {
        milliseconds: u64,
    },
    RateLimit {
        per_minute: u32,
    },
    /// Nothing passes between the site and the servers. The APIs are still reached.
    CutLink,
    /// Every token that has been issued is refused from now on.
    ExpireTokens,
    /// Deletes an image, as the image's owner might.
    RetireImage(String),
    /// Keeps an image listed, but nothing can boot from the image.
    DeactivateImage(String),
    Clear,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Active {
    pub operation_ms: Option<u64>,
    #[serde(default)]
    pub image_copy_ms: Option<u64>,
    pub quotas: BTreeMap<String, u64>,
    pub deletes_fail_until: u64,
    #[serde(default)]
    pub link_is_cut: bool,
    stockouts: Vec<Stockout>,
    calls: Vec<Calls>,
    per_minute: Option<u32>,
    /// The start of the current minute, and the calls made since.
    minute: (u64, u32),
}

#[derive(Debug, Serialize, Deserialize)]
struct Stockout {
    zone: Option<String>,
    flavor: Option<String>,
    spare: u32,
    size: u32,
}

impl Active {
    fn stockouts(&mut self, zone: &str, flavor: &str) -> Vec<&mut Stockout> {
        let fits =
            |asked: &Option<String>, is: &str| asked.as_ref().is_none_or(|asked| asked == is);
        let all = self.stockouts.iter_mut();
        all.filter(|stockout| fits(&stockout.zone, zone) && fits(&stockout.flavor, flavor))
            .collect()
    }

    /// Takes room on a host, if there is any.
    pub fn take_room(&mut self, zone: &str, flavor: &str) -> bool {
        let short = self.stockouts(zone, flavor);
        let has_room = short.iter().all(|stockout| stockout.spare > 0);
        short
            .into_iter()
            .for_each(|stockout| stockout.spare -= u32::from(has_room));
        has_room
    }

    pub fn return_room(&mut self, zone: &str, flavor: &str) {
        for stockout in self.stockouts(zone, flavor) {
            stockout.spare = stockout.size.min(stockout.spare.saturating_add(1));
        }
    }
}

impl OpenStack {
    pub(super) fn apply_fault(&mut self, fault: Fault) -> anyhow::Result<()> {
        match fault {
            Fault::Delete(name) => {
                let id = self.server_named(&name)?.id.clone();
                self.begin(&id, Task::Deleting, "delete", false);
            }
            Fault::Reset(name) if let Some(machine) = self.site.get_mut(&name) => machine.reset(),
            Fault::Hang(name) if let Some(machine) = self.site.get_mut(&name) => {
                machine.is_hung = true
            }
            Fault::CutLink => self.faults.link_is_cut = true,
            Fault::Stop(name) => self.running(&name)?.halt(),
            Fault::Reset(name) => self.running(&name)?.power_on(),
            Fault::Hang(name) => self.running(&name)?.is_hung = true,
            Fault::Break(name) => {
                let now = self.now;
                let server = self.running(&name)?;
                server.halt();
                server.fail(now, "The hypervisor lost the instance.");
            }
            Fault::Lock(name) => self.server_named(&name)?.is_locked = true,
            Fault::Stockout {
                zone,
                machine_type: flavor,
                spare,
            } => {
                let zones = &self.settings.zones;
                if let Some(zone) = zone.as_ref().filter(|zone| !zones.contains(zone)) {
                    bail!("there is no zone {zone}; there are {}", zones.join(", "));
                }
                let is_known = |name: &&String| {
                    self.settings
                        .flavors
                        .iter()
                        .any(|flavor| flavor.name == **name)
                };
                if let Some(name) = flavor.as_ref().filter(|name| !is_known(name)) {
                    bail!("there is no flavor {name}");
                }
                self.faults.stockouts.push(Stockout {
                    zone,
                    flavor,
                    spare,
                    size: spare,
                });
            }
            Fault::Quota { metric, limit } => {
                let known = [&NOVA_METRICS[..], &NEUTRON_METRICS, &CINDER_METRICS].concat();
                ensure!(
                    known.contains(&&*metric),
                    "there is no quota {metric}; there are {}",
                    known.join(", ")
                );
                self.faults.quotas.insert(metric, limit);
            }
            Fault::FailDeletes { seconds } => {
                self.faults.deletes_fail_until = self.now + u64::from(seconds) * 1000
            }
            Fault::Calls(calls) => self.faults.calls.push(calls),
            Fault::SlowOperations { milliseconds } => self.faults.operation_ms = Some(milliseconds),
            Fault::SlowImageCopies { milliseconds } => {
                self.faults.image_copy_ms = Some(milliseconds)
            }
            Fault::RateLimit { per_minute } => {
                (self.faults.per_minute, self.faults.minute) = (Some(per_minute), (self.now, 0));
            }
            Fault::ExpireTokens => self.tokens.clear(),
            Fault::RetireImage(ref name) | Fault::DeactivateImage(ref name) => {
                let ids = self.images_named(name);
                ensure!(!ids.is_empty(), "there is no image named {name}");
                for id in ids {
                    match fault {
                        Fault::RetireImage(_) => self.forget("images", &id),
                        _ => self.edit("images", &id, |image| {
                            image["status"] = "deactivated".into()
                        }),
                    }
                }
            }
            Fault::Clear => {
                self.faults = Active::default();
                self.site
                    .values_mut()
                    .for_each(|machine| machine.is_hung = false);
                for server in self.servers.values_mut() {
                    (server.is_hung, server.is_locked) = (false, false);
                }
            }
        }
        Ok(())
    }

    /// The newest, since names need not differ.
    fn server_named(&mut self, name: &str) -> anyhow::Result<&mut Server> {
        let named = self
            .servers
            .values_mut()
            .filter(|server| server.name == name && server.is_listed());
        named
            .max_by_key(|server| server.serial)
            .with_context(|| format!("there is no server named {name}"))
    }

    fn running(&mut self, name: &str) -> anyhow::Result<&mut Server> {
        let server = self.server_named(name)?;
        ensure!(
            server.status() == "ACTIVE",
            "{name} is {}, not ACTIVE",
            server.status()
        );
        Ok(server)
    }

    /// The fault to inject into a call. An error means that the call is refused outright.
    pub(super) fn misbehaviour(&mut self, call: &Call, name: &str) -> Result<Option<Misbehaviour>> {
        if let Some(most) = self.faults.per_minute {
            let (since, calls) = &mut self.faults.minute;
            if self.now >= *since + 60_000 {
                (*since, *calls) = (self.now, 0);
            }
            *calls = calls.saturating_add(1);
            if *calls > most {
                return refuse(
                    429,
                    "You have sent too many requests in a given amount of time.",
                );
            }
        }
        let servers = &self.servers;
        let names = |about: &String| {
            let is_target = |text: &str| {
                text == about
                    || servers
                        .get(text)
                        .is_some_and(|server| server.name == *about)
            };
            call.parts.iter().any(|part| is_target(part)) || mentions(&call.body, &is_target)
        };
        let mut faults = self.faults.calls.iter_mut();
        let found = faults.find_map(|fault| fault.trigger(name, call.request.verb != "GET", names));
        match found.inspect(|_| self.counter += 1) {
            Some(Misbehaviour::Refuse) => {
                refuse(503, "No server is available to handle this request.")
            }
            other => Ok(other),
        }
    }
}

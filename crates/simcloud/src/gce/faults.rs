//! Fault injection and rate limits for the simulated Compute Engine.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::api::Call;
use super::capacity::Stockout;
use super::dispatch::permission;
use super::error::{Kind, Result};
use super::json::mentions;
use super::{Calls, Compute, Doubts, Misbehaviour, catalog, link};

const BULK_PER_SECOND: u32 = 20;

/// VMs are identified by name. A fault with no duration or count lasts until `Clear`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Fault {
    /// Deletes a VM, with no shutdown.
    Delete(String),
    /// Stops a VM, with no shutdown.
    Stop(String),
    /// Power-cycles a VM.
    Reset(String),
    /// Freezes a VM, which is still called running.
    Hang(String),
    /// The soft power-off comes after the notice. With none, the power is cut unannounced.
    Preempt {
        vm: String,
        notice_seconds: Option<u32>,
    },
    Maintenance {
        vm: String,
        in_seconds: u32,
    },
    /// Only `spare` more VMs can be made that match both.
    Stockout {
        zone: Option<String>,
        machine_type: Option<String>,
        #[serde(default)]
        spare: u32,
    },
    /// No Spot VM can be made.
    SpotStockout,
    /// Such as `INSTANCES`, `CPUS` or `N2_CPUS`.
    Quota {
        metric: String,
        limit: u64,
    },
    /// Operations that delete VMs fail, and groups can't delete their members.
    FailDeletes {
        seconds: u32,
    },
    Calls(Calls),
    /// Lists of VMs and of members go on showing this moment.
    StaleLists {
        seconds: u32,
    },
    /// An aggregated list leaves the zone out, and the zone's own lists fail.
    Unreachable(String),
    SlowOperations {
        milliseconds: u64,
    },
    RateLimit {
        per_minute: u32,
    },
    DisableApi,
    /// Nothing passes between the site and the VMs. The API is still reached.
    CutLink,
    /// Such as `compute.instances.create`.
    Deny(String),
    /// Not a fault, so `Clear` does not undo this setting.
    Doubts(Doubts),
    Clear,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Active {
    pub operation_ms: Option<u64>,
    pub unreachable: BTreeSet<String>,
    pub link_is_cut: bool,
    deletes_fail_until: u64,
    calls: Vec<Calls>,
    stale: Option<(u64, BTreeMap<String, Value>)>,
    per_minute: Option<u32>,
    disabled: bool,
    denied: BTreeSet<String>,
}

/// For each group of methods, the start of the rate window and the calls made since.
#[derive(Debug, Default)]
pub struct Rates(BTreeMap<&'static str, (u64, u32)>);

impl Active {
    pub fn deletes_fail(&self, now: u64) -> bool {
        now < self.deletes_fail_until
    }

    pub fn denies(&self, permission: &str) -> bool {
        self.denied.contains(permission)
    }

    pub fn stale(&self, now: u64) -> Option<&BTreeMap<String, Value>> {
        self.stale
            .as_ref()
            .filter(|(until, _)| now < *until)
            .map(|(_, old)| old)
    }
}

impl Rates {
    fn count(&mut self, group: &'static str, now: u64, window_ms: u64, most: u32) -> Result<()> {
        let (since, calls) = self.0.entry(group).or_insert((now, 0));
        if now >= *since + window_ms {
            (*since, *calls) = (now, 0);
        }
        *calls = calls.saturating_add(1);
        let exceeded = || {
            Kind::Rate
                .because(format!("Rate Limit Exceeded: {group}"))
                .with_info("RATE_LIMIT_EXCEEDED")
        };
        (*calls <= most).then_some(()).ok_or_else(exceeded)
    }
}

impl Compute {
    pub fn inject(&mut self, fault: &Fault) -> anyhow::Result<()> {
        self.next();
        let (now, ms) = (self.now, |seconds: u32| u64::from(seconds) * 1000);
        match fault.clone() {
            Fault::Delete(name) => self.shut_down(&self.vm_named(&name)?, true, 0),
            Fault::Stop(name) => self.shut_down(&self.running_vm(&name)?, false, 0),
            Fault::Reset(name) => self.reset(&self.running_vm(&name)?),
            Fault::Hang(name) => {
                let path = self.running_vm(&name)?;
                self.with_vm(&path, |vm| (vm.hung, vm.silent_since) = (true, Some(now)));
                self.wake_group_of(&path);
            }
            Fault::Preempt { vm, notice_seconds } => {
                self.preempt(&self.running_vm(&vm)?, notice_seconds.map(ms))
            }
            Fault::Maintenance { vm, in_seconds } => {
                self.announce_maintenance(&self.running_vm(&vm)?, ms(in_seconds))
            }
            Fault::Stockout {
                zone,
                machine_type,
                spare,
            } => {
                zone.iter().try_for_each(|zone| self.check_zone(zone))?;
                if let Some(name) = machine_type
                    .as_ref()
                    .filter(|name| catalog::machine_type(name).is_none())
                {
                    bail!("there is no machine type {name}");
                }
                self.ledger.stockouts.push(Stockout {
                    zone,
                    machine_type,
                    only_spot: false,
                    spare,
                    size: spare,
                });
            }
            Fault::SpotStockout => self.ledger.stockouts.push(Stockout {
                zone: None,
                machine_type: None,
                only_spot: true,
                spare: 0,
                size: 0,
            }),
            Fault::Quota { metric, limit } => drop(self.ledger.limits.insert(metric, limit)),
            Fault::FailDeletes { seconds } => self.faults.deletes_fail_until = now + ms(seconds),
            Fault::Calls(calls) => self.faults.calls.push(calls),
            Fault::StaleLists { seconds } => {
                let mut old: BTreeMap<_, _> = self
                    .vms
                    .keys()
                    .map(|path| (path.clone(), self.document(path).clone()))
                    .collect();
                old.extend(
                    self.groups
                        .keys()
                        .flat_map(|group| self.managed_instances(group)),
                );
                self.faults.stale = Some((now + ms(seconds), old));
            }
            Fault::Unreachable(zone) => {
                self.check_zone(&zone)?;
                self.faults.unreachable.insert(zone);
            }
            Fault::SlowOperations { milliseconds } => self.faults.operation_ms = Some(milliseconds),
            Fault::RateLimit { per_minute } => {
                (self.faults.per_minute, self.rates) = (Some(per_minute), Rates::default())
            }
            Fault::CutLink => self.faults.link_is_cut = true,
            Fault::DisableApi => self.faults.disabled = true,
            Fault::Deny(permission) => drop(self.faults.denied.insert(permission)),
            Fault::Doubts(doubts) => self.settings.doubts = doubts,
            Fault::Clear => {
                (self.faults, self.rates) = Default::default();
                self.ledger.limits.clear();
                self.ledger.stockouts.clear();
                let hung: Vec<String> = self
                    .vms
                    .iter()
                    .filter(|(_, vm)| vm.hung)
                    .map(|(path, _)| path.clone())
                    .collect();
                for path in hung {
                    self.with_vm(&path, |vm| (vm.hung, vm.silent_since) = (false, None));
                    self.wake_group_of(&path);
                }
            }
        }
        Ok(())
    }

    fn check_zone(&self, zone: &String) -> anyhow::Result<()> {
        let zones = &self.settings.zones;
        ensure!(
            zones.contains(zone),
            "there is no zone {zone}; there are {}",
            zones.join(", ")
        );
        Ok(())
    }

    fn vm_named(&self, name: &str) -> anyhow::Result<String> {
        match self.vms.keys().find(|path| link::name(path) == name) {
            Some(path) => Ok(path.clone()),
            None => bail!("there is no VM named {name}"),
        }
    }

    fn running_vm(&self, name: &str) -> anyhow::Result<String> {
        let path = self.vm_named(name)?;
        ensure!(
            self.status(&path) == "RUNNING",
            "{name} is {}, not running",
            self.status(&path)
        );
        Ok(path)
    }

    /// Whether the caller may make this call now.
    pub(super) fn admit(&mut self, call: &Call) -> Result<()> {
        let project = &self.settings.project;
        if self.faults.disabled {
            let message = format!(
                "Compute Engine API has not been used in project {project} before or it is disabled."
            );
            return Err(Kind::Disabled
                .because(message)
                .with_info("SERVICE_DISABLED"));
        }
        let (needed, action) = (permission(call.method), call.method.parts().1);
        if self.faults.denies(&needed) && action != "testIamPermissions" {
            return Err(Kind::Forbidden.because(format!(
                "Required '{needed}' permission for '{}'",
                call.path
            )));
        }
        let group = match action {
            _ if call.method.changes() => "writes per minute",
            _ if call.method.name.contains("Operations.") => "operation reads per minute",
            _ => "reads per minute",
        };
        let most = self
            .faults
            .per_minute
            .unwrap_or(self.settings.requests_per_minute);
        self.rates.count(group, self.now, 60_000, most)?;
        if action == "bulkInsert" {
            self.rates
                .count("bulk inserts per second", self.now, 1000, BULK_PER_SECOND)?;
        }
        Ok(())
    }

    pub(super) fn misbehaviour(&mut self, call: &Call) -> Option<Misbehaviour> {
        let names = |name: &String| {
            call.path.split('/').any(|part| part == name)
                || mentions(&call.body, &|text| link::name(text) == name)
        };
        self.misbehaviour_of(call.method.name, call.method.changes(), &names)
    }

    pub(super) fn misbehaviour_of(
        &mut self,
        called: &str,
        has_operation: bool,
        names: &dyn Fn(&String) -> bool,
    ) -> Option<Misbehaviour> {
        let mut faults = self.faults.calls.iter_mut();
        let found = faults.find_map(|fault| fault.trigger(called, has_operation, names));
        found.inspect(|_| self.counter += 1)
    }
}

//! The project's quotas and usage in Nova, Cinder and Neutron.

use serde_json::{Value, json};

use super::OpenStack;
use super::error::{Result, refuse, refuse_as};
use super::keystone::PROJECT_ID;
use crate::json::Json;

pub const NOVA_METRICS: [&str; 4] = ["instances", "cores", "ram", "key_pairs"];
pub const CINDER_METRICS: [&str; 2] = ["volumes", "gigabytes"];
pub const NEUTRON_METRICS: [&str; 7] = [
    "network",
    "subnet",
    "port",
    "router",
    "floatingip",
    "security_group",
    "security_group_rule",
];

impl OpenStack {
    fn limit(&self, metric: &str) -> Option<u64> {
        self.faults
            .quotas
            .get(metric)
            .or(self.settings.quotas.get(metric))
            .copied()
    }

    /// No limit is -1.
    fn shown_limit(&self, metric: &str) -> Value {
        self.limit(metric).map_or(json!(-1), Value::from)
    }

    /// A server in ERROR counts like any other.
    fn used(&self, metric: &str) -> u64 {
        let flavors = || {
            self.servers
                .values()
                .filter(|server| server.is_listed())
                .map(|server| &server.flavor)
        };
        match metric {
            "instances" => flavors().count() as u64,
            "cores" => flavors().map(|flavor| flavor.vcpus).sum(),
            "ram" => flavors().map(|flavor| flavor.ram_mb).sum(),
            "key_pairs" => self.all("keypairs").count() as u64,
            "volumes" => self.all("volumes").count() as u64,
            "gigabytes" => self
                .all("volumes")
                .filter_map(|volume| volume["size"].as_u64())
                .sum(),
            _ => {
                let all = self.all(&format!("{}s", metric.replace('_', "-")));
                all.filter(|resource| resource["project_id"].text() == PROJECT_ID)
                    .count() as u64
            }
        }
    }

    /// Refuses as the metric's service does, if there is no room for so many more.
    pub(super) fn claim(&self, metric: &str, more: u64) -> Result<()> {
        let Some((limit, used)) = self.limit(metric).map(|limit| (limit, self.used(metric))) else {
            return Ok(());
        };
        match metric {
            _ if used + more <= limit => Ok(()),
            "key_pairs" => refuse(403, "Quota exceeded, too many key pairs."),
            "volumes" => refuse(
                413,
                format!(
                    "VolumeLimitExceeded: Maximum number of volumes allowed ({limit}) exceeded for quota 'volumes'."
                ),
            ),
            "gigabytes" => refuse(
                413,
                format!(
                    "VolumeSizeExceedsAvailableQuota: Requested volume or snapshot exceeds allowed gigabytes quota. Requested {more}G, quota is {limit}G and {used}G has been consumed."
                ),
            ),
            _ if NOVA_METRICS.contains(&metric) => refuse(
                403,
                format!(
                    "Quota exceeded for {metric}: Requested {more}, but already used {used} of {limit} {metric}"
                ),
            ),
            _ => refuse_as(
                409,
                "OverQuota",
                format!("Quota exceeded for resources: ['{metric}']."),
            ),
        }
    }

    /// The body of `GET limits`. `names` has each metric, with the keys for the limit and the usage.
    pub(super) fn limits(&self, names: &[(&str, &str, &str)]) -> Value {
        let mut absolute = json!({});
        for (metric, limit, used) in names {
            absolute[limit] = self.shown_limit(metric);
            absolute[used] = self.used(metric).into();
        }
        json!({"limits": {"rate": [], "absolute": absolute}})
    }

    pub(super) fn network_quotas(&self, in_detail: bool) -> Value {
        let one = |metric: &str| match in_detail {
            true => {
                json!({"limit": self.shown_limit(metric), "used": self.used(metric), "reserved": 0})
            }
            false => self.shown_limit(metric),
        };
        json!({"quota": Value::from_iter(NEUTRON_METRICS.map(|metric| (metric, one(metric))))})
    }
}

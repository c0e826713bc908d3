//! Listing, making and deleting reservations.

use super::records::{hosts, present, scontrol_records, scontrol_value};
use super::{Client, Result, unexpected};

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Reservation {
    pub name: String,
    pub nodes: Vec<String>,
    /// It was made with `Nodes=ALL`, so Slurm keeps `nodes` in step with the cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_nodes: bool,
    pub partition: Option<String>,
    /// The users that the reservation allows or denies by name. The next three lists are read in the same way.
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub accounts: Vec<String>,
    pub licenses: Vec<String>,
}

impl Client<'_> {
    /// Present and future reservations.
    pub fn reservations(&self) -> Result<Vec<Reservation>> {
        self.read_reservations(from_scontrol)
    }

    pub(super) fn read_reservations<T>(
        &self,
        read: fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>> {
        let reply =
            self.run_checked(&["scontrol", "--all", "--oneliner", "show", "reservations"])?;
        reply.parse(|text| {
            scontrol_records(text, "ReservationName=", "No reservations in the system")?
                .map(read)
                .collect()
        })
    }

    /// From now on, whatever other reservations have the node. Running jobs go on.
    pub fn reserve_for_root(&self, name: &str, node: &str) -> Result<()> {
        let (name, node) = (format!("ReservationName={name}"), format!("Nodes={node}"));
        let terms = [
            "StartTime=now",
            "Duration=infinite",
            "Users=root",
            "Flags=MAINT,IGNORE_JOBS",
        ];
        let create = ["scontrol", "create", "reservation", &name, &node];
        self.run_checked(&[&create[..], &terms].concat()).map(drop)
    }

    /// Slurm refuses while a job runs in it.
    pub fn delete_reservation(&self, name: &str) -> Result<()> {
        let name = format!("ReservationName={name}");
        self.run_checked(&["scontrol", "delete", &name]).map(drop)
    }
}

/// A name may hold spaces.
pub(super) fn split_name(record: &str) -> Result<(&str, &str), String> {
    let end = record
        .find(" StartTime=")
        .ok_or_else(|| unexpected(record))?;
    Ok(record.split_at(end))
}

pub(super) fn has_flag(record: &str, flag: &str) -> bool {
    scontrol_value(record, "Flags").is_ok_and(|flags| flags.split(',').any(|own| own == flag))
}

fn from_scontrol(record: &str) -> Result<Reservation, String> {
    let (name, rest) = split_name(record)?;
    let names = |key| {
        let list = scontrol_value(rest, key).ok().and_then(present);
        let items = list.into_iter().flat_map(|list| list.split(','));
        let names = items.filter_map(|item| item.trim_start_matches('-').split(':').next());
        names.map(String::from).collect()
    };
    Ok(Reservation {
        users: names("Users"),
        groups: names("Groups"),
        accounts: names("Accounts"),
        licenses: names("Licenses"),
        name: name.to_owned(),
        nodes: hosts(scontrol_value(rest, "Nodes")?)?,
        all_nodes: has_flag(rest, "ALL_NODES"),
        partition: present(scontrol_value(rest, "PartitionName")?).map(str::to_owned),
    })
}

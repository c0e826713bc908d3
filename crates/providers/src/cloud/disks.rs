//! The disks that outlive a host, and the start-up script that mounts them. Pure.

use anyhow::{Result, bail};

use spec::{Cluster, Machine, Origin, Os};

use super::labels::{self, Labelled};

/// Each purpose has its own disk, so that data moves along with a role.
pub struct DataDisk {
    pub purpose: String,
    pub gib: u64,
    /// Its folders, each with where it is mounted.
    pub folders: Vec<(&'static str, String)>,
}

pub fn of(
    cluster: &Cluster,
    machine: &Machine<'_>,
    (state_gib, share_gib): (u64, u64),
    is_rehearsal: bool,
) -> Vec<DataDisk> {
    let lasting = crate::volumes::lasting_directories(cluster, machine);
    // A disk for each role, since each role may be on another host.
    let disks: [(&str, &[&str]); 4] = [
        ("state", &["cluster", "slurmctld"]),
        ("accounting", &["mysql"]),
        ("monitor", &["monitor"]),
        ("logs", &["opensearch"]),
    ];
    let of_services = disks.map(|(purpose, names)| {
        let own = lasting.iter().filter(|(name, _)| names.contains(name));
        DataDisk {
            purpose: purpose.into(),
            gib: state_gib,
            folders: own.map(|&(name, path)| (name, path.into())).collect(),
        }
    });
    let of_shares = cluster
        .shares
        .iter()
        .filter_map(|share| match &share.origin {
            Origin::Served { server, directory } if server == machine.name => Some(DataDisk {
                purpose: match &*share.name {
                    "home" => "home".into(),
                    other => format!("share-{other}"),
                },
                gib: share_gib,
                // A rehearsal has no NFS, and all of its machines mount the same folder there.
                folders: Vec::from_iter((!is_rehearsal).then(|| ("share", directory.clone()))),
            }),
            _ => None,
        });
    let of_services = of_services
        .into_iter()
        .filter(|disk| !disk.folders.is_empty());
    of_services.chain(of_shares).collect()
}

/// `device` gives a pattern for a disk's name in /dev/disk/by-id. `first` are the cloud's own lines,
/// which may `put` files for sshd.
pub fn host_script(
    disks: &[DataDisk],
    device: impl Fn(&DataDisk) -> String,
    first: &str,
) -> String {
    let mut lines = Vec::new();
    for disk @ DataDisk { purpose, .. } in disks {
        lines.push(format!(
            "attach {purpose} {}",
            host::command::quoted(&device(disk))
        ));
        lines.extend(disk.folders.iter().map(|(folder, path)| {
            let mode = if path == host::STATE_DIR { 700 } else { 755 };
            format!("place {purpose}/{folder} {path} {mode}")
        }));
    }
    let disks = include_str!("disks.sh").replace("# @MOUNTS@", &lines.join("\n"));
    let script = include_str!("host.sh").replace("# @FIRST@\n", first);
    script.replace("@DISKS@\n", &disks)
}

/// The cluster file's OS, else the OS that wrote the data on the cluster's `state` disk.
pub fn os(cluster: &Cluster, state: Option<&impl Labelled>) -> Result<Os> {
    let pinned = state.and_then(|disk| {
        Os::ALL
            .into_iter()
            .find(|os| os_label(*os) == labels::read(disk, labels::OS))
    });
    let controller = cluster
        .hosts
        .iter()
        .find(|host| host.name == cluster.control_host());
    let own = controller.and_then(|host| host.os);
    match (pinned, own.or(cluster.os)) {
        (Some(pinned), Some(wanted)) if pinned != wanted => bail!(
            "this cluster's data was made by {}, and can't be carried to {}; \
             set `os` back, or delete the data with `slurmyard down --purge`",
            pinned.name(),
            wanted.name()
        ),
        _ => Ok(cluster
            .os
            .or(pinned.filter(|_| own.is_none()))
            .unwrap_or_default()),
    }
}

pub fn os_label(os: Os) -> String {
    os.name().replace('.', "-")
}

//! Shared file systems: each machine's mounts, and the NFS exports of the shares that the cluster serves.

use host::{Desired, Directory, File, Mount, Service, Stage, Step};
use proto::agent::ExportsConfig;
use spec::{ExternalMount, FileSystem, Machine, Origin, Role, Share};

use crate::part::Part;
use crate::resources::{settings_file, shell_step};
use crate::{HEADER, Inputs, Limitation, Secrets, fleet, shell, words};

const EXPORTS: &str = "/etc/exports.d/slurmyard.exports";
/// The options that belong to a mount and not to its file system, and so work on a bind mount.
const MOUNT_FLAGS: &str = "ro rw suid nosuid dev nodev exec noexec atime noatime diratime \
    nodiratime relatime norelatime strictatime nostrictatime nosymfollow";

pub(crate) const PART: Part = Part {
    add,
    limitations,
    ..Part::EMPTY
};

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    // Root on an NFS client can act as any user, and so could become the cluster's root.
    if machine.is_standalone() {
        return;
    }
    let (mut fstab, mut directories) = (String::new(), Vec::new());
    for share in &inputs.cluster.shares {
        let served = match &share.origin {
            Origin::Served { server, directory } if server == machine.name => Some(directory),
            _ => None,
        };
        if let Some(directory) = served.filter(|_| inputs.platform.sandbox.is_none()) {
            out.add(Stage::Prerequisites, top_folder(share, directory));
            directories.push(directory.clone());
        }
        if !is_mounted(inputs, machine, share) {
            continue;
        }
        match mount(inputs, machine, share, out) {
            Some(mount) => {
                fstab += &mount.fstab_line();
                out.add(Stage::Base, mount);
            }
            None => out.add(Stage::Base, expect_mounted(share)),
        }
        if served.is_some() && inputs.platform.sandbox.is_some() {
            out.add(Stage::Base, top_folder(share, &share.path));
        }
    }
    if !directories.is_empty() {
        add_server(inputs, machine, directories, out);
    }
    if !fstab.is_empty() {
        // After the mounts, so that the next boot depends only on what has worked once.
        out.add(Stage::Base, File::block("/etc/fstab", fstab));
    }
}

/// A server may have its share as a plain folder.
pub fn is_mounted(inputs: &Inputs<'_>, machine: &Machine<'_>, share: &Share) -> bool {
    inputs.platform.sandbox.is_some()
        || !matches!(&share.origin, Origin::Served { server, directory }
            if server == machine.name && *directory == share.path)
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let shares = inputs
        .cluster
        .shares
        .iter()
        .filter(|_| inputs.platform.sandbox.is_some());
    let external = shares.filter(|share| !matches!(share.origin, Origin::Served { .. }));
    let limitation = |share: &Share| {
        Limitation::new(
            format!("{} is a folder of the sandbox's own", share.path),
            "a sandbox can't reach the site's storage",
        )
    };
    external.map(limitation).collect()
}

fn top_folder(share: &Share, path: &str) -> Directory {
    let Share {
        mode, owner, group, ..
    } = share.clone();
    Directory {
        path: path.into(),
        mode,
        owner,
        group,
        owns_contents: false,
        is_scratch: false,
    }
}

/// A share's `options` are for its clients. Its server has the folder itself, and makes homes there.
fn bind_options(machine: &Machine<'_>, share: &Share) -> String {
    let is_server =
        matches!(&share.origin, Origin::Served { server, .. } if server == machine.name);
    let options = share.options.as_deref().filter(|_| !is_server);
    let flags = (options.unwrap_or_default().split(','))
        .filter(|option| MOUNT_FLAGS.split(' ').any(|flag| flag == *option));
    Vec::from_iter(["bind", "nosuid", "nodev"].into_iter().chain(flags)).join(",")
}

/// `None` if the site mounts the share.
fn mount(
    inputs: &Inputs<'_>,
    machine: &Machine<'_>,
    share: &Share,
    out: &mut Desired,
) -> Option<Mount> {
    let bind = |source| Mount {
        path: share.path.clone(),
        source,
        fstype: "none".into(),
        options: bind_options(machine, share),
    };
    if let Some(sandbox) = &inputs.platform.sandbox {
        return Some(bind(format!("{}/{}", sandbox.shares_dir, share.name)));
    }
    let ExternalMount {
        kind,
        source,
        secret,
    } = match &share.origin {
        Origin::Existing => return None,
        Origin::External(external) => external.clone(),
        Origin::Served { server, directory } if server == machine.name => {
            return Some(bind(directory.clone()));
        }
        Origin::Served { server, directory } => {
            let source = match inputs.address(server) {
                ipv6 if ipv6.contains(':') => format!("[{ipv6}]:{directory}"),
                address => format!("{address}:{directory}"),
            };
            ExternalMount {
                kind: FileSystem::Nfs,
                source,
                secret: None,
            }
        }
    };
    let os = inputs.os(machine.name);
    // No distribution has Lustre's client, so the site installs it.
    let (fstype, package) = match kind {
        FileSystem::Lustre => ("lustre", None),
        FileSystem::Cephfs => ("ceph", Some("ceph-common")),
        FileSystem::Nfs | FileSystem::Existing => ("nfs", Some(os.pick("nfs-common", "nfs-utils"))),
    };
    out.add_packages(Stage::Base, package);
    let mut options = vec!["_netdev,nofail,nosuid,nodev".to_owned()];
    if let Some(key) = secret {
        let path = format!("/etc/slurmyard/share-secrets/{}", share.name);
        options.push(format!("secretfile={path}"));
        out.add(Stage::Base, File::private(path, inputs.secrets.get(&key)));
    }
    // Version 4 needs one port, and no rpcbind.
    let names_version = share
        .options
        .as_ref()
        .is_some_and(|options| options.contains("vers="));
    options.extend(
        (matches!(share.origin, Origin::Served { .. }) && !names_version)
            .then(|| "vers=4.2".into()),
    );
    options.extend(share.options.clone());
    Some(Mount {
        path: share.path.clone(),
        source,
        fstype: fstype.into(),
        options: options.join(","),
    })
}

/// Stops the machine here, before a home or the queue is written to the disk beneath.
fn expect_mounted(share: &Share) -> Step {
    let is_mounted = r#"findmnt --mountpoint "$1" >/dev/null"#;
    let complain = format!(
        r#"{is_mounted} || {{ echo "$1 is not mounted, and the file says that the site does it"; exit 1; }}"#
    );
    Step {
        unless: shell(is_mounted, &[&share.path]),
        ..shell_step(
            format!("check of the share {}", share.path),
            &complain,
            &[&share.path],
        )
    }
}

/// To the machines whose addresses are known beforehand.
fn export(inputs: &Inputs<'_>, server: &Machine<'_>, directory: &str) -> String {
    let clients = inputs.cluster.machines().filter(|machine| {
        machine.name != server.name && machine.is_pushed() && !machine.is_standalone()
    });
    let clients: String = clients
        .map(|client| inputs.address(client.name))
        .map(|client| format!(" \\\n  {client}"))
        .collect();
    // With no client named, the export would be open to the world.
    format!(
        "{directory} -{} 127.0.0.1{clients}\n",
        ExportsConfig::OPTIONS
    )
}

fn add_server(
    inputs: &Inputs<'_>,
    machine: &Machine<'_>,
    directories: Vec<String>,
    out: &mut Desired,
) {
    let has_nodes = inputs.platform.cloud.is_some() && fleet::has_fleet(inputs.cluster);
    if has_nodes {
        out.add(Stage::Prerequisites, start_node_exports());
    }
    let exports = String::from_iter(
        directories
            .iter()
            .map(|directory| export(inputs, machine, directory)),
    );
    out.add_packages(
        Stage::Base,
        [inputs
            .os(machine.name)
            .pick("nfs-kernel-server", "nfs-utils")],
    );
    out.add_file(Stage::Prerequisites, EXPORTS, format!("{HEADER}{exports}"));
    out.add(
        Stage::Prerequisites,
        Service {
            reload_on: vec![EXPORTS.into()],
            ..Service::new("nfs-server")
        },
    );
    if has_nodes {
        add_node_exports(inputs, machine, directories, out);
    }
}

fn start_node_exports() -> Step {
    let args = [EXPORTS, ExportsConfig::EXPORTS, ExportsConfig::OPTIONS];
    Step {
        unless: words(["test", "-e", ExportsConfig::EXPORTS]),
        undo: shell(
            r#"rm -f "$1"; ! systemctl -q is-active nfs-server || systemctl reload nfs-server"#,
            &[ExportsConfig::EXPORTS],
        ),
        ..shell_step(
            "set-up of the exports to the cloud's nodes",
            include_str!("node-exports.sh"),
            &args,
        )
    }
}

/// A cloud's nodes come and go among other machines, so a service asks the daemon for their addresses.
fn add_node_exports(
    inputs: &Inputs<'_>,
    machine: &Machine<'_>,
    directories: Vec<String>,
    out: &mut Desired,
) {
    let controllers = inputs.cluster.hosts_with(Role::Control);
    let config = ExportsConfig {
        controllers: controllers
            .map(|name| inputs.address(name).into())
            .collect(),
        directories,
    };
    let unit = format!(
        "{HEADER}[Unit]\nDescription=Exports the cluster's shares to its cloud nodes\n\
         After=network.target nfs-server.service\nStartLimitIntervalSec=0\n\n\
         [Service]\nExecStart={} internal exports\nRestart=always\nRestartSec=1\n\n\
         [Install]\nWantedBy=multi-user.target\n",
        host::BINARY
    );
    let mut files = vec![
        settings_file(ExportsConfig::PATH, &config),
        File::new("/etc/systemd/system/slurmyard-exports.service", unit),
    ];
    let paths = files.iter().map(|file| file.path.clone());
    let service = Service::exclusive("slurmyard-exports")
        .restart_on(paths.chain([proto::CA_CERTIFICATE.into()]));
    // The daemon's own host has the CA certificate already.
    if !machine.has(Role::Control) {
        let authority = inputs.secrets.get(Secrets::CA_CERTIFICATE);
        files.push(File::new(proto::CA_CERTIFICATE, authority));
    }
    out.add_all(Stage::Base, files);
    out.add(Stage::Clients, service);
}

#[cfg(test)]
mod tests {
    use host::Resource;

    use crate::tests::{on_platform, sandbox, server, site};

    #[test]
    fn a_sandbox_has_a_shares_flags_on_the_machines_that_production_has_them_on() {
        let cluster = site(
            "[shares.data]\npath = '/data'\noptions = 'vers=4.1,ro,hard,noexec'\n\
             [shares.apps]\npath = '/apps'\nsource = 'filer:/apps'\noptions = 'ro'",
        );
        let options = |machine, path| {
            let desired = on_platform(&cluster, &sandbox(), &server(), machine);
            let found = desired.iter().find_map(|resource| match resource {
                Resource::Mount(mount) if mount.path == path => Some(mount.options.clone()),
                _ => None,
            });
            found.unwrap()
        };
        assert_eq!(options("n1", "/data"), "bind,nosuid,nodev,ro,noexec");
        assert_eq!(options("head", "/data"), "bind,nosuid,nodev");
        assert_eq!(options("head", "/apps"), "bind,nosuid,nodev,ro");
    }
}

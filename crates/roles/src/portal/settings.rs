//! The configuration file of the portal's two processes.

use proto::portal::{App, Entrance, Files, Oidc, Partition, PortalConfig};
use slurm::hostlist::fold;
use spec::features::portal::{JUPYTER, Portal};
use spec::{Cluster, Provider, Role};

use crate::Inputs;
use crate::identity::login::takes_logins;

/// The name or address that browsers use, as far as the file tells.
pub fn server_name(cluster: &Cluster, portal: &Portal) -> String {
    let of_url = (portal.url.as_deref()).and_then(|url| url.split(['/', ':']).nth(3));
    let host = cluster
        .machines()
        .find(|machine| machine.name == portal.host);
    let of_host = match cluster.provider {
        Provider::Sandbox { .. } => "127.0.0.1",
        _ => host.map_or(&*portal.host, |host| host.address()),
    };
    of_url.unwrap_or(of_host).into()
}

pub fn entrance(inputs: &Inputs<'_>, portal: &Portal) -> Entrance {
    let name = server_name(inputs.cluster, portal);
    let name = match name.contains(':') {
        true => format!("[{name}]"),
        false => name,
    };
    let guess = match portal.port {
        443 => format!("https://{name}"),
        port => format!("https://{name}:{port}"),
    };
    Entrance {
        cluster_id: inputs.id.into(),
        host: portal.host.clone(),
        port: portal.port,
        url: portal.url.clone().unwrap_or(guess),
    }
}

pub fn has_terminal(cluster: &Cluster, portal: &Portal) -> bool {
    let host = cluster
        .machines()
        .find(|machine| machine.name == portal.host);
    (portal.terminal).unwrap_or(host.is_some_and(|host| takes_logins(cluster, &host)))
}

pub fn config(inputs: &Inputs<'_>, portal: &Portal) -> PortalConfig {
    let cluster = inputs.cluster;
    let controllers = cluster.hosts_with(Role::Control);
    let partitions = cluster.partitions.iter().map(|partition| Partition {
        name: partition.name.clone(),
        is_default: partition.default,
        max_time: partition.max_time.map(|limit| limit.to_string()),
    });
    let nodesets = cluster.nodesets.iter();
    PortalConfig {
        cluster: cluster.name.clone(),
        entrance: entrance(inputs, portal),
        has_url: portal.url.is_some(),
        address: inputs.address(&portal.host).into(),
        controllers: controllers
            .map(|name| inputs.address(name).into())
            .collect(),
        admins: portal.admins.clone(),
        admin_groups: portal.admin_groups.clone(),
        least_uid: portal.least_uid,
        session_seconds: portal.session.as_secs(),
        history_days: portal.history_days,
        is_private: cluster
            .slurm
            .conf
            .iter()
            .any(|setting| setting.key == "PrivateData"),
        submit: portal.submit,
        terminal: has_terminal(cluster, portal),
        files: portal.files.clone().map(|folders| Files {
            folders,
            max_upload: portal.max_upload,
        }),
        apps: apps(portal),
        oidc: portal.oidc.clone().map(|oidc| Oidc {
            issuer: oidc.issuer,
            client_id: oidc.client_id,
            scopes: oidc.scopes,
            user_claim: oidc.user_claim,
            domain: oidc.domain,
        }),
        partitions: partitions.collect(),
        nodesets: (nodesets.map(|set| (set.name.clone(), fold(&set.nodes)))).collect(),
    }
}

fn apps(portal: &Portal) -> Vec<App> {
    let jupyter = portal.jupyter.iter().map(|setup| App {
        name: JUPYTER.into(),
        title: "JupyterLab".into(),
        description: "Notebooks, an editor and terminals on a compute node".into(),
        script: format!(
            "PATH=$HOME/.local/bin:$PATH\n{setup}\n{}",
            include_str!("jupyter.sh")
        ),
        strips_prefix: false,
    });
    let declared = portal.apps.iter().cloned().map(|app| App {
        name: app.name,
        title: app.title,
        description: app.description,
        script: app.script,
        strips_prefix: app.strips_prefix,
    });
    jupyter.chain(declared).collect()
}

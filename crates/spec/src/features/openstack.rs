//! OpenStack: the project's network, and each machine's server settings.

use std::collections::BTreeMap;

use super::Context;
use super::cloud::{self, Access, CloudMachineKeys, CloudName, Common};
use crate::SshAccess;
use crate::file::ProviderTable;
use crate::read::{List, table};
use crate::report::{Report, quoted};
use crate::values::{Address, ProviderKind};

/// The key of the secret that a controller is given as its clouds.yaml.
pub const CREDENTIALS: &str = "openstack.credentials";

table! {
    pub struct OpenStackKeys {
        /// For OpenStack, the name of the cloud in clouds.yaml. Default: `$OS_CLOUD`, else the other `OS_*` variables.
        pub cloud: Option<CloudName>,
        /// For OpenStack, the default `machine_type` of hosts and nodesets.
        pub flavor: Option<CloudName>,
        /// For OpenStack, the network of the floating IPs and of the router's gateway. Default: the only external
        /// network.
        pub external_network: Option<CloudName>,
        /// For OpenStack, the DNS servers of the network that slurmyard creates. Default: the cloud's.
        pub nameservers: List<Address>,
    }
}

/// The project, and the server settings of each host and nodeset.
#[derive(Debug, Clone, PartialEq)]
pub struct OpenStack {
    /// The cloud's name in clouds.yaml.
    pub cloud: Option<String>,
    pub region: Option<String>,
    pub network: Network,
    pub external_network: Option<String>,
    /// The hosts that people log in to have floating IPs.
    pub is_public: bool,
    pub ssh: SshAccess,
    /// The ranges that may connect to SSH on the hosts.
    pub ssh_from: Vec<String>,
    /// The ranges that reach every port, as the cluster's own machines do.
    pub trusted_ranges: Vec<String>,
    /// There is a secret [`CREDENTIALS`].
    pub has_credentials: bool,
    pub state_disk_gib: u64,
    pub home_disk_gib: u64,
    pub hosts: BTreeMap<String, Server>,
    pub nodesets: BTreeMap<String, Server>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Network {
    Own {
        range: String,
        nameservers: Vec<String>,
    },
    Existing {
        /// The network's name or id.
        name: String,
    },
}

/// The flavors and the image are names or ids, which may contain spaces.
#[derive(Debug, Clone, PartialEq)]
pub struct Server {
    /// Best first. Never empty; a host has one.
    pub flavors: Vec<String>,
    pub image: String,
    /// Best first. With none, Nova chooses.
    pub zones: Vec<String>,
    /// The server boots from a volume of this size.
    pub boot_disk_gib: Option<u64>,
    /// The type of the data volumes, which outlive a host.
    pub disk_type: Option<String>,
}

/// `None` unless a host or a nodeset is on OpenStack.
pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<OpenStack> {
    let (file, cluster) = (context.file, context.cluster);
    let provider @ (name, table) = cloud::used_provider(context, ProviderKind::OpenStack)?;
    let common = Common::resolve(provider, CREDENTIALS, context);
    let (network, report) = (network(provider, context), &mut *context.report);
    if common.access == Access::Iap {
        let (path, help) = (["providers", name, "access"], "use `public` or `internal`");
        report.value(&path, "`iap` is only for Google Compute Engine", help);
    }
    let has_hosts = cluster.provider.is_cloud();
    if !has_hosts && !report.has(&["providers", name, "credentials"]) {
        let help = "give the site's controller a clouds.yaml, like `credentials = { file = \"controller.yaml\" }`";
        report.missing(&["providers", name], "credentials", help);
    }
    let (mut hosts, mut nodesets) = (BTreeMap::new(), BTreeMap::new());
    let none = CloudMachineKeys::default();
    for host in cluster.hosts.iter().filter(|_| has_hosts) {
        let own = file.hosts.iter().find(|(name, _)| *name == host.name);
        let own = own.map_or(&none, |(_, table)| &table.on_cloud);
        let server = server(["hosts", &host.name], own, provider, report);
        if server.flavors.len() > 1 {
            let path = ["hosts", &host.name, "machine_type"];
            report.key(
                &path,
                "a host can have only one machine type",
                "list one type",
            );
        }
        hosts.insert(host.name.clone(), server);
    }
    let is_on_cloud =
        |name: &str| (cluster.nodesets.iter()).any(|set| set.name == name && set.is_on_cloud);
    for (set, own) in file.nodesets.iter().filter(|(name, _)| is_on_cloud(name)) {
        let server = server(["nodesets", set], &own.on_cloud, provider, report);
        if own.on_cloud.disk_type.is_some() {
            let help = "remove the key; a node's boot volume has the cloud's default type";
            let message = "on OpenStack, `disk_type` is only for a host";
            report.key(&["nodesets", set, "disk_type"], message, help);
        }
        nodesets.insert(set.to_owned(), server);
    }
    let text = |given: &Option<CloudName>| given.as_deref().map(String::from);
    Some(OpenStack {
        cloud: text(&table.openstack.cloud),
        region: text(&table.on_cloud.region),
        external_network: text(&table.openstack.external_network),
        is_public: has_hosts && common.access == Access::Public,
        ssh: common.ssh,
        ssh_from: common.ssh_from,
        trusted_ranges: common.trusted_ranges,
        has_credentials: table.on_cloud.credentials.is_some(),
        state_disk_gib: common.state_disk_gib,
        home_disk_gib: common.home_disk_gib,
        network,
        hosts,
        nodesets,
    })
}

fn network(
    provider @ (name, table): (&str, &ProviderTable),
    context: &mut Context<'_, '_>,
) -> Network {
    if let Some(existing) = table.on_cloud.network.as_deref() {
        for key in ["range", "nameservers"] {
            cloud::refuse_with_existing(name, key, context.report);
        }
        return Network::Existing {
            name: existing.into(),
        };
    }
    if !context.cluster.provider.is_cloud() && !context.report.has(&["providers", name, "network"])
    {
        let help = "name the network that the site reaches, like `network = \"hpc\"`";
        (context.report).missing(&["providers", name], "network", help);
    }
    let nameservers = table.openstack.nameservers.strings();
    for odd in (nameservers.iter()).filter(|address| address.parse::<std::net::Ipv4Addr>().is_err())
    {
        let message = format!("{} is not an IPv4 address", quoted(odd));
        let path = ["providers", name, "nameservers"];
        (context.report).item(&path, odd, message, "write it like \"192.0.2.53\"");
    }
    Network::Own {
        range: cloud::own_range(provider, context),
        nameservers,
    }
}

fn server(
    [table, name]: [&str; 2],
    keys: &CloudMachineKeys,
    (provider, usual): (&str, &ProviderTable),
    report: &mut Report<'_>,
) -> Server {
    cloud::refuse_addresses([table, name], "OpenStack", report);
    let mut flavors = keys.machine_type.strings();
    if flavors.is_empty() {
        flavors.extend(usual.openstack.flavor.as_deref().map(String::from));
    }
    let image = keys.image.as_deref().or(usual.on_cloud.image.as_deref());
    let needs = [
        (flavors.is_empty(), "machine_type", "flavor"),
        (image.is_none(), "image", "image"),
    ];
    for (is_missing, own, shared) in needs {
        if is_missing && !report.is_invalid(&[table, name, own]) {
            let help = format!(
                "set `{shared}` to a name from `openstack {shared} list`, or set `{own}` on {name}"
            );
            report.missing(&["providers", provider], shared, help);
            report.mark_invalid(&["providers", provider, shared]);
        }
    }
    Server {
        image: image.unwrap_or_default().into(),
        zones: match keys.zones.is_empty() {
            true => usual.on_cloud.zones.strings(),
            false => keys.zones.strings(),
        },
        boot_disk_gib: keys.boot_disk_size.map(|size| size.gib),
        disk_type: keys.disk_type.as_deref().map(String::from),
        flavors,
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused, refused_alone, valid};

    const PROVIDER: &str =
        "[providers.p]\nkind = 'openstack'\nflavor = 'm1.small'\nimage = 'Debian 13 (trixie)'\n";

    #[test]
    fn machines_take_the_providers_flavor_and_image_unless_they_have_their_own() {
        let more = format!("machine_type = ['HPC.large', '7']\nzones = 'AZ 1'\n{PROVIDER}");
        let cluster = cluster(&more);
        let cloud = cluster.openstack.as_ref().unwrap();
        let (host, nodes) = (&cloud.hosts[cluster.control_host()], &cloud.nodesets["cpu"]);
        assert_eq!(host.flavors, ["m1.small"]);
        assert_eq!(nodes.flavors, ["HPC.large", "7"]);
        assert_eq!(
            (&*nodes.image, &*nodes.zones[0]),
            ("Debian 13 (trixie)", "AZ 1")
        );
        assert!(cluster.nodesets[0].is_on_cloud && cluster.gce.is_none());
    }

    #[test]
    fn a_site_bursts_into_an_existing_network_with_its_own_credentials() {
        let site = "[cluster]\nname = 'c'\n[providers.s]\nkind = 'ssh'\n[hosts.head]\nroles = 'control'\n\
            [nodesets.near]\nnames = 'n1'\n[nodesets.far]\nprovider = 'p'\nburst = 2\n";
        let (network, credentials) = ("network = 'n'\n", "credentials = { file = 'c.yaml' }\n");
        let whole = format!("{PROVIDER}{network}{credentials}");
        let cloud = valid(&format!("{site}{whole}")).cluster.openstack.unwrap();
        assert!(cloud.hosts.is_empty() && cloud.nodesets.keys().eq(["far"]) && !cloud.is_public);
        refused_alone(
            &format!("{site}spot = true #!!\n{whole}"),
            "only for Google",
        );
        let marked = PROVIDER.replacen('\n', " #!!\n", 1);
        refused_alone(&format!("{site}{marked}{credentials}"), "no `network`");
        refused_alone(&format!("{site}{marked}{network}"), "no `credentials`");
    }

    #[test]
    fn what_openstack_lacks_is_refused() {
        for (more, words) in [
            ("project = 'x' #!!", "only for Google"),
            ("access = 'iap' #!!", "only for Google"),
            (
                "network = 'n'\nrange = '10.0.0.0/24' #!!",
                "slurmyard creates",
            ),
            ("nameservers = 'dns.example.org' #!!", "not an IPv4 address"),
            (
                "[nodesets.a]\nburst = 1\nspot = true #!!",
                "only for Google",
            ),
            (
                "[nodesets.a]\nstatic = 1\naddresses = 'a' #!!",
                "assigns addresses",
            ),
        ] {
            refused(&format!("{PROVIDER}{more}"), words);
        }
        refused(
            "[providers.p]\nkind = 'sandbox'\ncloud = 'x' #!!",
            "only for OpenStack",
        );
        refused_alone(
            "[cluster]\nname = 'c'\n[providers.p] #!!\nkind = 'openstack'\nflavor = 'f'\n[nodesets.a]\nburst = 1",
            "has no `image`",
        );
    }
}

//! The keys that all clouds have. Each cloud's module checks the names in them against that cloud's rules.

use schemars::JsonSchema;
use toml::de::DeValue;

use super::Context;
use super::firewall::Network as Range;
use super::gce::{GceMachineKeys, GceProviderKeys};
use super::openstack::OpenStackKeys;
use crate::file::ProviderTable;
use crate::read::{Fields, List, Scalar, table};
use crate::report::{Mistake, Report};
use crate::values::{Memory, ProviderKind, TextOrNumber, check_chars, choices, string_type};
use crate::{Provider, Secret, SecretForm, SecretSource, SshAccess};

const GOOGLE: &str = "Google Compute Engine";
pub(super) const PRIVATE_RANGES: [&str; 3] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"];

table! {
    pub struct CloudProviderKeys {
        /// The cloud region, like `"us-central1"`. GCE requires it. Default on OpenStack: the region in clouds.yaml.
        pub region: Option<CloudName>,
        /// The zones that machines may be in, in order of preference. Default: any zone of the region.
        pub zones: List<CloudName>,
        /// The default `image` of hosts and nodesets. Default on GCE: Google's stock image of their `os`.
        pub image: Option<CloudName>,
        /// An existing network to use. It must have its own route to package mirrors. Default: slurmyard creates a
        /// network, with NAT.
        pub network: Option<CloudName>,
        /// The address range of the network that slurmyard creates. Default: `"10.64.0.0/16"`.
        pub range: Option<Range>,
        /// How you reach the hosts: by public addresses, through GCE's Identity-Aware Proxy, or by their internal
        /// addresses, with any jump host in your SSH configuration. Default: `"public"`.
        pub access: Option<Access>,
        /// The networks that may connect to SSH on the hosts. Default: anyone with `"public"` access, only IAP with
        /// `"iap"`, the private ranges with `"internal"`.
        pub ssh_from: List<Range>,
        /// Other networks that may connect to every port of every VM. Default: none; the private ranges if the hosts
        /// are on premises.
        pub trusted_ranges: List<Range>,
        /// The credentials with which the controller creates nodes: a Google JSON credentials file, or a clouds.yaml.
        /// Default: on GCE its application default credentials, on OpenStack an application credential.
        pub credentials: Option<SecretSource>,
        /// The size of each of the disks that hold the controller's state, accounting, metrics and logs. Default:
        /// `"20GiB"`.
        pub state_disk_size: Option<DiskSize>,
        /// The size of the disk of /home, and of each other share that a host serves. Default: `"100GiB"`.
        pub home_disk_size: Option<DiskSize>,
    }
}

table! {
    pub struct CloudMachineKeys {
        /// On a cloud, the machine type or flavor; a nodeset may list several, in order of preference. slurm.conf then
        /// declares only what every listed type has. Default on GCE: `"n2-standard-4"` for a host, `"n2-standard-2"`
        /// for a node; on OpenStack, the provider's `flavor`.
        pub machine_type: List<CloudName>,
        /// On a cloud, the boot image: on GCE an image of the project, `"family/NAME"` or a path that starts with
        /// `projects/`; on OpenStack a name or an id. Default: the provider's.
        pub image: Option<CloudName>,
        /// On a cloud, the zones that the VMs may be in, in order of preference. Default: the provider's.
        pub zones: List<CloudName>,
        /// The size of the boot disk. On OpenStack, setting it makes the server boot from a volume. Default: `"50GiB"`
        /// on GCE, else the flavor's disk.
        pub boot_disk_size: Option<DiskSize>,
        /// The type of each VM's disks or volumes. Default on GCE: `"pd-balanced"`, or `"hyperdisk-balanced"` if the
        /// machine type needs that.
        pub disk_type: Option<CloudName>,
    }
}

string_type! {
    /// The name of a cloud resource: up to 255 characters on one line.
    CloudName, |text| {
        let help = "give the name that the cloud lists, of 1 to 255 characters";
        check_chars("a name", text, |c| !c.is_control(), help)?;
        match text.chars().count() {
            1..=255 => Ok(text.to_owned()),
            _ => Err(Mistake::new("a cloud resource's name must have 1 to 255 characters", help)),
        }
    }
}

/// How the operator reaches the hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Access {
    Public,
    Iap,
    Internal,
}

choices!(Access, "kind of access": Public = "public", Iap = "iap", Internal = "internal");

/// From `"10GiB"` to `"64TiB"`, rounded up to a whole GiB.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "TextOrNumber")]
pub struct DiskSize {
    pub gib: u64,
}

impl Scalar for DiskSize {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        match Memory::parse(value).map(|size| size.mib.div_ceil(1024)) {
            Ok(gib @ 10..=65_536) => Ok(Self { gib }),
            _ => Err(Mistake::new(
                "invalid disk size",
                "use a size from \"10GiB\" to \"64TiB\", with its unit",
            )),
        }
    }
}

/// The provider settings that every cloud has, with defaults filled in.
pub(super) struct Common {
    pub access: Access,
    pub ssh: SshAccess,
    pub ssh_from: Vec<String>,
    pub trusted_ranges: Vec<String>,
    pub state_disk_gib: u64,
    pub home_disk_gib: u64,
}

impl Common {
    /// `credentials` is the key under which the provider's secret is stored.
    pub fn resolve(
        (name, table): (&str, &ProviderTable),
        credentials: &str,
        context: &mut Context<'_, '_>,
    ) -> Self {
        let (keys, report) = (&table.on_cloud, &mut *context.report);
        let path = |key| ["providers", name, key];
        if table.user.is_some() {
            let help = "remove `user`; slurmyard logs in to the VMs that it creates as root";
            report.key(&path("user"), "`user` is only for the SSH provider", help);
        }
        let access = keys.access.unwrap_or(Access::Public);
        let private = || PRIVATE_RANGES.map(String::from).to_vec();
        let mut ssh_from = ranges(&path("ssh_from"), &keys.ssh_from, report);
        match access {
            Access::Public if ssh_from.is_empty() => ssh_from.push("0.0.0.0/0".into()),
            Access::Internal if ssh_from.is_empty() => ssh_from = private(),
            _ => {}
        }
        let has_hosts = context.cluster.provider.is_cloud();
        let trusted_ranges = match has_hosts || report.has(&path("trusted_ranges")) {
            true => ranges(&path("trusted_ranges"), &keys.trusted_ranges, report),
            false => private(),
        };
        if trusted_ranges.iter().any(|range| range.ends_with("/0")) {
            let help = "list only the site's own ranges; to allow SSH logins, use `ssh_from`";
            report.value(
                &path("trusted_ranges"),
                "a /0 range would open NFS and Slurm to the whole internet",
                help,
            );
        }
        if report.is_empty_list(&path("ssh_from")) && access != Access::Iap {
            let help = "list your own address range, or on GCE use `access = \"iap\"`";
            report.value(
                &path("ssh_from"),
                "an empty `ssh_from` would lock `up` out of the hosts",
                help,
            );
        }
        let folder = &context.sources.folder;
        let supplied = keys.credentials.clone().map(|source| Secret {
            key: credentials.into(),
            source,
            form: SecretForm::Bytes,
            folder: folder.clone(),
        });
        context.secrets.all.extend(supplied);
        Self {
            ssh: SshAccess {
                user: None,
                config: table.ssh_config.as_ref().map(|config| folder.join(config)),
            },
            state_disk_gib: keys.state_disk_size.map_or(20, |size| size.gib),
            home_disk_gib: keys.home_disk_size.map_or(100, |size| size.gib),
            access,
            ssh_from,
            trusted_ranges,
        }
    }
}

/// The provider of this kind that a host or a nodeset is on.
pub(super) fn used_provider<'c>(
    context: &Context<'c, '_>,
    kind: ProviderKind,
) -> Option<(&'c str, &'c ProviderTable)> {
    let (file, cluster) = (context.file, context.cluster);
    let is_used = match cluster.provider {
        Provider::Gce(_) => kind == ProviderKind::Gce,
        Provider::OpenStack(_) => kind == ProviderKind::OpenStack,
        Provider::Ssh(_) => file.nodesets.iter().any(|(_, set)| {
            let mut providers = file.providers.iter();
            providers.any(|(name, table)| {
                set.provider.as_deref() == Some(name) && table.kind == Some(kind)
            })
        }),
        Provider::Sandbox { .. } => false,
    };
    let clouds = || {
        let all = file.providers.iter();
        all.filter(|(_, table)| is_used && table.kind == Some(kind))
    };
    let of_hosts = file.hosts.iter().map(|(_, host)| &host.provider);
    let of_nodesets = file.nodesets.iter().map(|(_, set)| &set.provider);
    let named = [&file.cluster.provider].into_iter().chain(of_hosts);
    let mut named = named.chain(of_nodesets).flatten();
    named
        .find_map(|wanted| clouds().find(|(name, _)| *name == &**wanted))
        .or_else(|| clouds().next())
}

/// A sandbox ignores the machines' keys, so that one file can have environments on both.
pub(crate) fn refuse_keys_of_other_providers(context: &mut Context<'_, '_>) {
    let uses_openstack = used_provider(context, ProviderKind::OpenStack).is_some();
    let report = &mut *context.report;
    for (name, table) in context.file.providers.iter() {
        let Some(kind) = table.kind else { continue };
        let table = ["providers", name];
        if kind != ProviderKind::Gce {
            let help = "move the key to a provider with `kind = \"gce\"`";
            report.refuse_keys(&table, GceProviderKeys::keys(), GOOGLE, help);
        }
        if kind != ProviderKind::OpenStack {
            let help = "move the key to a provider with `kind = \"openstack\"`";
            report.refuse_keys(&table, OpenStackKeys::keys(), "OpenStack", help);
        }
        if matches!(kind, ProviderKind::Sandbox | ProviderKind::Ssh) {
            let help = "move the key to a provider of kind `gce` or `openstack`";
            report.refuse_keys(&table, CloudProviderKeys::keys(), "a cloud", help);
        }
    }
    let cluster = context.cluster;
    let help = match cluster.provider {
        Provider::Ssh(_) => {
            "remove the key; here it is only for a nodeset whose `provider` is that cloud"
        }
        Provider::OpenStack(_) => "remove the key; the provider is OpenStack",
        Provider::Gce(_) | Provider::Sandbox { .. } => return,
    };
    let is_site = !cluster.provider.is_cloud();
    let hosts = context.file.hosts.names().map(|name| ["hosts", name]);
    let nodesets = cluster
        .nodesets
        .iter()
        .filter(|set| !(is_site && set.is_on_cloud));
    for table in hosts.chain(nodesets.map(|set| ["nodesets", &set.name])) {
        report.refuse_keys(&table, GceMachineKeys::keys(), GOOGLE, help);
        if is_site {
            report.refuse_keys(&table, CloudMachineKeys::keys(), "a cloud", help);
        }
    }
    for set in &cluster.nodesets {
        if is_site && uses_openstack && set.is_on_cloud {
            let table = ["nodesets", &set.name];
            report.refuse_keys(&table, GceMachineKeys::keys(), GOOGLE, help);
        }
    }
}

pub(super) fn refuse_addresses([table, name]: [&str; 2], cloud: &str, report: &mut Report<'_>) {
    let keys = "address addresses internal_address internal_addresses fabric.addresses";
    for key in keys.split(' ') {
        let path = Vec::from_iter([table, name].into_iter().chain(key.split('.')));
        if report.has(&path) && !report.is_invalid(&path) {
            let message = format!("`{key}` can't be set, because {cloud} assigns addresses");
            report.key(&path, message, "remove the key");
        }
    }
}

/// The address range of the network that slurmyard creates. The cloud reserves four of its addresses.
pub(super) fn own_range(
    (name, table): (&str, &ProviderTable),
    context: &mut Context<'_, '_>,
) -> String {
    let (path, given) = (["providers", name, "range"], table.on_cloud.range);
    let range = given.map_or("10.64.0.0/16".into(), |range| range.to_string());
    let machines = context.cluster.machines().count() as u64;
    match given
        .map_or(Some(1 << 16), Range::ipv4_size)
        .filter(|count| (8..=1 << 24).contains(count))
    {
        None => {
            let help = "use an IPv4 range from /8 to /29, like \"10.64.0.0/16\"";
            let message = "invalid range for a subnetwork";
            context.report.value(&path, message, help);
        }
        Some(count) if count - 4 < machines => {
            let message = format!("{range} is too small for {machines} machines");
            context.report.value(&path, message, "set a wider `range`");
        }
        Some(_) => {}
    }
    range
}

/// Refuses a key that configures a new network, for a provider that names an existing network.
pub(super) fn refuse_with_existing(provider: &str, key: &str, report: &mut Report<'_>) {
    let path = ["providers", provider, key];
    if report.has(&path) && !report.is_invalid(&path) {
        let message = format!("`{key}` is only for a network that slurmyard creates");
        report.key(&path, message, "remove the key, or remove `network`");
    }
}

fn ranges(path: &[&str], given: &List<Range>, report: &mut Report<'_>) -> Vec<String> {
    if given.iter().any(|range| range.address().is_ipv6()) {
        let help = "list only IPv4 ranges";
        report.value(path, "the cluster's network has no IPv6", help);
    }
    given.iter().map(ToString::to_string).collect()
}

//! What the file names and the cloud provides: flavors, images, zones and networks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use spec::features::openstack::{Network, OpenStack, Server};

use crate::cloud::map_bounded;
use crate::openstack::api::{self, Api, Resource, Service, Subnet};
use crate::openstack::image::{self, Image};

const MAX_SHOWN: usize = 30;

/// Each by the file's word for it.
#[derive(Default)]
pub struct Catalog {
    flavors: BTreeMap<String, Flavor>,
    /// Or why nothing can be booted from it.
    images: BTreeMap<String, Result<Image, String>>,
    /// The id of a network that exists, and its IPv4 ranges.
    pub existing: Option<(String, Vec<String>)>,
    /// Its id, if one is needed.
    pub external: String,
}

#[derive(Clone, Default)]
pub struct Flavor {
    pub id: String,
    pub cpus: u32,
    pub threads_per_core: u32,
    pub memory_mib: u64,
    disk_gib: u64,
    pub is_bare_metal: bool,
}

#[derive(Deserialize)]
struct FlavorSize {
    vcpus: u32,
    ram: u32,
    disk: u64,
    /// Nova's policy may hide these.
    #[serde(default)]
    extra_specs: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct NetworkSecurity {
    /// Without Neutron's extension for this, every port is secured.
    port_security_enabled: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Zone {
    zone_name: String,
}

impl Catalog {
    pub fn read(api: &Api, cloud: &OpenStack) -> Result<Self> {
        let servers = || cloud.hosts.iter().chain(&cloud.nodesets);
        let names = Vec::from_iter(BTreeSet::from_iter(
            servers().map(|(_, server)| &server.image),
        ));
        let (offered, images) = host::parallel::both(
            || api.list(Service::Compute, "flavors/detail", &[("is_public", "None")]),
            || map_bounded(&names, |name| image::find(api, name)),
        );
        let (offered, mut catalog) = (offered?, Self::default());
        for (name, found) in names.into_iter().zip(images) {
            catalog.images.insert(name.clone(), found?);
        }
        for (name, server) in servers() {
            for wanted in &server.flavors {
                let flavor = Flavor::of(pick(&offered, "flavor", wanted)?);
                ensure!(
                    flavor.disk_gib > 0 || flavor.is_bare_metal || server.boot_disk_gib.is_some(),
                    "the flavor {wanted} has no disk; give {name} a `boot_disk_size`"
                );
                catalog.flavors.insert(wanted.clone(), flavor);
            }
        }
        check_zones(
            api,
            servers().flat_map(|(_, server)| &server.zones).collect(),
        )?;
        if let Network::Existing { name } = &cloud.network {
            catalog.existing = Some(existing(api, name)?);
        }
        if cloud.is_public || catalog.existing.is_none() {
            catalog.external = external(api, cloud.external_network.as_deref())?;
        }
        Ok(catalog)
    }

    /// `None` if the cloud was not asked.
    pub fn flavor(&self, name: &str) -> Option<&Flavor> {
        self.flavors.get(name)
    }

    pub fn has_bare_metal(&self, server: &Server) -> bool {
        let mut flavors = server.flavors.iter().filter_map(|name| self.flavor(name));
        flavors.any(|flavor| flavor.is_bare_metal)
    }

    /// The id of its image, if all of its flavors can boot that.
    pub fn image(&self, server: &Server) -> Result<&str> {
        let image = self
            .images
            .get(&server.image)
            .context("the server's image was not looked up")?;
        let image = image.as_ref().map_err(|why| anyhow!("{why}"))?;
        let (disk, memory) = (image.min_disk, image.min_ram);
        for (name, flavor) in server
            .flavors
            .iter()
            .filter_map(|flavor_name| Some((flavor_name, self.flavor(flavor_name)?)))
        {
            let has = server.boot_disk_gib.unwrap_or(flavor.disk_gib);
            ensure!(
                (has == 0 || has >= disk) && flavor.memory_mib >= memory,
                "the image `{}` needs a disk of {disk} GiB and {memory} MiB of memory, which is more than {name} has",
                server.image
            );
        }
        Ok(&image.id)
    }
}

impl Flavor {
    fn of(found: &Resource<FlavorSize>) -> Self {
        let size = &found.details;
        let spec = |key| size.extra_specs.get(key).map(String::as_str);
        let cpus = size.vcpus.clamp(1, 65_533);
        let threads = spec("hw:cpu_threads").and_then(|count| count.parse::<u32>().ok());
        let threads = threads.unwrap_or(1).clamp(1, 8);
        Self {
            id: found.id.clone(),
            threads_per_core: if cpus.is_multiple_of(threads) {
                threads
            } else {
                1
            },
            memory_mib: size.ram.into(),
            disk_gib: size.disk,
            // Such a flavor asks for a whole node by its resource class, and for no share of one.
            is_bare_metal: spec("resources:VCPU") == Some("0"),
            cpus,
        }
    }
}

/// By its id, or by a name that only it has.
fn pick<'a, D>(all: &'a [Resource<D>], noun: &str, wanted: &str) -> Result<&'a Resource<D>> {
    let named = Vec::from_iter(all.iter().filter(|resource| resource.name == wanted));
    match (
        &named[..],
        all.iter().find(|resource| resource.id == wanted),
    ) {
        (&[one], _) | (_, Some(one)) => Ok(one),
        ([], None) => bail!(
            "there is no {noun} `{wanted}`; the cloud has {}",
            names(all)
        ),
        (several, None) => {
            let ids = Vec::from_iter(several.iter().map(|resource| &*resource.id)).join(", ");
            bail!("several {noun}s are named `{wanted}`; use one of their ids: {ids}")
        }
    }
}

fn names<D>(all: &[Resource<D>]) -> String {
    let mut names = Vec::from_iter(all.iter().take(MAX_SHOWN).map(|resource| &*resource.name));
    names.extend((all.len() > MAX_SHOWN).then_some("..."));
    names.extend(all.is_empty().then_some("none"));
    api::one_line(&names.join(", "))
}

fn check_zones(api: &Api, wanted: BTreeSet<&String>) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let mut reply = api.get(Service::Compute, "os-availability-zone", &[])?;
    let zones: Vec<Zone> = api::member(&mut reply, "availabilityZoneInfo")?;
    let all = Vec::from_iter(zones.iter().map(|zone| &*zone.zone_name));
    match wanted.iter().find(|zone| !all.contains(&zone.as_str())) {
        Some(zone) => bail!(
            "there is no zone `{zone}`; the cloud has {}",
            all.join(", ")
        ),
        None => Ok(()),
    }
}

fn existing(api: &Api, name: &str) -> Result<(String, Vec<String>)> {
    let all: Vec<Resource<NetworkSecurity>> = api.list(Service::Network, "networks", &[])?;
    let network = pick(&all, "network", name)?;
    ensure!(
        network.details.port_security_enabled != Some(false),
        "the network `{name}` has no port security, so security groups could not protect NFS and Slurm; enable port security, or name another `network`"
    );
    let subnets: Vec<Subnet> =
        api.list(Service::Network, "subnets", &[("network_id", &network.id)])?;
    let ranges = subnets.into_iter().filter(|subnet| subnet.ip_version == 4);
    let ranges = BTreeSet::from_iter(ranges.map(|subnet| subnet.cidr));
    // They go into the list of who may mount the shares.
    let is_plain = |word: &String| word.chars().all(|c| c.is_ascii_digit() || "./".contains(c));
    ensure!(
        !ranges.is_empty() && ranges.iter().all(is_plain),
        "the network `{name}` has no IPv4 subnet; add a subnet, or name another `network`"
    );
    Ok((network.id.clone(), Vec::from_iter(ranges)))
}

fn external(api: &Api, wanted: Option<&str>) -> Result<String> {
    let all: Vec<Resource> =
        api.list(Service::Network, "networks", &[("router:external", "true")])?;
    let found = match (wanted, &all[..]) {
        (Some(wanted), _) => pick(&all, "external network", wanted)?,
        (None, [only]) => only,
        (None, []) => bail!(
            "the cloud has no external network; name a `network` that exists, and set `access = \"internal\"`"
        ),
        (None, _) => bail!(
            "choose an `external_network`; the cloud has {}",
            names(&all)
        ),
    };
    Ok(found.id.clone())
}

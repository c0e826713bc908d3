//! What a nodeset's hardware needs: kernel modules, a GPU driver and the fabric's interface.

use std::collections::HashSet;
use std::net::IpAddr;

use crate::read::{List, table};
use crate::report::{Mistake, Report, quoted};
use crate::resolve::nodesets;
use crate::values::{Hostlist, Int, Package, check_chars, string_type};
use crate::{JobScript, Nodeset, ScriptScope};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Equipment {
    /// In the order they are loaded.
    pub modules: Vec<Module>,
    /// The driver's packages. Empty means the usual packages of the node's operating system.
    pub nvidia_driver: Option<Vec<String>>,
    pub fabric: Option<Fabric>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Module {
    /// With `_` in place of `-`, as the kernel spells it.
    pub name: String,
    /// May be empty, or hold spaces.
    pub options: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fabric {
    pub interface: String,
    /// One for each node, or none if the site sets the interface up.
    pub addresses: Vec<IpAddr>,
    pub prefix_length: u32,
    pub mtu: Option<u32>,
    pub rdma_device: Option<String>,
}

string_type! {
    /// A kernel module's name, and then any options, like `"ib_ipoib send_queue_size=256"`.
    KernelModule, |text| {
        let help = "write it like \"ib_ipoib\" or \"ib_ipoib send_queue_size=256\"";
        let mut words = text.split(' ').filter(|word| !word.is_empty());
        let name = words.next().unwrap_or_default();
        word("a module's name", name, "-_", 55, help)?;
        words.try_for_each(|option| word("a module's option", option, "-_=.,:/@()[]", 1000, help))?;
        Ok(text.trim().to_owned())
    }
}

string_type! {
    /// A network interface: up to 15 letters, digits and `-_.`.
    Interface, |text| {
        word("an interface's name", text, "-_.", 15, "write it like \"ib0\"").map(|()| text.to_owned())
    }
}

string_type! {
    /// Devices as UCX names them, like `"mlx5_0:1"`, with commas between them.
    RdmaDevice, |text| {
        word("a device's name", text, "-_.:,", 1000, "write it like \"mlx5_0:1\"").map(|()| text.to_owned())
    }
}

fn word(noun: &str, text: &str, marks: &str, longest: usize, help: &str) -> Result<(), Mistake> {
    check_chars(
        noun,
        text,
        |c| c.is_ascii_alphanumeric() || marks.contains(c),
        help,
    )?;
    if !text.starts_with(char::is_alphanumeric) || text.len() > longest {
        let message = format!(
            "{noun} must start with a letter or a digit, and have at most {longest} characters"
        );
        return Err(Mistake::new(message, help));
    }
    Ok(())
}

table! {
    pub struct EquipmentKeys {
        /// Kernel modules to load, now and at every boot.
        pub kernel_modules: List<KernelModule>,
        /// Whether to install NVIDIA's driver, and load it before slurmd starts. Default: `false`, unless
        /// there is `nvidia_packages`.
        pub nvidia_driver: Option<bool>,
        /// The driver's packages. Default: the standard driver packages of the node's operating system.
        pub nvidia_packages: List<Package>,
        /// The high-speed network, which MPI is configured to use.
        pub fabric: FabricTable,
    }
}

table! {
    pub struct FabricTable {
        /// The fabric's network interface on each node, like `"ib0"`. Required.
        pub interface: Option<Interface>,
        /// Each node's address on the fabric, like `"10.1.0.[1-128]"`. Default: the site configures the interface.
        pub addresses: List<Hostlist>,
        /// The prefix length of those addresses: the `16` of `10.1.0.0/16`. Default: `24`, or `64` for IPv6.
        pub prefix_length: Option<Int<1, 128>>,
        /// The interface's MTU. Default: unchanged.
        pub mtu: Option<Int<68, 65_535>>,
        /// The RDMA device for UCX to use, like `"mlx5_0:1"`. Default: UCX chooses.
        pub rdma_device: Option<RdmaDevice>,
    }
}

/// `table` is the path of a nodeset or a compute host.
pub(crate) fn resolve(
    [table, name]: [&str; 2],
    keys: &EquipmentKeys,
    nodes: &[String],
    report: &mut Report<'_>,
) -> Equipment {
    let mut modules: Vec<Module> = Vec::new();
    for text in keys.kernel_modules.strs() {
        let (module, options) = text.split_once(' ').unwrap_or((text, ""));
        let module = module.replace('-', "_");
        if modules.iter().any(|earlier| earlier.name == module) {
            let message = format!("the kernel module {} is listed twice", quoted(&module));
            let help = "list the module once, with all of its options";
            report.item(&[table, name, "kernel_modules"], text, message, help);
        }
        modules.push(Module {
            name: module,
            options: options.trim().into(),
        });
    }
    let has_driver = keys
        .nvidia_driver
        .unwrap_or(!keys.nvidia_packages.is_empty());
    Equipment {
        modules,
        nvidia_driver: has_driver.then(|| keys.nvidia_packages.strings()),
        fabric: fabric([table, name, "fabric"], &keys.fabric, nodes.len(), report),
    }
}

fn fabric(
    at: [&str; 3],
    table: &FabricTable,
    nodes: usize,
    report: &mut Report<'_>,
) -> Option<Fabric> {
    if !report.has(&at) {
        return None;
    }
    let path = |key| [at[0], at[1], at[2], key];
    let given = nodesets::addresses(&path("addresses"), &table.addresses, nodes, report);
    let addresses = ip_addresses(&given).unwrap_or_else(|bad| {
        report.value(&path("addresses"), bad.message, bad.help);
        Vec::new()
    });
    for key in ["prefix_length", "mtu"] {
        if report.has(&path(key))
            && table.addresses.is_empty()
            && !report.is_invalid(&path("addresses"))
        {
            let message = format!("`{key}` has no effect without `addresses`");
            report.key(&path(key), message, "set `addresses`, or remove the key");
        }
    }
    let is_ipv4 = addresses.iter().any(IpAddr::is_ipv4);
    let prefix_length = table
        .prefix_length
        .map_or(if is_ipv4 { 24 } else { 64 }, Int::u32);
    let network = |address: &IpAddr| super::firewall::first_of(*address, prefix_length);
    if is_ipv4 && prefix_length > 32 {
        report.value(
            &path("prefix_length"),
            "an IPv4 address has only 32 bits",
            "use a prefix length of at most 32, like 16",
        );
    } else if let Some([one, other]) = addresses
        .array_windows()
        .find(|[a, b]| network(a) != network(b))
        && !report.is_invalid(&path("prefix_length"))
    {
        let message = format!("{one} and {other} are not on one /{prefix_length} network");
        report.value(&path("addresses"), message, "set a smaller `prefix_length`");
    }
    let Some(interface) = table.interface.as_deref() else {
        report.missing(&at, "interface", "add it, like `interface = \"ib0\"`");
        return None;
    };
    Some(Fabric {
        interface: interface.into(),
        addresses,
        prefix_length,
        mtu: table.mtu.map(Int::u32),
        rdma_device: table.rdma_device.as_deref().map(String::from),
    })
}

fn ip_addresses(given: &[String]) -> Result<Vec<IpAddr>, Mistake> {
    let mut seen = HashSet::new();
    let parse = |text: &String| match text.parse() {
        Ok(address) if seen.insert(address) => Ok(address),
        Ok(address) => Err(Mistake::new(
            format!("two nodes have the address {address}"),
            "give each node its own address",
        )),
        Err(_) => Err(Mistake::new(
            format!("{} is not an IP address", quoted(text)),
            "write the addresses like \"10.1.0.[1-128]\"",
        )),
    };
    given.iter().map(parse).collect()
}

/// Task prologs that point MPI and NCCL at the fabric, through environment variables that the user has not set.
pub(crate) fn task_prologs(nodesets: &[Nodeset]) -> impl Iterator<Item = JobScript> {
    nodesets.iter().filter_map(|nodeset| {
        let Fabric {
            interface,
            rdma_device,
            ..
        } = nodeset.equipment.fabric.as_ref()?;
        // Open MPI refuses to have both of its lists.
        let mut script = format!(
            "#!/bin/sh\n\
             [ -n \"$OMPI_MCA_btl_tcp_if_include$OMPI_MCA_btl_tcp_if_exclude\" ] ||\n    \
             echo 'export OMPI_MCA_btl_tcp_if_include={interface}'\n"
        );
        let more = [
            ("FI_TCP_IFACE", Some(interface)),
            ("NCCL_SOCKET_IFNAME", Some(interface)),
            ("UCX_NET_DEVICES", rdma_device.as_ref()),
        ];
        script.extend(more.into_iter().filter_map(|(name, value)| {
            Some(format!(
                "[ -n \"${name}\" ] || echo 'export {name}={}'\n",
                value?
            ))
        }));
        Some(JobScript {
            // No name in the file can have a `+`.
            name: format!("fabric+{}", nodeset.name),
            scope: ScriptScope::Task,
            nodesets: vec![nodeset.name.clone()],
            script,
        })
    })
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    #[test]
    fn packages_alone_ask_for_the_driver() {
        let driver = |keys| cluster(keys).nodesets.remove(0).equipment.nvidia_driver;
        assert_eq!(driver(""), None);
        assert_eq!(driver("nvidia_driver = true"), Some(Vec::new()));
        assert_eq!(
            driver("nvidia_packages = 'nvidia-open'"),
            Some(vec!["nvidia-open".into()])
        );
        assert_eq!(
            driver("nvidia_packages = 'nvidia-open'\nnvidia_driver = false"),
            None
        );
    }

    #[test]
    fn mistakes() {
        refused("kernel_modules = '-r nfs' #!!", "must start with a letter");
        refused(
            "kernel_modules = \"a b=1\\ninstall a x\" #!!",
            "a line break",
        );
        refused("kernel_modules = ['a-b', 'a_b c=1'] #!!", "twice");
        refused(
            "fabric = { rdma_device = 'mlx5_0:1' } #!!",
            "has no `interface`",
        );
        refused("fabric.interface = 'ib0; true' #!!", "can't contain `;`");
        for (keys, words) in [
            ("addresses = '10.1.0.[1-3]'", "3 addresses for 2 nodes"),
            ("addresses = 'n[1-2]-ib'", "not an IP address"),
            ("addresses = '10.1.[0-1].1'", "not on one /24 network"),
            (
                "addresses = '10.1.0.[1-2]', prefix_length = 64",
                "only 32 bits",
            ),
            ("mtu = 4092", "without `addresses`"),
        ] {
            refused(
                &format!("fabric = {{ interface = 'ib0', {keys} }} #!!"),
                words,
            );
        }
    }
}

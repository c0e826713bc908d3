//! What a disk needs beyond a sandbox's root: a kernel, a boot loader and its cloud's agent. Pure.

use host::{Desired, File, Packages, Stage};

use super::layer::{Layer, script};

/// Turns the finished root into a disk.
pub const PACK: &str = include_str!("pack.sh");

/// The generic kernel, since the cloud's own lacks the drivers of bare metal and of fabrics.
const BOOT: &str = "cloud-guest-utils dosfstools e2fsprogs fdisk grub-efi-amd64-signed grub-pc-bin \
    initramfs-tools kmod libpam-systemd linux-image-amd64 mtools shim-signed systemd-resolved udev zstd";

pub fn boot(of_roles: &Packages) -> Layer {
    let has = |part| of_roles.names.iter().any(|name| name.contains(part));
    let mut names = Vec::from_iter(BOOT.split_whitespace());
    names.extend((!has("chrony")).then_some("systemd-timesyncd"));
    // With these, drivers are compiled now, and not on each node.
    names.extend(has("dkms").then_some("linux-headers-amd64"));
    layer(
        "kernel",
        of_roles,
        &names,
        &[],
        &["systemd-networkd", "ssh"],
    )
}

pub fn cloud_init(of_roles: &Packages) -> Layer {
    let settings = "datasource_list: [ConfigDrive, OpenStack, NoCloud, None]\n\
        apt: {preserve_sources_list: true}\n";
    let files = [File::new("/etc/cloud/cloud.cfg.d/90-image.cfg", settings)];
    let names = ["cloud-init", "isc-dhcp-client", "netplan.io"];
    layer("cloud-init", of_roles, &names, &files, &[])
}

/// Debian has Google's agent, but not the settings that Google's own images add.
pub fn google(of_roles: &Packages) -> Layer {
    let files = [
        File::new("/usr/local/sbin/gce-guest", include_str!("gce-guest.sh")).mode(0o755),
        File::new(
            "/etc/udev/rules.d/65-gce-disks.rules",
            include_str!("gce-disks.rules"),
        ),
        File::new(
            "/etc/systemd/network/50-gce.network",
            "[Match]\nName=en* eth*\n\n[Network]\nDHCP=ipv4\n\n[DHCPv4]\nUseMTU=yes\nUseDomains=yes\nUseHostname=no\n",
        ),
        File::new(
            "/etc/systemd/system/gce-guest.service",
            "[Unit]\nDescription=Names this VM and grows its root\nWants=network-online.target\nAfter=network-online.target\n\
             Before=google-guest-agent.service google-startup-scripts.service slurmd.service slurmctld.service slurmdbd.service\n\n\
             [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/local/sbin/gce-guest boot\n\n\
             [Install]\nWantedBy=multi-user.target\n",
        ),
    ];
    let names = ["google-guest-agent", "isc-dhcp-client", "nvme-cli"];
    let units = [
        "gce-guest",
        "google-guest-agent",
        "google-startup-scripts",
        "google-shutdown-scripts",
    ];
    layer("Google's agent", of_roles, &names, &files, &units)
}

fn layer(
    title: &'static str,
    of_roles: &Packages,
    names: &[&str],
    files: &[File],
    units: &[&str],
) -> Layer {
    let mut desired = Desired::default();
    let packages = Packages {
        sources: of_roles.sources.clone(),
        versions: of_roles.versions.clone(),
        ..Packages::named(names)
    };
    desired.add(Stage::Base, packages);
    for file in files {
        desired.add(Stage::Base, file.clone());
    }
    let enable = r#"for unit; do systemctl --quiet enable -- "$unit"; done"#;
    let units = units.iter().copied();
    desired.add(Stage::Base, script("set-up of the boot", enable, units));
    Layer { title, desired }
}

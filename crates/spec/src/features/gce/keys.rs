//! The keys that GCE adds to providers, hosts and nodesets.

use super::values::*;
use crate::features::cloud::DiskSize;
use crate::read::{Named, table};
use crate::values::{Duration, Int, Url};

pub type Labels = Named<GceLabelKey, Option<GceLabelValue>>;

table! {
    pub struct GceProviderKeys {
        /// The id of the GCE project. GCE requires it.
        pub project: Option<GceProject>,
        /// The default `engine` of nodesets. Default: `"auto"`.
        pub engine: Option<Engine>,
        /// An existing subnetwork to use. Default: the subnetwork with the same name as `network`.
        pub subnetwork: Option<GceSubnetwork>,
        /// The service account with which the controller creates nodes. Default: the project's default account, unless
        /// there are `credentials`.
        pub service_account: Option<GceServiceAccount>,
        /// Labels for every VM and disk.
        pub labels: Labels,
        /// An emulator to use in place of `https://compute.googleapis.com`. slurmyard sends no credentials to it.
        pub endpoint: Option<Url>,
    }
}

table! {
    pub struct GceMachineKeys {
        /// Whether a nodeset's VMs are Spot VMs. Default: `false`.
        pub spot: Option<bool>,
        /// Whether a nodeset uses on-demand VMs while no Spot VMs are available. Default: `false`.
        pub spot_fallback: Option<bool>,
        /// How a nodeset's VMs are created: by bulk insert, or in managed instance groups, which are for static nodes.
        /// `"auto"` uses managed instance groups with `flex_start`, and bulk insert otherwise. Default: the provider's.
        pub engine: Option<Engine>,
        /// Requests a nodeset's VMs as Flex-start VMs: GCE queues the request, and the VMs then run for at most this
        /// long, from 10 minutes to 7 days.
        pub flex_start: Option<Duration>,
        /// How long a `flex_start` request may be queued. Default: `"2h"`.
        pub flex_start_wait: Option<Duration>,
        /// The reservation that VMs come from. It needs one zone and one machine type.
        pub reservation: Option<GceReservation>,
        /// Whether a nodeset's VMs are placed close together, in its first zone. Default: `false`.
        pub compact: Option<bool>,
        /// Whether Slurm places jobs by the physical hosts that a nodeset's VMs are on. Default: `false`.
        pub topology: Option<bool>,
        /// The TCP port that a managed instance group probes, to repair a VM that hangs. Default: no probes.
        pub health_check_port: Option<Int<1, 65_535>>,
        /// Additional blank disks. Each appears as `/dev/disk/by-id/google-NAME`, and is deleted with the VM.
        pub disks: Named<GceName, DiskTable>,
        /// How many local NVMe SSDs are attached, blank. Default: those that come with the machine type.
        pub local_ssds: Option<Int<0, 32>>,
        /// On GCE, labels for the VMs and disks. They override the provider's `labels`.
        pub labels: Labels,
        /// On GCE, the service account of the VMs. Default: none, except on a controller.
        pub service_account: Option<GceServiceAccount>,
        /// Whether VMs have Secure Boot, a virtual TPM and integrity monitoring. Default: the image's default.
        pub shielded: Option<bool>,
    }
}

table! {
    pub struct DiskTable {
        /// The disk's size. Required.
        pub size: Option<DiskSize>,
        /// The disk's type. Default: `disk_type`.
        pub r#type: Option<GceName>,
        /// Whether the disk keeps its data when a managed instance group repairs the VM. Default: `false`.
        pub preserve: Option<bool>,
    }
}

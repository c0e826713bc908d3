//! Neutron's collections: the fields that a client may set in each, and the defaults.

use serde_json::{Value, json};

use crate::openstack::keystone::PROJECT_ID;
use crate::openstack::schema::{Field, Is, MANY, TEXT, may, must};
use crate::openstack::store::overlay;

pub struct Kind {
    pub collection: &'static str,
    /// The key of a body, and the name of the collection's quota.
    pub singular: &'static str,
    /// The resource's name in errors.
    pub title: &'static str,
    pub at_creation: &'static [Field],
    pub later: &'static [Field],
    defaults: fn() -> Value,
}

const NAME: Field = may("name", TEXT);
const IS_UP: Field = may("admin_state_up", Is::Flag);
const GROUPS: Field = may("security_groups", Is::List(&Is::Uuid, MANY));
const PORT: Field = may("port_id", Is::OrNull(&Is::Uuid));
const GATEWAY: Field = may(
    "external_gateway_info",
    Is::OrNull(&Is::Object(&[may("network_id", Is::Uuid)])),
);
const FIXED_IP: &[Field] = &[may("subnet_id", Is::Uuid), may("ip_address", TEXT)];

static KINDS: [Kind; 7] = [
    Kind {
        collection: "networks",
        singular: "network",
        title: "Network",
        at_creation: &[NAME, IS_UP, may("mtu", Is::AtLeast(68))],
        later: &[NAME, IS_UP],
        defaults: || {
            json!({"name": "", "status": "ACTIVE", "admin_state_up": true, "shared": false,
                "router:external": false, "mtu": 1450, "port_security_enabled": true, "subnets": []})
        },
    },
    Kind {
        collection: "subnets",
        singular: "subnet",
        title: "Subnet",
        at_creation: &[
            NAME,
            must("network_id", Is::Uuid),
            must("ip_version", Is::AtLeast(4)),
            must("cidr", TEXT),
            may("enable_dhcp", Is::Flag),
            may("dns_nameservers", Is::List(&TEXT, 5)),
        ],
        later: &[NAME, may("dns_nameservers", Is::List(&TEXT, 5))],
        defaults: || {
            json!({"name": "", "network_id": null, "ip_version": 4, "cidr": null, "gateway_ip": null,
                "enable_dhcp": true, "dns_nameservers": [], "allocation_pools": [], "host_routes": []})
        },
    },
    Kind {
        collection: "routers",
        singular: "router",
        title: "Router",
        at_creation: &[NAME, IS_UP, GATEWAY],
        later: &[NAME, IS_UP, GATEWAY],
        defaults: || json!({"name": "", "status": "ACTIVE", "admin_state_up": true, "external_gateway_info": null, "routes": []}),
    },
    Kind {
        collection: "ports",
        singular: "port",
        title: "Port",
        at_creation: &[
            NAME,
            IS_UP,
            GROUPS,
            must("network_id", Is::Uuid),
            may("fixed_ips", Is::List(&Is::Object(FIXED_IP), MANY)),
            may(
                "binding:vnic_type",
                Is::OneOf(&[
                    "normal",
                    "direct",
                    "macvtap",
                    "baremetal",
                    "direct-physical",
                ]),
            ),
        ],
        later: &[NAME, IS_UP, GROUPS],
        defaults: || {
            json!({"name": "", "network_id": null, "status": "DOWN", "admin_state_up": true, "device_id": "",
                "device_owner": "", "mac_address": null, "fixed_ips": [], "security_groups": [],
                "allowed_address_pairs": [], "port_security_enabled": true, "binding:vnic_type": "normal"})
        },
    },
    Kind {
        collection: "floatingips",
        singular: "floatingip",
        title: "FloatingIP",
        at_creation: &[must("floating_network_id", Is::Uuid), PORT],
        later: &[PORT],
        defaults: || {
            json!({"status": "DOWN", "floating_network_id": null, "floating_ip_address": null,
                "port_id": null, "fixed_ip_address": null, "router_id": null})
        },
    },
    Kind {
        collection: "security-groups",
        singular: "security_group",
        title: "SecurityGroup",
        at_creation: &[NAME],
        later: &[NAME],
        defaults: || json!({"name": "", "stateful": true, "shared": false, "security_group_rules": []}),
    },
    Kind {
        collection: "security-group-rules",
        singular: "security_group_rule",
        title: "SecurityGroupRule",
        at_creation: &[
            must("security_group_id", Is::Uuid),
            must("direction", Is::OneOf(&["ingress", "egress"])),
            may("ethertype", Is::OneOf(&["IPv4", "IPv6"])),
            may("protocol", Is::OrNull(&Is::OneOf(&["tcp", "udp", "icmp"]))),
            may("port_range_min", Is::OrNull(&Is::AtLeast(0))),
            may("port_range_max", Is::OrNull(&Is::AtLeast(0))),
            may("remote_ip_prefix", Is::OrNull(&TEXT)),
            may("remote_group_id", Is::OrNull(&Is::Uuid)),
        ],
        later: &[],
        defaults: || {
            json!({"security_group_id": null, "direction": null, "ethertype": "IPv4", "protocol": null,
                "port_range_min": null, "port_range_max": null, "remote_ip_prefix": null, "remote_group_id": null})
        },
    },
];

impl Kind {
    pub fn of(collection: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.collection == collection)
    }

    /// A document with every field at the default value.
    pub fn blank(&self) -> Value {
        let mut blank = json!({"id": null, "description": "", "project_id": PROJECT_ID, "tenant_id": PROJECT_ID,
            "tags": [], "revision_number": 0, "created_at": null, "updated_at": null});
        overlay(&mut blank, &(self.defaults)());
        blank
    }
}

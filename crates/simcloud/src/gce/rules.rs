//! The validation rules and defaults for each kind of plain resource.

use serde_json::{Value, json};

use super::addresses::suits_a_subnetwork;
use super::error::{Failure, Kind, Result, require};
use super::json::Json;
use super::{Compute, catalog, link, lists};
use crate::range;

pub fn check_labels(labels: &Value) -> Result<()> {
    require(
        labels.entries().count() <= 64,
        "A resource can have at most 64 labels.",
    )?;
    let plain = |text: &str| {
        text.chars().count() <= 63
            && text
                .chars()
                .all(|c| c.is_lowercase() || c.is_ascii_digit() || "-_".contains(c))
    };
    for (key, value) in labels.entries() {
        if !(plain(key) && plain(value.text()) && key.starts_with(char::is_lowercase)) {
            let why = "Labels take up to 63 lowercase letters, digits, '-' and '_'.";
            return Err(Failure::field(
                "labels",
                format!("{key}={}", value.text()),
                why,
            ));
        }
    }
    Ok(())
}

pub fn check_tags(tags: &Value) -> Result<()> {
    require(tags.items().len() <= 64, "There can be at most 64 tags.")?;
    tags.items()
        .iter()
        .try_for_each(|tag| link::check_name("tags", tag.text()))
}

/// `80` or `1000-2000`.
pub fn ports(text: &str) -> Option<std::ops::RangeInclusive<u16>> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    Some(low.parse().ok()?..=high.parse().ok()?).filter(|range| !range.is_empty())
}

impl Compute {
    pub(super) fn check_resource(&self, path: &str, document: &mut Value) -> Result<()> {
        check_labels(&document["labels"])?;
        require(
            document["description"].text().len() <= 2048,
            "A description can have at most 2048 characters.",
        )?;
        match link::kind(path) {
            "networks" => network(document),
            "subnetworks" => self.subnetwork(document),
            "firewalls" => self.firewall(document),
            "routers" => self.router(document),
            "addresses" => self.address(document),
            "disks" => self.check_disk(path, document),
            "images" => self.custom_image(document),
            "instanceTemplates" => self.template(document),
            "healthChecks" => health_check(document),
            "resourcePolicies" => resource_policy(document),
            _ => reservation(document),
        }
    }

    fn subnetwork(&self, document: &mut Value) -> Result<()> {
        let network = self.depend(document, "network", "networks")?;
        let text = document["ipCidrRange"].text();
        let range = range::parse(text).filter(suits_a_subnetwork);
        let range = range
            .ok_or_else(|| Failure::field("resource.ipCidrRange", text, "Invalid IPv4 range."))?;
        for other in self.document(&network)["subnetworks"].items() {
            let taken = range::parse(self.document(link::stored(other))["ipCidrRange"].text());
            let why = format!(
                "The range {text} conflicts with the subnetwork '{}'.",
                link::stored(other)
            );
            require(
                !taken.is_some_and(|taken| range::overlap(taken, range)),
                &why,
            )?;
        }
        document["gatewayAddress"] = range::nth(range, 1).to_string().into();
        document.default_to("privateIpGoogleAccess", false);
        document.default_to("purpose", "PRIVATE");
        Ok(())
    }

    fn firewall(&self, document: &mut Value) -> Result<()> {
        document.default_to("network", "global/networks/default");
        self.depend(document, "network", "networks")?;
        document.default_to("direction", "INGRESS");
        document.default_to("priority", 1000);
        document.default_to("disabled", false);
        require(
            matches!(document["priority"].number(), Some(0..=65535)),
            "A priority is from 0 to 65535.",
        )?;
        let has = |key: &str| !document[key].items().is_empty();
        require(
            has("allowed") != has("denied"),
            "A firewall rule must either allow or deny.",
        )?;
        let accounts = has("sourceServiceAccounts") || has("targetServiceAccounts");
        require(
            !(accounts && (has("sourceTags") || has("targetTags"))),
            "Tags and service accounts can't be mixed.",
        )?;
        require(
            document["direction"] == "INGRESS" || !has("sourceTags"),
            "An egress rule takes no source tags.",
        )?;
        check_tags(&document["sourceTags"]).and(check_tags(&document["targetTags"]))?;
        for rule in document["allowed"]
            .items()
            .iter()
            .chain(document["denied"].items())
        {
            let protocol = rule["IPProtocol"].text().to_lowercase();
            let known = ["tcp", "udp", "icmp", "esp", "ah", "ipip", "sctp", "all"]
                .contains(&protocol.as_str());
            if !known && protocol.parse::<u8>().is_err() {
                return Err(Failure::field("IPProtocol", protocol, "Unknown protocol."));
            }
            for port in rule["ports"].items() {
                require(
                    ["tcp", "udp", "sctp", "6", "17"].contains(&protocol.as_str()),
                    "Only TCP, UDP and SCTP have ports.",
                )?;
                ports(port.text())
                    .ok_or_else(|| Failure::field("ports", port.text(), "Invalid port range."))?;
            }
        }
        for range in document["sourceRanges"]
            .items()
            .iter()
            .chain(document["destinationRanges"].items())
        {
            if range::parse(range.text()).is_none() && !range.text().contains(':') {
                return Err(Failure::field(
                    "sourceRanges",
                    range.text(),
                    "Must be a CIDR address range.",
                ));
            }
        }
        if document["direction"] == "INGRESS"
            && !(has("sourceRanges") || has("sourceTags") || has("sourceServiceAccounts"))
        {
            document["sourceRanges"] = json!(["0.0.0.0/0"]);
        }
        Ok(())
    }

    fn router(&self, document: &mut Value) -> Result<()> {
        self.depend(document, "network", "networks")?;
        for nat in document.each_mut("nats") {
            link::check_name("resource.nats.name", nat["name"].text())?;
            let manual = nat["natIpAllocateOption"] == "MANUAL_ONLY";
            require(
                !nat["natIpAllocateOption"].is_null(),
                "A NAT needs natIpAllocateOption.",
            )?;
            require(
                manual != nat["natIps"].items().is_empty(),
                "natIps go with MANUAL_ONLY.",
            )?;
            let ranges = &nat["sourceSubnetworkIpRangesToNat"];
            require(
                !ranges.is_null(),
                "A NAT needs sourceSubnetworkIpRangesToNat.",
            )?;
            let listed = ranges == "LIST_OF_SUBNETWORKS";
            require(
                listed != nat["subnetworks"].items().is_empty(),
                "subnetworks go with LIST_OF_SUBNETWORKS.",
            )?;
            for subnetwork in nat.each_mut("subnetworks") {
                self.depend(subnetwork, "name", "subnetworks")?;
            }
        }
        let routers = lists::within(
            &self.documents,
            &format!("{}/routers", self.settings.region_path()),
        );
        let others = routers.map(|(_, other)| other).filter(|other| {
            other["network"] == document["network"] && other["name"] != document["name"]
        });
        let nats: Vec<&Value> = others
            .chain([&*document])
            .flat_map(|router| router["nats"].items())
            .collect();
        let whole = nats
            .iter()
            .any(|nat| nat["sourceSubnetworkIpRangesToNat"] == "ALL_SUBNETWORKS_ALL_IP_RANGES");
        require(
            !whole || nats.len() == 1,
            "A NAT for all subnetworks can't share its network and region with another.",
        )
    }

    fn address(&self, document: &mut Value) -> Result<()> {
        document.default_to("addressType", "EXTERNAL");
        document["status"] = "RESERVING".into();
        if document["addressType"] == "INTERNAL" {
            document.default_to("purpose", "GCE_ENDPOINT");
            return self.depend(document, "subnetwork", "subnetworks").map(drop);
        }
        let plain = document["subnetwork"].is_null() && document["address"].is_null();
        require(
            plain,
            "An external address has no subnetwork, and can't be chosen.",
        )
    }

    fn custom_image(&self, document: &mut Value) -> Result<()> {
        let source = match (
            document["sourceDisk"].is_null(),
            document["sourceImage"].is_null(),
        ) {
            (false, true) => {
                let path = self.depend(document, "sourceDisk", "disks")?;
                let mut users = self.document(&path)["users"]
                    .items()
                    .iter()
                    .map(link::stored);
                if let Some(user) = users.find(|user| self.document(user)["status"] != "TERMINATED")
                {
                    return Err(Failure::in_use(&path, user));
                }
                self.document(&path)["sizeGb"].clone()
            }
            (true, false) => self.source_image(document)?["diskSizeGb"].clone(),
            (true, true) if document["rawDisk"].is_object() => {
                let bytes = self.storage.archive(document["rawDisk"]["source"].text())?;
                document["archiveSizeBytes"] = bytes.to_string().into();
                // The archive is not unpacked, so the disk is assumed to be as large as a stock image's.
                "10".into()
            }
            _ => {
                return Err(Kind::Invalid.because("An image needs one source: a disk or an image."));
            }
        };
        document["diskSizeGb"] = source;
        document["status"] = "PENDING".into();
        Ok(())
    }

    fn template(&self, document: &mut Value) -> Result<()> {
        let properties = &mut document["properties"];
        if properties["machineType"].text().contains('/') {
            return Err(Kind::Internal
                .because("Internal error. A template's machine type is a name, not a URL."));
        }
        self.check_properties(properties)
    }
}

fn network(document: &mut Value) -> Result<()> {
    let automatic = document["autoCreateSubnetworks"].as_bool();
    require(
        automatic.is_some(),
        "Legacy networks can't be made. Set autoCreateSubnetworks.",
    )?;
    require(
        automatic == Some(false),
        "simcloud makes only networks with custom subnetworks.",
    )?;
    document.default_to("mtu", 1460);
    document.default_to("routingConfig", json!({"routingMode": "REGIONAL"}));
    require(
        matches!(document["mtu"].number(), Some(1300..=8896)),
        "The MTU is from 1300 to 8896.",
    )
}

/// The block of a health check that matches the check's `type`.
pub fn probe(check: &Value) -> &Value {
    &check[format!("{}HealthCheck", check["type"].text().to_lowercase())]
}

fn health_check(document: &mut Value) -> Result<()> {
    require(
        probe(document).is_object(),
        "A health check needs a type, and the block that matches it.",
    )?;
    let blocks = document
        .entries()
        .filter(|(key, _)| key.ends_with("HealthCheck"));
    require(
        blocks.count() == 1,
        "A health check has only the block that matches its type.",
    )?;
    require(
        matches!(probe(document)["port"].number(), None | Some(1..=65535)),
        "A port is from 1 to 65535.",
    )?;
    for (key, default, most) in [
        ("checkIntervalSec", 5, 300),
        ("timeoutSec", 5, 300),
        ("healthyThreshold", 2, 10),
        ("unhealthyThreshold", 2, 10),
    ] {
        document.default_to(key, default);
        require(
            document[key]
                .number()
                .is_some_and(|n| (1..=most).contains(&n)),
            &format!("{key} is from 1 to {most}."),
        )?;
    }
    require(
        document["timeoutSec"].number() <= document["checkIntervalSec"].number(),
        "timeoutSec can't be above checkIntervalSec.",
    )
}

fn resource_policy(document: &mut Value) -> Result<()> {
    let policies = document
        .entries()
        .filter(|(key, _)| key.ends_with("Policy"));
    require(
        policies.count() == 1,
        "A resource policy holds exactly one policy.",
    )?;
    let count = document["groupPlacementPolicy"]["vmCount"].number();
    require(
        matches!(count, None | Some(2..=1500)),
        "vmCount is from 2 to 1500.",
    )?;
    document["status"] = "CREATING".into();
    Ok(())
}

fn reservation(document: &mut Value) -> Result<()> {
    let held = &mut document["specificReservation"];
    require(
        held["count"].number() > Some(0),
        "A reservation needs a count.",
    )?;
    let machine_type = catalog::machine_type(held["instanceProperties"]["machineType"].text());
    require(
        machine_type.is_some(),
        "A reservation needs the name of a machine type.",
    )?;
    held["inUseCount"] = "0".into();
    document["status"] = "CREATING".into();
    Ok(())
}

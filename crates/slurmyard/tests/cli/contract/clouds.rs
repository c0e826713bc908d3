//! All that the scenarios know of each provider, and how to look at a cloud behind the cluster's back.

use serde_json::Value;

use crate::support::{Project, Ran, assert_has, eventually};

pub struct Cloud {
    /// The file's provider table.
    pub provider: &'static str,
    /// The keys of a nodeset of small machines.
    pub small: &'static str,
    /// What it says when it has no room, and when a quota of two nodes is met.
    pub stockout: &'static str,
    pub quota: &'static str,
    /// A sandbox has none.
    pub api: Option<Api>,
}

pub struct Api {
    /// Its collection of VMs.
    pub vms: &'static str,
    /// The method that makes nodes.
    pub create: &'static str,
    /// That of `small`, and one with four CPUs. No host has either.
    pub machine_types: [&'static str; 2],
    /// The keys of static nodes that are made in another way than burst ones.
    pub other_engine: &'static str,
    /// The provider's keys for a controller that is on a site's own machines.
    pub from_site: &'static str,
}

pub const SANDBOX: Cloud = Cloud {
    provider: "",
    small: "cpus = 1\nmemory = '1G'",
    stockout: "out of stock",
    quota: "quota of 2 MACHINES",
    api: None,
};

pub const GCE: Cloud = Cloud {
    provider: "
[providers.cloud]
kind = 'gce'
project = 'some-project'
region = 'us-central1'
zones = ['us-central1-a', 'us-central1-b']
",
    small: "machine_type = 'n2d-standard-2'",
    stockout: "does not have enough resources",
    quota: "INSTANCES",
    api: Some(Api {
        vms: "instances",
        create: "bulkInsert",
        machine_types: ["n2d-standard-2", "n2d-standard-4"],
        other_engine: "engine = 'mig'",
        from_site: "network = 'vpn'",
    }),
};

pub const OPENSTACK: Cloud = Cloud {
    provider: "
[providers.cloud]
kind = 'openstack'
image = 'debian-13'
flavor = 'm1.medium'
",
    small: "machine_type = 'm1.small'",
    stockout: "No valid host",
    quota: "Quota exceeded for instances",
    api: Some(Api {
        vms: "servers",
        create: "servers.create",
        machine_types: ["m1.small", "m1.large"],
        other_engine: "",
        from_site: "network = 'vpn'\ncredentials.file = 'controller.yaml'",
    }),
};

impl Cloud {
    /// The cluster is named `g`. `waits` are those of Slurm and the fleet.
    pub fn project(&self, waits: &str, more: &str) -> Project {
        let file = format!("cluster.name = 'g'\n{waits}{}{more}", self.provider);
        match self.api {
            Some(_) => Project::rehearsal(&file),
            None => Project::with(&file),
        }
    }

    pub fn up(&self, waits: &str, more: &str) -> Project {
        let project = self.project(waits, more);
        project.ok("up --yes");
        project
    }

    /// The nodes' machines that really exist, running or not, sorted and joined by spaces.
    pub fn machines(&self, project: &Project) -> String {
        let mut names: Vec<String> = match &self.api {
            Some(api) => project
                .inventory(api.vms)
                .split(' ')
                .map(Into::into)
                .collect(),
            None => {
                let all = std::fs::read_dir(project.path("state/sandbox/g/run/machines"));
                all.unwrap()
                    .map(|entry| entry.unwrap().file_name().into_string().unwrap())
                    .collect()
            }
        };
        names.retain(|name| !name.ends_with("ctl"));
        names.sort();
        names.join(" ")
    }

    #[track_caller]
    pub fn await_machines(&self, project: &Project, names: &str) {
        eventually(names, || self.machines(project));
    }
}

impl Project {
    #[track_caller]
    pub fn inject(&self, fault: &str) {
        let output = self.command("internal simcloud fault").arg(fault).output();
        Ran::from(output.unwrap()).ok();
    }

    /// The names of the resources in a collection, sorted and joined by spaces.
    pub fn inventory(&self, collection: &str) -> String {
        let all: Value = serde_json::from_str(&self.ok("internal simcloud inventory")).unwrap();
        let name = |path: &String| {
            let mut rest = path.split('/').skip_while(|part| *part != collection);
            rest.nth(1).map(String::from)
        };
        let mut names: Vec<String> = all.as_object().unwrap().keys().filter_map(name).collect();
        names.sort_unstable();
        names.join(" ")
    }

    #[track_caller]
    pub fn await_text(&self, part: &str, look: impl Fn() -> String) {
        eventually(part, || {
            Some(look())
                .filter(|text| !text.contains(part))
                .unwrap_or(part.into())
        });
    }

    /// A rehearsal's `down` fails if the provider leaves anything in the cloud.
    #[track_caller]
    pub fn purge(&self) {
        assert_has(&self.ok("down --purge --yes"), "is down");
    }
}

//! VMs made by hand through the API, with no provider and no Slurm.

use std::path::Path;
use std::time::SystemTime;

use host::Console;
use host::command::Run;
use providers::Places;
use serde_json::{Value, json};
use simcloud::RehearsalEnv;
use simcloud::gce::{Existing, Fault, Settings};

use crate::support::{
    BOOT_TIME, Project, Ran, assert_booted_after, assert_has, binary, eventually,
};

const ZONE: &str = "projects/p/zones/r-a";
const SUBNETWORK: &str = "projects/p/regions/r/subnetworks/net";
const METADATA: &str = "curl -sf -H Metadata-Flavor:Google http://10.77.0.1/computeMetadata/v1";

struct Yes;

impl Console for Yes {
    fn progress(&self, _: Option<&str>, _: &str) {}

    fn finished(&self, _: &str) {}

    fn note(&self, _: &str) {}

    fn confirm(&self, _: &str) -> anyhow::Result<()> {
        Ok(())
    }

    fn confirm_name(&self, _: &str) -> anyhow::Result<()> {
        Ok(())
    }
}

struct Cloud {
    stage: RehearsalEnv,
    project: Project,
}

fn open(project: &Project) -> RehearsalEnv {
    let cache = std::env::var("SLURMYARD_CACHE_DIR").unwrap_or("/var/cache/slurmyard".into());
    let places = Places {
        state: project.path("state"),
        cache: cache.into(),
        binary: binary().into(),
    };
    RehearsalEnv::open("test", &places, &Yes).unwrap()
}

impl Cloud {
    /// It has a subnetwork, and a site of one machine.
    fn start() -> Self {
        let project = Project::empty();
        let stage = open(&project);
        stage.keep_up().unwrap();
        let root = stage.sandbox().guest_root(
            spec::Os::default(),
            &["curl".into(), "sudo".into()],
            3,
            &Yes,
        );
        stage
            .set_images([(String::new(), root.unwrap())].into())
            .unwrap();
        let mut settings = Settings::new("p", "r", &["r-a"]);
        settings.site = vec!["head".into()];
        let network = "projects/p/global/networks/net".into();
        settings.existing = vec![Existing::Network {
            network,
            subnetwork: SUBNETWORK.into(),
            range: "172.20.0.0/24".into(),
        }];
        stage
            .await_site(&stage.configure(&settings).unwrap())
            .unwrap();
        Self { stage, project }
    }

    fn access(&self) -> providers::gce::Rehearsal {
        self.stage.for_gce(Path::new(binary()))
    }

    fn call(&self, verb: &str, path: &str, body: &Value) -> Value {
        let url = format!("{}/compute/v1/{ZONE}/{path}", self.access().endpoint);
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let reply = Run::new([
            "curl",
            "-s",
            "--noproxy",
            "*",
            "-X",
            verb,
            "-d",
            &body,
            &url,
        ])
        .stdout();
        serde_json::from_str(&reply.unwrap()).unwrap()
    }

    fn get(&self, path: &str) -> Value {
        self.call("GET", path, &Value::Null)
    }

    #[track_caller]
    fn change(&self, verb: &str, path: &str, body: &Value) {
        let reply = self.call(verb, path, body);
        let operation = format!(
            "operations/{}",
            reply["name"].as_str().unwrap_or_else(|| panic!("{reply}"))
        );
        eventually("\"DONE\"", || self.get(&operation)["status"].to_string());
        assert_eq!(self.get(&operation)["error"], Value::Null);
    }

    fn key(&self, user: &str) -> String {
        let key = std::fs::read_to_string(self.stage.sandbox().keys().join("operator.pub"));
        format!("{user}:{}", key.unwrap())
    }

    fn make(&self, name: &str, script: &str, more: &Value) {
        let item = |key, value: &str| json!({"key": key, "value": value});
        let image = json!({"sourceImage": "projects/debian-cloud/global/images/family/debian-13"});
        let mut vm = json!({"name": name, "machineType": format!("{ZONE}/machineTypes/e2-small"),
            "disks": [{"boot": true, "autoDelete": true, "initializeParams": image},
                {"deviceName": "state", "source": format!("{ZONE}/disks/state")}],
            "networkInterfaces": [{"subnetwork": SUBNETWORK, "networkIP": "172.20.0.9", "accessConfigs": [{}]}],
            "metadata": {"items": [item("ssh-keys", &self.key("ann")), item("startup-script", script), item("enable-guest-attributes", "TRUE")]}});
        vm.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        self.change("POST", "instances", &vm);
    }

    #[track_caller]
    fn await_output(&self, name: &str, line: &str, times: usize) {
        eventually("seen", || {
            let output = self
                .get(&format!("instances/{name}/serialPort"))
                .to_string();
            if output.matches(line).count() == times {
                "seen".into()
            } else {
                output
            }
        });
    }

    /// Trusts only the host keys that the API shows for `vm`, and the site's.
    fn ssh(&self, login: &str, script: &str) -> Ran {
        let keys = self.stage.sandbox().keys();
        let mut known = std::fs::read_to_string(keys.join("known_hosts")).unwrap();
        let published = self.get("instances/vm/getGuestAttributes?queryPath=hostkeys/");
        for item in published["queryValue"]["items"]
            .as_array()
            .into_iter()
            .flatten()
        {
            known += &format!(
                "sandbox {} {}\n",
                item["key"].as_str().unwrap(),
                item["value"].as_str().unwrap()
            );
        }
        std::fs::write(self.project.path("known"), known).unwrap();
        let mut ssh = self.project.program("ssh");
        ssh.args([
            "-F",
            "none",
            "-oBatchMode=yes",
            "-oIdentityAgent=none",
            "-oConnectTimeout=30",
        ]);
        ssh.args([
            "-oUserKnownHostsFile=known",
            "-oHostKeyAlias=sandbox",
            "-oStrictHostKeyChecking=yes",
        ]);
        ssh.arg(format!("-oProxyCommand={}", self.access().proxy_command));
        ssh.arg("-i")
            .arg(keys.join("operator"))
            .args([login, script]);
        ssh.output().unwrap().into()
    }

    fn status(&self, name: &str) -> String {
        self.get(&format!("instances/{name}"))["status"]
            .as_str()
            .unwrap_or("gone")
            .into()
    }
}

#[test]
#[ignore = "needs root"]
fn a_vm_is_a_machine_that_behaves_as_googles_do() {
    let mut cloud = Cloud::start();
    cloud.change("POST", "disks", &json!({"name": "state", "sizeGb": "10"}));
    let script =
        "#!/bin/sh\necho boot >>/dev/disk/by-id/google-state/boots; echo hello from $(hostname)";
    let spot = json!({"scheduling": {"provisioningModel": "SPOT"}, "serviceAccounts": [{"email": "default"}]});
    cloud.make("vm", script, &spot);
    let greeting = "startup-script: hello from vm";
    cloud.await_output("vm", greeting, 1);

    let vm = cloud.get("instances/vm");
    let ann = format!(
        "ann@{}",
        vm["networkInterfaces"][0]["accessConfigs"][0]["natIP"]
            .as_str()
            .unwrap()
    );
    eventually("root", || {
        cloud.ssh(&ann, "sudo whoami").stdout.trim().into()
    });
    assert_has(
        &cloud.ssh(&ann, "ip -br address show eth0").ok(),
        "172.20.0.9/24",
    );
    assert_eq!(
        cloud.ssh(&ann, &format!("{METADATA}/instance/id")).ok(),
        vm["id"]
    );
    assert_has(
        &cloud.ssh(&ann, "getent -s dns hosts vm").ok(),
        "172.20.0.9",
    );
    cloud.ssh(&ann, "getent hosts head").fails(2);
    let mut metadata = vm["metadata"].clone();
    metadata["items"][0]["value"] = ["ann", "bob", "root"]
        .map(|user| cloud.key(user))
        .concat()
        .into();
    cloud.change("POST", "instances/vm/setMetadata", &metadata);
    eventually("root", || {
        cloud.ssh("bob@vm", "sudo whoami").stdout.trim().into()
    });
    assert_has(
        &cloud.ssh("root@vm", "true").fails(255),
        "Permission denied",
    );

    let list = |endpoint: &str| {
        format!(
            "curl -s --noproxy '*' -o /dev/null -w %{{http_code}} {endpoint}/compute/v1/{ZONE}/instances"
        )
    };
    let inside = list(&cloud.access().endpoint_inside);
    assert_eq!(
        cloud.ssh(&ann, &format!("sudo {inside}; {inside}")).ok(),
        "200403"
    );
    assert_eq!(cloud.ssh("root@head", &inside).ok(), "403");
    let as_nobody = Run::new([
        "setpriv",
        "--reuid=65534",
        "sh",
        "-c",
        &list(&cloud.access().endpoint),
    ]);
    assert_eq!(as_nobody.stdout().unwrap().trim(), "403");

    let reach =
        "timeout 3 bash -c '</dev/tcp/172.20.0.9/22' 2>/dev/null && echo open || echo closed";
    assert_eq!(cloud.ssh("root@head", reach).ok(), "open");
    cloud.stage.inject(&Fault::CutLink).unwrap();
    eventually("closed", || cloud.ssh("root@head", reach).ok());
    cloud.stage.inject(&Fault::Clear).unwrap();

    // The supervisor is replaced, and the machine carries on.
    let before = cloud.access().endpoint;
    std::fs::remove_file(cloud.stage.sandbox().dir().join("run/socket/socket")).unwrap();
    cloud.stage = open(&cloud.project);
    assert_ne!(cloud.access().endpoint, before);
    let boots = "wc -l </dev/disk/by-id/google-state/boots";
    assert_eq!(cloud.ssh(&ann, boots).ok(), "1");

    cloud.stage.inject(&Fault::Hang("vm".into())).unwrap();
    cloud.stage.inject(&Fault::Reset("vm".into())).unwrap();
    cloud.await_output("vm", greeting, 2);
    eventually("2", || cloud.ssh(&ann, boots).stdout.trim().into());
    let asked = SystemTime::now();
    cloud.ssh(&ann, "sudo systemctl reboot");
    cloud.await_output("vm", greeting, 3);
    eventually("0", || cloud.ssh(&ann, "true").code.to_string());
    assert_booted_after(asked, &cloud.ssh(&ann, BOOT_TIME).ok());

    let flag = format!("{METADATA}/instance/preempted");
    let tag = cloud
        .ssh(&ann, &format!("{flag} -o /dev/null -w %header{{etag}}"))
        .ok();
    let notice = "/dev/disk/by-id/google-state/notice";
    cloud
        .ssh(
            &ann,
            &format!("sudo systemd-run {flag}'?wait_for_change=true&last_etag={tag}' -o {notice}"),
        )
        .ok();
    let preempt = |seconds| {
        cloud
            .stage
            .inject(&Fault::Preempt {
                vm: "vm".into(),
                notice_seconds: Some(seconds),
            })
            .unwrap()
    };
    preempt(3600);
    eventually("TRUE", || cloud.ssh(&ann, &format!("cat {notice}")).stdout);
    preempt(0);
    eventually("TERMINATED", || cloud.status("vm"));
    cloud.change("DELETE", "instances/vm", &Value::Null);

    let script = "cd /dev/disk/by-id/google-state; echo found $(wc -l <boots) $(cat notice); until [ -e /shared/off ]; do sleep 0.1; done; systemctl poweroff";
    cloud.make("next", script, &json!({}));
    cloud.await_output("next", "found 3 TRUE", 1);
    cloud.ssh("root@head", "touch /shared/off").ok();
    eventually("TERMINATED", || cloud.status("next"));

    cloud.stage.end(true, &Yes).unwrap();
    assert!(!cloud.project.path("state/rehearsal").exists());
}

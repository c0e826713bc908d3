//! Clusters without Slurm, on a rehearsal.

mod crowd;
mod host_factory;

use serde_json::Value;

use crate::support::{Project, assert_has, assert_lacks, eventually};

const FILE: &str = "
cluster = { name = 'g', scheduler = 'none' }
fleet.retry_after = '10s'
[providers.google]
kind = 'gce'
project = 'some-project'
region = 'us-central1'
zones = ['us-central1-a', 'us-central1-b']
[nodesets.real]
static = 1
burst = 4
spot = true
[nodesets.sim]
burst = 100
machine_type = ['n2-standard-2', 'n2d-standard-2']
spot = true
spot_fallback = true
ready_when = 'running'
labels.rehearse = 'no-machine'
[hooks.start]
nodesets = ['real']
run = 'echo \"$SLURMYARD_HOST of $SLURMYARD_NODESET\" >/var/tmp/started'
";

/// A grid whose control host has the plug-in in /srv/hf.
struct Grid(Project);

impl Grid {
    fn up(file: &str) -> Self {
        let grid = Self(Project::rehearsal(file));
        grid.0.ok("up --yes");
        grid.0.ok("grid plugin --out hf");
        grid.copy_plugin();
        grid
    }

    fn copy_plugin(&self) {
        let mut copy = self.0.program("sh");
        let script = r#"tar c hf | "$0" --rehearse exec -- tar x -C /srv"#;
        let copied = copy.args(["-c", script, crate::support::binary()]).output();
        crate::support::Ran::from(copied.unwrap()).ok();
    }

    /// The status and the body, as a caller with curl and the token gets them.
    fn curl(&self, path: &str, more: &str) -> (u16, String) {
        let said = self.0.root(
            "ctl",
            &format!(
                "cd /srv/hf/conf; curl -sS --retry 30 --retry-connrefused --noproxy '*' --cacert ca.pem -w '%{{http_code}}' \
                 --oauth2-bearer \"$(cat token)\" {more} https://ctl:6816{path}"
            ),
        );
        let (body, status) = said.split_at(said.len() - 3);
        (status.parse().unwrap(), body.into())
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        let (status, body) = self.curl(path, "");
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The names of a nodeset's VMs, as the cloud has them.
    fn vms(&self, nodeset: &str) -> Vec<String> {
        let all: Value = serde_json::from_str(&self.0.ok("internal simcloud inventory")).unwrap();
        let names = all.as_object().unwrap().keys();
        let names = names.filter_map(|path| Some(path.split_once("/instances/")?.1.to_owned()));
        let mut names =
            Vec::from_iter(names.filter(|name| name.starts_with(&format!("g-{nodeset}-"))));
        names.sort();
        names
    }

    fn kill_daemon(&self) {
        self.0
            .root("ctl", "systemctl kill --signal=KILL slurmyard-daemon");
    }

    fn check_machines_and_refusals(&self) {
        let project = &self.0;
        project.ok("plan --exit-code");
        assert_has(&project.ok("up"), "nothing to change");
        assert_eq!(
            project.root("g-real-0", "cat /var/tmp/started"),
            "g-real-0 of real"
        );
        for machine in ["ctl", "g-real-0"] {
            let running = project.root(machine, "cat /proc/[0-9]*/comm || true");
            for program in ["slurmd", "slurmctld", "munged", "mariadbd"] {
                assert_lacks(&running, program);
            }
        }
        assert_eq!(project.json("status")["state"], "up");
        assert_has(&project.ok("doctor"), "healthy");
        assert_eq!(project.json("explain g-real-0")["state"], "ready");
        assert_has(&project.ok("explain g-real-1"), "The node is off");

        let put = |body: &str, more: &str| {
            self.curl(
                "/v1/nodesets/real/demand",
                &format!("-X PUT -d '{body}' {more}"),
            )
        };
        assert_eq!(put(r#"{"count": 2}"#, "--oauth2-bearer wrong").0, 401);
        for (body, words) in [
            (r#"{"count": "2"}"#, "line 1 column 13"),
            (r#"{"count": 6}"#, "only 5 machines"),
            (r#"{"count": 2, "busy": ["g-rael-1"]}"#, "busy[0]"),
        ] {
            let (status, said) = put(body, "");
            assert_eq!(status, 400);
            assert_has(&said, words);
        }
        assert_has(&project.run("scale nope 1").fails(2), "no nodeset");
        assert_eq!(self.get("/v1/requests"), serde_json::json!([]));
    }

    fn check_down(&self) {
        let project = &self.0;
        project.ok("scale sim 3 --wait");
        project.ok(&format!("scale sim 3 --busy {}", self.vms("sim")[0]));
        assert_has(&project.run("down").stderr, "is busy or on lease");
        let file = project.read("cluster.toml");
        project.edit("[nodesets.sim]", "[nodesets.renamed]");
        assert_has(
            &project.run("up --yes").fails(1),
            "free it or return it first",
        );
        project.write(&file);
        // A rehearsal's `down` fails if the provider leaves anything in the cloud.
        assert_has(&project.ok("down --purge --yes"), "is down");
    }
}

#[test]
#[ignore = "needs root"]
fn a_grid_serves_host_factory_and_a_count() {
    let grid = Grid::up(FILE);
    grid.check_machines_and_refusals();
    grid.check_host_factory();
    grid.check_crowd(60);
    grid.check_down();
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn five_thousand_machines_come_through_stockouts_and_preemptions() {
        let grid = Grid::up(&FILE.replace("burst = 100", "burst = 6000"));
        grid.check_crowd(5000);
        grid.0.ok("scale sim 10 --wait");
        grid.0.ok("down --yes");
        grid.0.ok("up --yes");
        // The host is new, and the folder that callers had still serves.
        grid.copy_plugin();
        eventually("0", || grid.get("/v1/nodesets")[1]["ready"].to_string());
        assert_eq!(grid.vms("sim"), [""; 0]);
        grid.check_down();
    }

    #[test]
    #[ignore = "needs root"]
    fn a_grid_on_openstack_takes_the_operators_token() {
        let grid = Grid::up(
            "cluster = { name = 'g', scheduler = 'none' }
            providers.site = { kind = 'openstack', cloud = 'c', image = 'debian-13', flavor = 'm1.medium' }
            nodesets.real.burst = 2",
        );
        let project = &grid.0;
        std::fs::write(project.path("token.txt"), "our-own\r\n").unwrap();
        project.append("grid.token = { file = 'token.txt' }");
        project.ok("up --yes");
        assert_eq!(grid.curl("/v1/nodesets", "").0, 401);
        let demand = r#"--oauth2-bearer our-own -X PUT -d '{"count": 1}'"#;
        assert_eq!(grid.curl("/v1/nodesets/real/demand", demand).0, 200);

        project.ok("grid plugin --out hf");
        grid.copy_plugin();
        eventually("1", || grid.get("/v1/nodesets")[0]["ready"].to_string());
        assert_has(&project.ok("down --purge --yes"), "is down");
    }
}

#[test]
fn each_kind_of_cluster_refuses_the_others_commands() {
    let project = Project::empty();
    project.ok("init grid");
    assert_has(&project.ok("check"), "100 nodes");
    for command in ["tenants", "verify", "backup", "rotate", "report 1"] {
        assert_has(&project.run(command).fails(2), "needs Slurm");
    }
    project.ok("render --out files --host demo-workers-0");
    assert!(
        project
            .path("files/demo-workers-0/etc/slurmyard/hooks/start")
            .exists()
    );
    assert!(!project.path("files/demo-workers-0/etc/munge").exists());

    project.write("cluster.name = 'c'\nnodesets.a.burst = 1");
    assert_has(&project.run("scale a 1").fails(2), "scheduler = \"none\"");
}

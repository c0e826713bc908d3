//! A controller on a site's own machines, bursting into a cloud.

use super::clouds::Cloud;
use crate::sandbox::elastic::impatient;
use crate::support::assert_has;

const SITE: &str = "
[providers.metal]
kind = 'ssh'
[hosts.head]
roles = ['control']
[shares.home]
[nodesets.own]
names = 'n1'
[nodesets.away]
provider = 'cloud'
names = 'c[1-2]'
burst = 2
[partitions.batch]
nodesets = ['own', 'away']
isolate = 'user'
";

pub fn a_site_fills_its_own_nodes_first_and_sits_out_a_link_outage(cloud: &Cloud) {
    let api = cloud.api.as_ref().unwrap();
    let project = cloud.project(&impatient(), &format!("{}\n{SITE}", api.from_site));
    project.ok("up --yes");
    project.ok("plan --exit-code");
    project.await_state("n1", "idle");
    assert_eq!(project.user("srun hostname"), "n1");
    assert_eq!(project.inventory(api.vms), "");
    assert_eq!(project.user("srun -N2 hostname | sort | xargs"), "c1 c2");
    // A cloud's node is cleaned like any other.
    project
        .user("srun -w c1 touch /run/lock/left; srun --exclusive -w c1 test ! -e /run/lock/left");
    project.shell("--user u1", "srun -N3 -I5 true").fails(1);

    let machines = ["c1", "c2"].map(|node| project.machine(node));
    project.inject("cut_link");
    project.await_text("link is down", || project.ok("status"));
    project.await_text("down", || project.node("c1", "state"));
    std::thread::sleep(std::time::Duration::from_secs(15));
    project.ok("fault clear");
    assert_eq!(project.user("srun -N2 hostname | sort | xargs"), "c1 c2");
    assert_eq!(["c1", "c2"].map(|node| project.machine(node)), machines);

    project.edit("[fleet]", "[fleet]\nspan_sites = true");
    project.ok("up");
    assert_has(
        &project.user("srun -N3 hostname | sort | xargs"),
        "c1 c2 n1",
    );
    let file = project.read("cluster.toml");
    project.edit(
        "provider = 'cloud'\nnames = 'c[1-2]'\nburst = 2",
        "provider = 'cloud'\nstatic = 0",
    );
    project.ok("up");
    cloud.await_machines(&project, "");
    project.write(&file);
    project.purge();
}

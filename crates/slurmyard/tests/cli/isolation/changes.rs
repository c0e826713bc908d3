//! Changing the policy of a cluster that has jobs.

use super::Tenants;
use crate::support::{assert_has, assert_lacks, eventually};

pub fn of_the_policy(cluster: &Tenants) {
    let project = &cluster.0;
    let site_says = || cluster.try_submit("u1", "--comment=refuse").fails(1);
    let running = cluster.start("u1", "-p ci -w n1");

    // Slurm goes by the script's time. To it, the next `up` is no later than the last.
    cluster.root("touch -d '1 hour' /etc/slurm/job_submit.lua");
    assert_has(&site_says(), "the site says 1");
    project.edit("says 1", "says 2");
    project.edit("[slurm.conf]", "[slurm.conf]\nPrivateData = 'jobs'");
    project.ok("up");
    assert_has(&site_says(), "the site says 2");
    let seen = cluster
        .by("u2", "slurmyard tenants; slurmyard tenants --audit")
        .ok();
    assert_has(&seen, "(hidden)");
    assert_has(&seen, "that Slurm lets you see");
    assert_lacks(&seen, "u1");
    assert_has(&cluster.by("u1", "slurmyard tenants").ok(), "user:u1");

    let file = project.read("cluster.toml");
    project.edit("function slurm_job_modify(", "function slurm_job_modify((");
    project.run("up").fails(1);
    assert_has(&site_says(), "the site says 2");
    assert_eq!(cluster.field(&running, "State"), "RUNNING");
    project.write(&file);

    let queued = cluster.submit("u2", "--begin=now+1day");
    project.edit("open = {", "open = { isolate = 'group',");
    let plan = project.run("plan").fails(1);
    assert_has(
        &plan,
        &format!("job {queued} was queued under another `isolate`"),
    );
    assert_has(&plan, "change tenant isolation policy");
    project.write(&file);

    // Had it slipped in as the policy changed, the daemon would catch it.
    let rules = "/etc/slurmyard/isolation.json";
    let tighten = format!(r#"sed -i 's/"ci":/"open": "group", &/' {rules}"#);
    cluster.root(&format!("{tighten}; systemctl restart slurmyard-daemon"));
    eventually("JobHeldAdmin", || cluster.field(&queued, "Reason"));
    eventually(proto::tenants::HOLD_NOTE, || {
        cluster.field(&queued, "admin_comment")
    });
    cluster.clear();
    let loosen = format!(r#"sed -i 's/"open": "group", //' {rules}"#);
    cluster.root(&format!("{loosen}; systemctl restart slurmyard-daemon"));
}

//! Jobs' private folders on a scratch, and the site's keys for Slurm's smaller files.

use crate::support::{Project, assert_has, eventually};

const FILE: &str = "
cluster.name = 'scratch'
users.u1.uid = 2001
partitions.ci = { nodesets = 'cpu', isolate = 'user' }
slurm.job_container.Dirs = ['/tmp', '/dev/shm', '/srv']
slurm.mpi.PMIxEnv = 'SITE=1'
slurm.oci.RunTimeRun = 'true %b'

[hosts.ctl]
roles = ['control', 'accounting', 'storage']

[nodesets.cpu]
names = 'n1'
";

#[test]
#[ignore = "needs root"]
fn a_scratch_is_cleaned_and_moves_only_when_its_node_is_empty() {
    let project = Project::with(FILE);
    project.ok("up");
    let node = |script: &str| project.root("n1", script);
    assert_eq!(project.user("srun printenv SITE"), "1");
    let sent = "cat /var/spool/slurmd/conf-cache/oci.conf 2>&1 || true";
    assert_has(&node(sent), "RunTimeRun=\"true %b\"");

    let start = || {
        let job = project.user("sbatch --parsable -o /dev/null --wrap 'sleep 3000'");
        eventually("RUNNING", || project.user("squeue -h -o %T"));
        job
    };
    let within = |job: &str, script: &str| {
        project.user(&format!("srun --overlap --jobid={job} sh -ec '{script}'"))
    };
    let job = start();
    within(&job, "echo kept >/srv/mine");
    node("mkdir /local; mount -t tmpfs none /local; touch /local/roots");
    project.edit("names = 'n1'", "names = 'n1'\nscratch = '/local'");
    project.edit("slurm.oci.RunTimeRun = 'true %b'", "");
    project.run("up --drain-timeout 1s").fails(1);
    assert_eq!(within(&job, "cat /srv/mine"), "kept");
    project.user(&format!("scancel {job}"));
    project.ok("up");
    assert_has(&project.ok("plan --exit-code"), "Nothing to change");
    eventually("false", || node(sent).contains("RunTimeRun").to_string());

    let job = start();
    within(&job, "touch /tmp/private; mkdir /local/public");
    assert_has(
        &node("find /local -name private"),
        "/local/slurm-job-tmp/scratch.n1/",
    );
    project.user(&format!("scancel {job}"));
    let left = || node("find /local -ignore_readdir_race -user u1 || true");
    eventually("", left);
    eventually("idle", || project.user("sinfo -h -o %T"));
    node("test -e /local/roots; umount --lazy /local");
    assert_has(
        &project.run("up").fails(1),
        "the scratch /local is not mounted",
    );
    assert_eq!(node("ls -A /local"), "");

    // Other nodes see a share, so only the jobs' own folders are deleted there.
    project.edit("'/local'", "'/work'");
    project.append("[shares.work]\npath = '/work'\nmode = '1777'");
    project.ok("up");
    let made = "touch /tmp/private /work/kept; findmnt -no SOURCE /tmp";
    assert_has(
        &project.user(&format!("srun sh -ec '{made}'")),
        "/slurm-job-tmp/scratch.n1/",
    );
    eventually("idle", || project.user("sinfo -h -o %T"));
    eventually("/work/kept", || {
        node("find /work -ignore_readdir_race -user u1 || true")
    });

    project.edit("scratch = '/work'", "");
    project.ok("up");
    project.user("srun touch /tmp/private");
    assert_eq!(node("ls -A /work/slurm-job-tmp"), "");
}

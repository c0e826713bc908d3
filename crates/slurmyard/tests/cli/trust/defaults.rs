//! Defaults that are safe for jobs.

use std::fs;

use crate::contract::clouds::GCE;
use crate::sandbox::elastic::QUICK;
use crate::support::{BOOT_TIME, Project, REPOSITORY, assert_has, assert_lacks, eventually};

const CLUSTER: &str = r#"
[cluster]
name = "test"

[hosts.ctl]
roles = ["control"]

[hosts.db]
roles = ["accounting"]

[users.u1]

[nodesets.gpu]
names = "n1"
cpus = 1
memory = "1G"
gpus = 2
gres = { shard = 4 }

[partitions.all]
nodesets = ["gpu"]

[slurm.conf]
SlurmctldLogFile = "/var/log/ctld.log"
SlurmSchedLogFile = "/run/sched/sched.log"
SlurmSchedLogLevel = 1
SlurmdLogFile = "/srv/logs/%h/%n.log"
JobCompType = "jobcomp/filetxt"

[slurm.dbd]
LogFile = "/srv/logs/dbd.log"
DebugLevel = "debug2"

[files.plugin]
path = "/usr/local/src/greet.c"
content = '''
#include <stdio.h>
const char plugin_name[] = "greet", plugin_type[] = "spank";
const unsigned int plugin_version = VERSION;
int slurm_spank_local_user_init(void *job, int count, char **words) { return puts("submit host") < 0; }
int slurm_spank_task_init(void *job, int count, char **words) { puts("node"); return fflush(stdout); }
'''

[hooks.plugin]
roles = ["control", "compute"]
run = '''
version=$(dpkg-query -Wf '${Version}' slurm-client | awk -F'[.-]' '{ print $1 * 65536 + $2 * 256 + $3 }')
cc -shared -fPIC -DVERSION="$version" -o /usr/local/lib/greet.so /usr/local/src/greet.c
'''
"#;

#[test]
#[ignore = "needs root"]
fn jobs_logs_and_services_work_as_a_site_expects() {
    let project = Project::with(CLUSTER);
    project.ok("up --yes");
    project.ok("plan --exit-code");

    a_job_sees_later_mounts_and_leaves_nothing(&project);
    a_shard_is_part_of_a_gpu(&project);
    project.user("scancel $(sbatch --parsable -H -p all -a 1-10000 --wrap true)");
    logs_are_written_and_rotated(&project);
    the_database_listens_only_where_the_controller_looks(&project);
    services_return_after_a_reboot(&project);

    project.append(
        "[files.spank]\npath = '/etc/slurm/plugstack.conf.d/greet.conf'\n\
         roles = ['control', 'compute']\ncontent = \"required /usr/local/lib/greet.so\\n\"",
    );
    project.ok("up --yes");
    assert_eq!(project.user("srun true | sort"), "node\nsubmit host");
    assert_lacks(&project.root("ctl", "cat /var/log/ctld.log"), "glob");
}

fn a_job_sees_later_mounts_and_leaves_nothing(project: &Project) {
    let job = project.start_job("");
    let within =
        |script: &str| project.user(&format!("srun --overlap --jobid={job} sh -ec '{script}'"));
    within("touch /tmp/mine /var/tmp/mine /dev/shm/mine");
    project.root(
        "n1",
        "mkdir /mnt/late; mount -t tmpfs none /mnt/late; echo seen >/mnt/late/file",
    );
    assert_eq!(within("cat /mnt/late/file"), "seen");
    assert_eq!(
        project.root("n1", "find /tmp /var/tmp /dev/shm -name mine"),
        ""
    );
    project.finish_job(&job);
    assert_eq!(
        project.user("srun find /tmp /var/tmp /dev/shm -name mine"),
        ""
    );
    eventually("", || {
        project.root(
            "n1",
            "find /var/spool/slurm-job-tmp -name mine 2>&1 || true",
        )
    });
}

fn a_shard_is_part_of_a_gpu(project: &Project) {
    let said = project.user(
        "srun --gres=shard:1 sh -c 'echo CUDA=$CUDA_VISIBLE_DEVICES; cat /dev/sandbox-gpu* 2>&1 || true'",
    );
    assert_has(&said, "CUDA=0");
    // A stand-in that may be opened has no driver behind it.
    assert_has(&said, "No such device");
    assert_has(&said, "Operation not permitted");
}

fn logs_are_written_and_rotated(project: &Project) {
    let logs = [
        ("ctl", "/var/log/ctld.log"),
        ("ctl", "/run/sched/sched.log"),
        ("ctl", "/var/log/slurm_jobcomp.log"),
        ("db", "/srv/logs/dbd.log"),
        ("n1", "/srv/logs/n1/n1.log"),
    ];
    let is_written = |(machine, path): (&str, &str)| {
        eventually("0", || {
            project.user("srun true");
            let test = project.shell(&format!("--on {machine}"), &format!("test -s {path}"));
            test.code.to_string()
        })
    };
    logs.into_iter().for_each(is_written);
    for machine in ["ctl", "db", "n1"] {
        let said = project.root(machine, "logrotate -f /etc/logrotate.conf 2>&1 || true");
        assert_lacks(&said, "duplicate");
    }
    for (machine, path) in logs {
        project.root(machine, &format!("test -s {path}.1"));
        is_written((machine, path));
    }
}

fn the_database_listens_only_where_the_controller_looks(project: &Project) {
    let own = project.root("db", "hostname -I | cut -d' ' -f1");
    assert_eq!(
        project.root(
            "db",
            "ss -Hltn sport = :3306 | awk '{ print $4 }' | grep -v ^127"
        ),
        format!("{own}:3306")
    );
    project.ok("backup");
}

fn services_return_after_a_reboot(project: &Project) {
    for machine in ["db", "n1", "ctl"] {
        let booted = project.root(machine, BOOT_TIME);
        project.shell(&format!("--on {machine}"), "systemctl --no-block reboot");
        eventually("true", || {
            let now = project.shell(&format!("--on {machine}"), BOOT_TIME);
            (now.code == 0 && now.stdout.trim() != booted).to_string()
        });
        eventually("active", || {
            let ssh = project.shell(&format!("--on {machine}"), "systemctl is-active ssh");
            ssh.stdout.trim().into()
        });
    }
    eventually("0", || {
        let sched = project.shell("--on ctl", "test -s /run/sched/sched.log && scontrol ping");
        sched.code.to_string()
    });
    eventually("", || {
        let plan = project.run("plan");
        match plan.code == 0 && !plan.stdout.contains("service") {
            true => String::new(),
            false => plan.stdout + &plan.stderr,
        }
    });
}

#[test]
#[ignore = "needs root"]
fn logging_out_leaves_a_jobs_semaphores() {
    let project = Project::with(
        "cluster.name = 'test'\n[users.u1]\n\
         [hosts.one]\nroles = ['control', 'login', 'compute']\npackages = ['libpam-systemd']\n\
         [hooks.logind]\nrun = 'systemctl unmask systemd-logind; systemctl start systemd-logind'",
    );
    project.ok("up --yes");
    let job = project.start_job("");
    project.user(&format!("srun --overlap --jobid={job} ipcmk -S 1"));
    let users = || {
        project.root(
            "one",
            "loginctl list-users --no-legend | grep -c u1 || true",
        )
    };
    assert_has(&project.ok("ssh --user u1 -- loginctl list-users"), "u1");
    eventually("0", users);
    assert_eq!(project.root("one", "ipcs -s | grep -c u1"), "1");
    project.finish_job(&job);
}

#[test]
#[ignore = "needs root"]
fn on_gce_no_user_lands_in_a_privileged_group_and_only_nodes_get_the_shares() {
    let project = GCE.up(
        QUICK,
        "[users.first]\nuid = 1000\n[users.second]\nuid = 1001\n\
         [nodesets.c]\nnames = 'c1'\nstatic = 1",
    );
    let open = "getent group google-sudoers docker lxd | awk -F: '$3 >= 1000'";
    for machine in ["ctl", "c1"] {
        assert_eq!(project.root(machine, open), "");
        let sudo = project.shell(&format!("--on {machine} --user first"), "sudo -n true");
        assert_has(&sudo.fails(1), "sudo");
    }

    // As an earlier release left its hosts.
    project.root("ctl", "groupmod --gid 1002 google-sudoers");
    project.ok("up --yes");
    assert_eq!(project.root("ctl", open), "");
    project.ok("plan --exit-code");

    // On a site's machine, only a group whose gid the directory uses. A function stands in for sssd.
    let script = fs::read_to_string(format!(
        "{REPOSITORY}/crates/roles/src/identity/privileged_groups.sh"
    ));
    let on_site = format!(
        "groupadd -g 3000 libvirt; groupadd -g 3001 wheel
        getent() {{ [ $4 = 3000 ] && echo students:x:3000:; }}
        set -- apply clashing 'libvirt wheel' ''\n{}
        awk -F: '$3 >= 3000 && $3 <= 3001 {{ print $1 }}' /etc/group",
        script.unwrap()
    );
    assert_eq!(project.root("ctl", &on_site), "wheel");

    // A rehearsal has no NFS, so the service is started by hand, with a stand-in for exportfs.
    let node = project.root("c1", "hostname -I | cut -d' ' -f1");
    project.root(
        "ctl",
        r#"ln -s /bin/true /usr/local/sbin/exportfs
        echo '{"format": 1, "controllers": ["127.0.0.1"], "directories": ["/home"]}' >/etc/slurmyard/exports.json
        systemd-run -q slurmyard internal exports"#,
    );
    eventually(
        &format!("/home {node}/32(rw,sync,no_subtree_check,no_root_squash)"),
        || {
            project.root(
                "ctl",
                "grep -s ^/ /etc/exports.d/slurmyard-nodes.exports || true",
            )
        },
    );
    project.purge();
}

/// With files for disks, and stand-ins for the programs that would mount or format them.
#[test]
#[ignore = "needs root"]
fn a_data_disk_is_formatted_only_if_it_is_known_to_be_blank() {
    let project = Project::empty();
    let script = format!("{REPOSITORY}/crates/providers/src/cloud/disks.sh");
    let script = fs::read_to_string(script).unwrap();
    let (functions, _) = script.split_once("\ninstall -d").unwrap();
    let functions = functions.replace("/var/lib/slurmyard-disks", "mounts");
    let functions = functions.replace("/dev/disk/by-id/", ".");
    let attach = |prepare: &str| {
        let stand_ins = "mount() { :; }; resize2fs() { :; }; alias mkfs.ext4='echo formatted'";
        let script = format!(
            "rm -f disk; truncate -s 1G disk; {prepare}\n{stand_ins}\n{functions}\nattach data disk"
        );
        let mut command = project.program("sh");
        command
            .env("PATH", host::command::PATH)
            .args(["-ec", &script]);
        let ran = crate::support::Ran::from(command.output().unwrap());
        (ran.code, ran.stdout.contains("formatted"))
    };
    assert_eq!(attach(":"), (0, true));
    assert_eq!(attach("mkfs.ext4 -q disk"), (0, false));
    let damaged = "mkfs.ext4 -q disk; dd if=/dev/zero of=disk bs=4k count=1 conv=notrunc";
    assert_eq!(attach(damaged), (1, false));
    let unreadable = "blkid() { echo 'Input/output error' >&2; return 2; }";
    assert_eq!(attach(unreadable), (1, false));
}

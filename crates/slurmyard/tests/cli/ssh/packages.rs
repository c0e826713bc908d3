//! Packages on machines that start with none: Debian 12, through a site's proxy, mirror and repository.

use std::fs;

use super::Site;
use crate::support::{Project, REPOSITORY, assert_has, assert_lacks, eventually};

const OWN_SETTINGS: &str = "find /etc/apt -type f ! -name '*slurmyard*' | sort | xargs sha256sum";

/// Has `head` serve a proxy and a repository. Returns the lines that send the cluster there.
fn serve_packages(site: &Site) -> String {
    for (name, text) in [
        ("proxy.pl", include_str!("packages/proxy.pl")),
        ("publish.sh", include_str!("packages/publish.sh")),
    ] {
        site.on("head", &format!("cat >/srv/{name} <<'END'\n{text}END"));
    }
    site.on(
        "head",
        r#"apt-get -qq update; apt-get -qq install --no-install-recommends gpg gpg-agent
        eval "$(apt-config shell upstream Acquire::http::Proxy)"
        systemd-run -q systemd-socket-activate --inetd --accept --listen=0.0.0.0:8080 \
            perl /srv/proxy.pl "${upstream#http://}" "$(awk 'NR == 1 { print $2 }' /etc/apt/sources.list)""#,
    );
    fs::write(site.path("site.asc"), site.on("head", "sh /srv/publish.sh")).unwrap();
    let address = site.on("head", "hostname -I | cut -d' ' -f1");
    let security = site.on(
        "head",
        "awk '/-security/ { print $2 }' /etc/apt/sources.list",
    );
    format!(
        "[repositories.site]\nurl = 'http://repository.test'\nkey = 'site.asc'\n\
         [repositories.security]\nurl = '{security}'\nsuite = 'bookworm-security'\n\
         [packages]\nproxy = 'http://{address}:8080'\nmirror = 'http://mirror.test'\n\
         hold = ['munge', 'make']\nversions = {{ sitetool = '1' }}\n"
    )
}

#[test]
#[ignore = "needs root"]
fn debian_12_from_a_sites_own_sources() {
    let site = Site::bare("head,n1", "debian-12");
    site.edit(
        "'n[1-2]'\ncpus = 1",
        "'n1'\ncpus = 2\npackages = ['sitetool']",
    );
    let sources = serve_packages(&site);
    site.append(&sources);
    site.on("n1", "echo make hold | dpkg --set-selections");
    let own_settings = site.on("n1", OWN_SETTINGS);
    let version_of = |name| site.on("n1", &format!("dpkg-query -Wf '${{Version}}' {name}"));
    let holds = || {
        site.on(
            "n1",
            "dpkg --get-selections | awk '/hold$/ { print $1 }' | xargs",
        )
    };

    // A repository that another key signed stops the install, before anything is installed.
    let key = site.read("site.asc");
    let other = site.on(
        "head",
        "cat /etc/apt/trusted.gpg.d/debian-archive-bookworm-stable.asc",
    );
    fs::write(site.path("site.asc"), other).unwrap();
    assert_has(&site.run("up").fails(1), "is not signed");
    fs::write(site.path("site.asc"), key).unwrap();

    site.ok("up");
    assert_has(&site.user("sinfo -V"), "22.05.8");
    let mpi = fs::read_to_string(format!("{REPOSITORY}/examples/hello-mpi.c")).unwrap();
    site.with_input("exec --user u1 -- tee hello.c", &mpi).ok();
    assert_has(
        &site.user("mpicc -o hello hello.c; srun -J mpi -n2 ./hello"),
        "allreduce over 2 ranks",
    );
    eventually("COMPLETED", || site.user("sacct -nXP --name mpi -o state"));
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");

    let requests = site.on("head", "grep 'deb$' /srv/requests");
    assert_has(&requests, "http://mirror.test/pool/main/o/openmpi/");
    assert_eq!(version_of("sitetool"), "1.1");
    assert_eq!(
        site.try_on("n1", "systemctl is-active sitetool").stdout,
        "inactive\n"
    );
    assert_eq!(
        site.on("n1", "systemctl is-active logrotate.timer"),
        "active"
    );

    a_newer_slurm_comes_only_when_asked_for(&site);

    // A package goes back to a version, and a hold that somebody lifted is made again.
    site.edit("sitetool = '1'", "sitetool = '1.0'");
    site.on("n1", "apt-mark unhold slurmd");
    assert_has(&site.ok("plan"), "sitetool from 1.1 to 1.0; hold slurmd");
    site.ok("up");
    assert_eq!(version_of("sitetool"), "1.0");
    assert_has(&holds(), "make munge sitetool slurm-client");

    site.edit(&sources.replace("sitetool = '1'", "sitetool = '1.0'"), "");
    site.ok("up");
    assert_has(&holds(), "make slurm-client");
    assert_eq!(
        site.on(
            "n1",
            "find /etc/apt -type f -name '*slurmyard*' ! -name '*-sandbox'"
        ),
        ""
    );
    site.ok("down --purge --yes");
    assert_eq!(holds(), "make");
    assert_eq!(site.on("n1", OWN_SETTINGS), own_settings);
}

fn a_newer_slurm_comes_only_when_asked_for(site: &Site) {
    let list = r#"dpkg-query -Wf '${source:Package} ${Package}\n' | sed -n 's/^slurm-wlm //p'"#;
    let lists = ["head", "n1"]
        .map(|machine| site.on(machine, list))
        .join("\n");
    let names = std::collections::BTreeSet::from_iter(lists.lines());
    let publish = format!("sh /srv/publish.sh {}", Vec::from_iter(names).join(" "));
    site.on("head", &publish);
    let upgrade = site.on("n1", "apt-get -qq update; apt-get -s dist-upgrade");
    assert_has(&upgrade, "kept back");
    assert_lacks(&upgrade, "Inst slurm");

    site.append("[install]\nversion = '24.11'");
    assert_has(
        &site.run("up").fails(1),
        "can't go from 22.05 to 24.11 in one step",
    );

    site.edit("'24.11'", "'22.05.99'");
    let job = site.start_job("");
    let started =
        |machine, unit| site.on(machine, &format!("systemctl show -P InvocationID {unit}"));
    let daemons = || {
        [
            ("head", "slurmdbd"),
            ("head", "slurmctld"),
            ("n1", "slurmd"),
        ]
        .map(|(on, unit)| started(on, unit))
    };
    let before = daemons();
    let up = site.spawn("up");
    eventually("draining", || site.user("sinfo -ho %T"));
    // The servers have not waited for the node's job.
    assert_has(&site.on("head", "dpkg-query -W slurmctld"), "22.05.99-1");
    site.finish_job(&job);
    crate::support::Ran::from(up.wait_with_output().unwrap()).ok();
    assert_eq!(
        site.on("n1", "dpkg-query -Wf '${Version}' slurmd"),
        "22.05.99-1"
    );
    assert!(daemons().iter().all(|now| !before.contains(now)));

    // A patch brings a fix within the version in the file. The servers get it at once, and the node after its job.
    site.on("head", &format!("apt-get -qq update; REVISION=2 {publish}"));
    site.on("head", "scontrol update PartitionName=batch MaxTime=77");
    let version = |on, name| site.on(on, &format!("dpkg-query -Wf '${{Version}}' {name}"));
    let (job, before) = (site.start_job("--no-requeue -t 60"), daemons());
    assert_has(&site.run("rollout --patch --detach").stderr, "restarted");
    assert_eq!(
        [version("head", "slurmctld"), version("n1", "slurmd")],
        ["22.05.99-2", "22.05.99-1"]
    );
    site.finish_job(&job);
    eventually("\"done\"", || site.rollout()["state"].to_string());
    assert_eq!(
        [version("n1", "slurmd"), version("n1", "sitetool")],
        ["22.05.99-2", "1.1"]
    );
    assert!(daemons().iter().all(|now| !before.contains(now)));
    assert_eq!(site.user("sinfo -ho %l"), "1:17:00");
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");
}

#[test]
#[ignore = "needs root"]
fn a_sandbox_runs_debian_12() {
    let project = Project::with(
        "[cluster]\nname = 'twelve'\nos = 'debian-12'\n[users.u1]\nuid = 2001\naccounts = ['lab']\n\
         [nodesets.cpu]\nstatic = 1\n",
    );
    project.ok("up");
    assert_has(&project.user("srun sinfo -V"), "22.05");
    assert_has(&project.ok("plan --exit-code"), "Nothing to change");
}

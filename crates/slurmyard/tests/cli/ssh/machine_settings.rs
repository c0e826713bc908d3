//! Time sync, firewalls and the fabric. What needs a kernel of its own is in `tests/slow/test-ssh-guests`.

mod slow;

use super::Site;
use crate::support::{assert_has, assert_lacks, eventually};

const SETTINGS: &str = "
kernel_modules = 'dummy'
fabric = { interface = 'ib0', addresses = '198.51.100.1', mtu = 1400 }

[time]

[firewall]
admin_from = []
open.web = { ports = 8080, nodesets = 'cpu' }
";

#[test]
#[ignore = "needs root"]
fn settings_come_and_go_with_the_file() {
    let site = Site::with_packages("head,n[1-2]", &[]);
    site.edit("'n[1-2]'", "'n1'");
    let plain = site.read("cluster.toml");
    site.append(SETTINGS);
    // As most machines come. It does not run in a container.
    site.on(
        "n1",
        "apt-get -qq update; apt-get -qq install systemd-timesyncd iproute2",
    );
    let add_card = "ip link add ib0 type veth peer name switch0";
    site.on("n1", add_card);
    site.on(
        "n1",
        "systemd-run --quiet systemd-socket-activate -a -l 8080 -l 8081 true",
    );
    let operator = site.on("n1", "echo ${SSH_CLIENT%% *}");
    let plan = site.run("plan");
    assert_has(
        &(plan.stdout + &plan.stderr),
        &format!("lock you out: you log in from {operator}"),
    );
    site.edit("admin_from = []", &format!("admin_from = '{operator}'"));
    site.ok("up");
    let said = site.ok("status");
    assert_has(&said, "does not set the clock");
    assert_has(&said, "no kernel modules");
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");

    assert_has(
        &site.on(
            "n1",
            "cat /proc/$(systemctl show chrony -P MainPID)/cmdline",
        ),
        "\0-x",
    );
    let address = |name| site.on("head", &format!("getent hosts {name} | cut -d' ' -f1"));
    let followed = "chronyc -c sources | grep '^^,\\*' | cut -d, -f3";
    eventually(&address("head"), || site.on("n1", followed));

    let fabric = || site.on("n1", "ip address show dev ib0");
    assert_has(&fabric(), "inet 198.51.100.1/24");
    assert_has(&fabric(), "mtu 1400");
    let told = "srun printenv OMPI_MCA_btl_tcp_if_include";
    assert_eq!(site.user(told), "ib0");
    assert_eq!(
        site.user(&format!("OMPI_MCA_btl_tcp_if_include=lo {told}")),
        "lo"
    );

    // n2 is not yet of the cluster.
    let (head, node) = (address("head"), address("n1"));
    let reaches = |from, to: &str, port: u16| {
        let knock = format!("timeout 2 bash -c ': </dev/tcp/{to}/{port}'");
        site.try_on(from, &knock).code == 0
    };
    assert!(reaches("head", &node, 8081));
    assert!(reaches("n2", &head, 22) && !reaches("n2", &head, 6817));
    assert!(reaches("n2", &node, 8080) && !reaches("n2", &node, 8081) && !reaches("n2", &node, 22));

    // A node joins, the fabric is renumbered, and rules that were flushed come back.
    site.on("head", "nft flush ruleset; nft add table inet site");
    assert_has(&site.ok("plan"), "load of the firewall's rules");
    site.on(
        "n2",
        &format!("apt-get -qq update; apt-get -qq install iproute2; {add_card}"),
    );
    site.edit("'n1'", "'n[1-2]'");
    site.edit("198.51.100.1", "198.51.100.[11-12]");
    site.ok("up");
    assert_eq!(site.user("srun -N2 hostname | sort | xargs"), "n1 n2");
    assert_has(
        &site.on("head", "nft list table inet slurmyard"),
        "198.51.100.12",
    );
    assert_has(&fabric(), "inet 198.51.100.11/24");
    assert_lacks(&fabric(), "198.51.100.1/");

    site.write(&plain);
    let job = site.user("sbatch --parsable -w n1 -o /dev/null --wrap 'sleep 600'");
    eventually("RUNNING", || site.user("squeue -h -o %T"));
    site.run("up --drain-timeout 1s").fails(1);
    assert_has(&fabric(), "inet 198.51.100.11/24");
    site.user(&format!("scancel {job}"));
    site.ok("up");
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");
    assert_lacks(&fabric(), "198.51.100");
    assert_has(&fabric(), "mtu 1500");
    assert_eq!(site.on("head", "nft list tables"), "table inet site");
    assert_eq!(
        site.try_on("head", "systemctl is-active chrony").stdout,
        "inactive\n"
    );
    assert_eq!(
        site.on("n1", "systemctl is-enabled systemd-timesyncd"),
        "enabled"
    );
}

const INSTALL: &str = "apt-get -qq update; apt-get -qq install --no-install-recommends";

#[test]
#[ignore = "needs root"]
fn a_sites_own_firewalls_login_and_slurm_run_a_plain_srun() {
    let site = Site::with_packages("head,n[1-2]", &[]);
    site.edit("'n[1-2]'", "'n1'");
    site.on(
        "head",
        &format!("{INSTALL} firewalld; systemctl start dbus firewalld"),
    );
    site.on(
        "n1",
        &format!("{INSTALL} ufw; ufw allow 22/tcp; ufw --force enable"),
    );
    // The site's own rules: one that is not saved, and one that looks like ours.
    site.on("head", "firewall-cmd --add-port=8080/tcp");
    site.on("n1", "ufw allow from 203.0.113.9");
    let rules = || {
        let firewalld = "firewall-cmd --list-all-zones; firewall-cmd --permanent --list-all-zones";
        site.on("head", firewalld) + &site.on("n1", "ufw show added")
    };
    let own_rules = rules();

    // Only the SSH configuration names the operator.
    for machine in ["head", "n1", "n2"] {
        site.on(
            machine,
            "useradd -m admin; echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin",
        );
    }
    let config = format!("User admin\n{}", site.read("ssh.conf"));
    std::fs::write(site.path("ssh.conf"), config).unwrap();

    // A file system in the way of a share stops that machine before anything changes.
    let plain = site.read("cluster.toml");
    site.on("n1", "mkdir /data; mount -t tmpfs volume /data");
    site.append("[shares.data]\npath = '/data'\nsource = 'head:/data'");
    let plan = site.run("plan");
    assert_has(&(plan.stdout + &plan.stderr), "volume is mounted there");
    site.write(&plain);

    for machine in ["head", "n1", "n2"] {
        site.on(machine, "rm /usr/lib/*/slurm-wlm/mpi_pmix*");
    }
    site.append("[install]\nfrom = 'existing'");
    assert_eq!(site.json("up")["probe"]["result"], "passed");
    assert_has(&site.ok("status"), "built without PMIx");
    assert_eq!(site.user("srun hostname"), "n1");
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");

    let head = site.on("head", "hostname -I | cut -d' ' -f1");
    let knock = format!("timeout 2 bash -c ': </dev/tcp/{head}/6817'");
    assert_eq!(site.try_on("n1", &knock).code, 0);
    assert_ne!(site.try_on("n2", &knock).code, 0);

    // As under SELinux, sshd can't ask sudo. The operator still gets in.
    site.on("n1", "chmod -x /etc/slurmyard/is-administrator");
    site.edit("'n1'", "'n[1-2]'");
    site.ok("up");
    assert_has(&site.on("head", "firewall-cmd --list-ports"), "8080/tcp");
    site.on(
        "head",
        "firewall-cmd --remove-port=8080/tcp; firewall-cmd --reload",
    );
    assert_eq!(site.user("srun -N2 hostname | sort | xargs"), "n1 n2");
    site.on("head", "firewall-cmd --add-port=8080/tcp");

    // The probe meets what users would meet.
    site.append("[slurm.conf]\nMpiDefault = 'pmix'");
    assert_has(&site.run("up").fails(1), "a plain `srun` fails");
    assert_eq!(site.user("srun -w n1 hostname"), "n1");

    site.ok("down --purge --yes");
    assert_eq!(rules(), own_rules);
}

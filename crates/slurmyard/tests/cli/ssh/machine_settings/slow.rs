//! The real dnf and rpm, on a Debian machine that passes for AlmaLinux and then for RHEL.
//!
//! The RPMs are empty, and have the names that those systems and OpenHPC use. The programs that run are Debian's.

use super::Site;
use crate::support::{assert_has, assert_lacks};

const FILE: &str = "
cluster.name = 'site'
providers.metal = { kind = 'ssh', ssh_config = 'ssh.conf' }
hosts.head = { roles = ['control', 'compute'], packages = ['htop'] }
install = { from = 'openhpc', version = '24.11.5' }
repositories.openhpc = { url = 'http://127.0.0.1:8080/openhpc', key = 'site.asc' }
packages.mirror = 'http://127.0.0.1:8080/alma'
rest = {}
";

#[test]
#[ignore = "needs root"]
fn dnf_installs_holds_and_moves_openhpc_by_its_real_names() {
    let site = Site::with_packages("head", &[]);
    site.write(FILE);
    let key = site.on("head", include_str!("disguise.sh"));
    let installed = || site.on("head", "rpm -qa --qf '%{NAME}-%{VERSION}\\n' | sort");
    let locks = || site.on("head", "cat /etc/dnf/plugins/versionlock.list");

    let other = site.on(
        "head",
        "cat /etc/apt/trusted.gpg.d/debian-archive-bookworm-stable.asc",
    );
    std::fs::write(site.path("site.asc"), other).unwrap();
    assert_has(&site.run("up").fails(1), "GPG");
    assert_lacks(&installed(), "slurm");

    std::fs::write(site.path("site.asc"), key).unwrap();
    assert_eq!(site.json("up")["probe"]["result"], "passed");
    for package in [
        "slurm-ohpc-slurmrestd-24.11.5",
        "tar-1",
        "pmix-devel-1",
        "htop-1",
    ] {
        assert_has(&installed(), package);
    }
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");
    site.on(
        "head",
        "dnf -y '--disablerepo=*' --enablerepo=slurmyard-openhpc upgrade",
    );
    assert_lacks(&installed(), "25.05");

    for (from, to) in [("24.11.5", "24.11.10"), ("24.11.10", "24.11.5")] {
        site.edit(from, to);
        site.ok("up");
        assert_lacks(&installed(), from);
        assert_lacks(&locks(), from);
        assert_has(&locks(), &format!("slurm-slurmd-ohpc-0:{to}"));
    }

    site.on(
        "head",
        "printf 'ID=rhel\\nVERSION_ID=9.6\\n' >/etc/os-release; rpm -e epel-release htop
        rm /etc/yum.repos.d/almalinux.repo /etc/yum.repos.d/epel.repo; mv /srv/redhat.repo /etc/yum.repos.d",
    );
    site.append("repositories.epel = { url = 'http://127.0.0.1:8080/epel' }");
    assert_has(&site.run("up").fails(1), "remove `mirror`");
    site.edit("packages.mirror", "# packages.mirror");
    site.edit("'htop'", "'htop', 'munge-devel'");
    site.ok("up");
    assert_has(&installed(), "munge-devel");
    assert_lacks(&installed(), "epel-release");

    site.ok("down --purge --yes");
    assert_lacks(&locks(), "slurm");
    assert_eq!(site.on("head", "ls /etc/yum.repos.d"), "redhat.repo");
}

//! Tests of package names, repositories and Slurm's releases.

use host::{Cost, Facts, Resource};
use slurm::Version;

use super::*;
use crate::tests::{on_site, server, site};
use crate::{HEADER, Secrets};
use proto::Platform;

fn running(os: &str, slurm: Option<&str>) -> Facts {
    Facts {
        os: os.into(),
        slurm_version: slurm.map(String::from),
        ..server()
    }
}

fn packages(desired: &Desired) -> &Packages {
    let mut all = desired.iter().filter_map(|resource| match resource {
        Resource::Packages(packages) => Some(packages),
        _ => None,
    });
    all.next().unwrap()
}

fn text(desired: &Desired, path: &str) -> String {
    let file = desired.files().find(|file| file.path == path).unwrap();
    file.content.text().replace(HEADER, "")
}

fn from_source(version: &str) -> String {
    let sha256 = "0".repeat(64);
    format!(
        "[install]\nfrom = 'source'\nversion = '{version}'\ntarball = 'http://example.org/s'\nsha256 = '{sha256}'\n"
    )
}

/// What a machine objects to, when the controller is like `head` and all others like `other`.
fn preflight_error(more: &str, head: &Facts, other: &Facts, machine: &str) -> String {
    let cluster = site(more);
    let inputs = Inputs {
        cluster: &cluster,
        id: "id",
        inherited: &Default::default(),
        platform: &Platform::default(),
        facts: &|name| if name == "head" { head } else { other },
        secrets: &Secrets::masked(),
        slurm: slurm_version(&cluster, head).unwrap(),
    };
    let machine = cluster
        .machines()
        .find(|candidate| candidate.name == machine)
        .unwrap();
    preflight_errors(&inputs, &machine).concat()
}

#[test]
fn a_node_gets_slurm_by_its_makers_names() {
    let names = |from: &str, os| {
        let cluster = site(&format!("[install]\nfrom = '{from}'\nversion = '24.11'"));
        let desired = on_site(&cluster, &running(os, None), "n1");
        packages(&desired).family.clone().unwrap().names.join(" ")
    };
    assert_eq!(
        names("distribution", "ubuntu-24.04"),
        "libpam-slurm-adopt slurm-client slurmd"
    );
    assert_eq!(
        names("distribution", "rocky-9.4"),
        "slurm slurm-pam_slurm slurm-slurmd"
    );
    assert_eq!(
        names("openhpc", "rocky-9.4"),
        "slurm-ohpc slurm-pam_slurm-ohpc slurm-slurmd-ohpc"
    );
    assert_eq!(
        names("schedmd", "debian-12"),
        "slurm-smd-client slurm-smd-libpam-slurm-adopt slurm-smd-slurmd"
    );
    assert_eq!(names("existing", "debian-12"), "");
}

#[test]
fn each_system_gets_its_own_repositories() {
    let cluster = site(
        "[packages]\nproxy = 'http://proxy:3128'\n\
         [repositories.debs]\nurl = 'http://a/d/'\nsuite = 'stable'\nos = ['debian-12']\n\
         [repositories.epel]\nurl = 'http://a/e'\nsigned = false\nos = ['rocky-9']",
    );
    let debian = on_site(&cluster, &running("debian-12", None), "n1");
    assert_eq!(
        text(&debian, "/etc/apt/sources.list.d/slurmyard.list"),
        "deb http://a/d stable main\n"
    );
    let rocky = on_site(&cluster, &running("rocky-9.4", None), "n1");
    assert_eq!(
        text(&rocky, "/etc/yum.repos.d/slurmyard.repo"),
        "\n[slurmyard-epel]\nname=epel\nbaseurl=http://a/e\ngpgcheck=0\ngpgkey=\n"
    );
    let sources = &packages(&rocky).sources;
    assert!(sources.first.is_empty() && sources.options[0] == "--setopt=proxy=http://proxy:3128");
}

#[test]
fn openhpc_names_slurmrestd_unlike_its_other_packages() {
    let cluster = site("[install]\nfrom = 'openhpc'\nversion = '24.11'\n[rest]");
    let desired = on_site(&cluster, &running("almalinux-9.6", None), "head");
    assert_eq!(
        packages(&desired).family.clone().unwrap().names.join(" "),
        "slurm-ohpc slurm-ohpc-slurmrestd slurm-slurmctld-ohpc slurm-slurmdbd-ohpc"
    );
}

#[test]
fn the_rebuilds_of_rhel_get_the_same_and_rhel_gets_epel_another_way() {
    let on = |os| on_site(&site("[software]\nlmod = true"), &running(os, None), "n1");
    let (rocky, rhel) = (on("rocky-9.4"), on("rhel-9.6"));
    assert_eq!(rocky, on("almalinux-9.6"));
    assert_eq!(packages(&rocky).sources.first, ["epel-release"]);
    assert!(packages(&rocky).names.contains(&"tar".into()));
    assert!(!packages(&rhel).names.contains(&"epel-release".into()));
    assert!(text(&rhel, "/etc/yum.repos.d/slurmyard.repo").contains("[slurmyard-epel]"));
}

#[test]
fn packages_that_red_hat_would_not_find_are_named() {
    let error = |more: &str, os| {
        let facts = running(os, None);
        preflight_error(more, &facts, &facts, "n1")
    };
    let mirror = "[packages]\nmirror = 'http://mirror'";
    assert!(error(mirror, "rhel-9.6").contains("remove `mirror`"));
    assert_eq!(error(mirror, "almalinux-9.6"), "");
    let ceph = "[shares.data]\npath = '/data'\ntype = 'cephfs'\nsource = 'mon:/'\n";
    assert!(error(ceph, "rocky-9.4").contains("the share data needs `ceph-common`"));
    assert_eq!(error(ceph, "debian-13"), "");
    let found = format!("{ceph}[repositories.ceph]\nurl = 'http://a/ceph'");
    assert_eq!(error(&found, "rocky-9.4"), "");
}

#[test]
fn mixes_that_slurm_does_not_support_are_named() {
    let [twelve, thirteen, ubuntu] =
        ["debian-12", "debian-13", "ubuntu-24.04"].map(|os| running(os, None));
    assert_eq!(
        preflight_error("", &twelve, &thirteen, "n1"),
        "Slurm 24.11 here is incompatible with 22.05 on head: only slurmdbd may be newer than the controller"
    );
    assert!(
        preflight_error("", &thirteen, &twelve, "n1")
            .ends_with("24.11 works with nothing before 23.02")
    );
    assert_eq!(preflight_error("", &thirteen, &ubuntu, "n1"), "");
    let apart = "[hosts.db]\nroles = ['accounting']";
    assert_eq!(preflight_error(apart, &ubuntu, &thirteen, "db"), "");
    assert!(preflight_error(apart, &thirteen, &ubuntu, "db").contains("may not be older"));
    assert_eq!(
        preflight_error(&from_source("25.05.1"), &thirteen, &twelve, "n1"),
        ""
    );
}

#[test]
fn an_installed_slurm_is_not_swapped_for_another() {
    let built = running("debian-13", Some("slurm 24.11.5"));
    let refusal = |more: &str| preflight_error(more, &built, &built, "head");
    assert!(refusal("").contains("24.11.5 is not the distribution's"));
    assert_eq!(refusal(&from_source("25.05.1")), "");
    assert!(
        refusal("[install]\nfrom = 'existing'\nversion = '25.05'")
            .contains("has Slurm 24.11, and `[install]` asks for 25.05")
    );
    assert!(
        refusal("[install]\nfrom = 'openhpc'\nversion = '24.11'")
            .contains("no packages for debian-13")
    );
    assert_eq!(refusal(&from_source("24.11.7")), "");
}

#[test]
fn a_new_node_gets_the_controllers_release() {
    let cluster = site("");
    let rebuilt = running("debian-12", Some("slurm-wlm 23.02.7"));
    assert_eq!(slurm_version(&cluster, &rebuilt), Ok(Version::new(23, 2)));
    let desired = on_site(&cluster, &rebuilt, "n1");
    assert_eq!(packages(&desired).family.as_ref().unwrap().release, "23.02");
}

#[test]
fn another_build_drains_a_node_and_restarts_its_daemon() {
    let node = |more: &str, slurm| on_site(&site(more), &running("debian-13", slurm), "n1");
    let cost = |desired: &Desired| {
        desired.iter().find_map(|resource| match resource {
            Resource::Step(step) if step.name.starts_with("switch") => Some(step.cost),
            _ => None,
        })
    };
    let key = |desired: &Desired| {
        desired
            .services()
            .find(|service| service.name == "slurmd")
            .unwrap()
            .restart_key
            .clone()
    };
    let first = node(&from_source("24.11.5"), None);
    let second = node(
        &(from_source("24.11.5") + "configure = ['--with-nvml']"),
        Some("slurm 24.11.5"),
    );
    assert_eq!(
        [cost(&first), cost(&second)],
        [Some(Cost::Live), Some(Cost::Drain)]
    );
    assert_ne!(key(&first), key(&second));
    let unit = |desired| text(desired, "/etc/systemd/system/slurmd.service");
    assert!(
        unit(&first).contains("ExecStart=/opt/slurm/24.11.5/sbin/slurmd --systemd $SLURMD_OPTIONS")
    );
    assert!(unit(&node(&from_source("22.05.8"), None)).contains("sbin/slurmd -D -s $"));
}

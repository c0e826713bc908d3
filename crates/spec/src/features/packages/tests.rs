//! The `[packages]`, `[repositories]` and `[install]` tables.

use slurm::Version;

use super::*;
use crate::tests::{cluster, refused, refused_alone, valid};

const SITE: &str = "[cluster]\nname = 'c'\n[providers.metal]\nkind = 'ssh'\n\
    [hosts.head]\nroles = ['control']\n[nodesets.cpu]\nnames = 'n1'\n";

fn source(more: &str) -> String {
    let sha256 = "aB".repeat(32);
    format!("[install]\nfrom = 'source'\nsha256 = '{sha256}'\n{more}")
}

#[test]
fn slurm_is_held_by_default_except_in_a_sandbox() {
    assert!(valid(SITE).cluster.installation.holds_slurm);
    assert!(!cluster("").installation.holds_slurm);
}

#[test]
fn the_version_decides_which_keys_slurm_has() {
    let file = |version| {
        format!("{SITE}[install]\nversion = '{version}'\n[slurm.conf]\nMetricsType = 'x' #!!")
    };
    let installation = valid(&file("25.11.2-1")).cluster.installation;
    assert_eq!(
        installation.slurm_version(Os::Debian12),
        Version::new(25, 11)
    );
    refused_alone(&file("23.02"), "MetricsType");
}

#[test]
fn a_build_takes_a_url() {
    let more = source("version = '24.11.5'\ntarball = 'https://example.org/s.tar.bz2'");
    let build = valid(&format!("{SITE}{more}")).cluster.installation.build;
    let build = build.unwrap();
    assert_eq!(build.sha256, "ab".repeat(32));
    assert_eq!(
        build.tarball,
        Tarball::Url("https://example.org/s.tar.bz2".into())
    );
}

#[test]
fn mistakes_point_at_their_lines() {
    let repository = |more| format!("[repositories.site]\nurl = 'http://example.org'\n{more}");
    let build = |more| source(&format!("tarball = 'http://example.org/s'\n{more}"));
    let configure = |argument| {
        source(&format!(
            "version = '24.11.5'\ntarball = 'Cargo.toml'\nconfigure = '{argument}' #!!"
        ))
    };
    for (more, words) in [
        (
            "[packages]\nproxy = 'http://me:pw@example.org' #!!".into(),
            "contains a login",
        ),
        (
            "[packages.versions]\ntree = '2.*' #!!".into(),
            "can't contain `*`",
        ),
        (
            "[packages.versions]\nslurmd = '24.11' #!!".into(),
            "in `[install]`",
        ),
        ("[repositories.site] #!!".into(), "has no `url`"),
        (repository("suite = 'a b' #!!"), "can't contain a space"),
        (repository("key = 'Cargo.toml' #!!"), "armored public key"),
        (repository("signed = false\nkey = 'k' #!!"), "can't both"),
        ("[install] #!!\nfrom = 'schedmd'".into(), "has no `version`"),
        ("[install]\nversion = '21.08' #!!".into(), "22.05 or later"),
        ("[install]\ntarball = 'x' #!!".into(), "only for a build"),
        (build("version = '24.11' #!!"), "full version"),
        (
            source("version = '24.11.5'\ntarball = 'absent' #!!"),
            "there is no file",
        ),
        (
            source("version = '24.11.5'\ntarball = 'ftp://example.org/s' #!!"),
            "not an http",
        ),
        (configure("--prefix=/usr"), "chooses the folders"),
        (configure("CFLAGS=$(id)"), "can't contain `$`"),
    ] {
        refused_alone(&format!("{SITE}{more}"), words);
    }
    refused(
        "[packages]\nmirror = 'http://example.org' #!!",
        "a sandbox gets",
    );
}

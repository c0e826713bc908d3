//! Package names, for each operating system and each source of Slurm.

use spec::features::packages::SlurmOrigin;
use spec::{Os, Role};

pub const VERSIONLOCK: &str = "python3-dnf-plugin-versionlock";

const COMPILING: &[Role] = &[Role::Control, Role::Login, Role::Compute];

/// Debian's name, Red Hat's, and the roles that need it; with none, every machine does.
const SYSTEM: [(&str, &str, &[Role]); 12] = [
    ("iproute2", "iproute", &[Role::Accounting]),
    ("logrotate", "logrotate", &[]),
    ("munge", "munge", &[]),
    ("openssh-client", "openssh-clients", &[]),
    ("openssh-server", "openssh-server", &[]),
    ("sudo", "sudo", &[]),
    ("mariadb-server", "mariadb-server", &[Role::Accounting]),
    ("openmpi-bin", "openmpi", COMPILING),
    ("libopenmpi-dev", "openmpi-devel", COMPILING),
    ("gcc", "gcc", COMPILING),
    ("libc6-dev", "glibc-devel", COMPILING),
    // `ssh -X` and `srun --x11` run it.
    ("xauth", "xorg-x11-xauth", COMPILING),
];

/// What Debian always has or brings along, and a minimal Red Hat does not.
const RED_HAT_ONLY: [(&str, &[Role]); 2] = [
    ("tar", &[]),
    // Slurm 22.05 and 23.02 open PMIx's library by the unversioned name, which only this package has.
    ("pmix-devel", COMPILING),
];

/// Debian's name, that of SchedMD's .deb, and the RPM's. OpenHPC adds `-ohpc` to the last.
const SLURM: [[&str; 3]; 8] = [
    ["slurm-client", "slurm-smd-client", "slurm"],
    ["slurmctld", "slurm-smd-slurmctld", "slurm-slurmctld"],
    ["slurmdbd", "slurm-smd-slurmdbd", "slurm-slurmdbd"],
    ["slurmd", "slurm-smd-slurmd", "slurm-slurmd"],
    ["slurmrestd", "slurm-smd-slurmrestd", "slurm-slurmrestd"],
    [
        "libpam-slurm-adopt",
        "slurm-smd-libpam-slurm-adopt",
        "slurm-pam_slurm",
    ],
    ["slurm-wlm-mysql-plugin", "slurm-smd", "slurm-slurmdbd"],
    ["slurm-wlm-jwt-plugin", "slurm-smd", "slurm"],
];

const SLURM_BY_ROLE: [(&str, &[Role]); 6] = [
    ("slurm-client", &[]),
    ("slurmctld", &[Role::Control]),
    ("slurmdbd", &[Role::Accounting]),
    ("slurm-wlm-mysql-plugin", &[Role::Accounting]),
    ("slurmd", &[Role::Compute]),
    ("libpam-slurm-adopt", &[Role::Compute]),
];

/// Every machine gets these: they bring the libraries, whose own names change with each system.
const TO_BUILD: [&str; 2] = [
    "bzip2 ca-certificates curl gcc libbpf-dev libc6-dev libcurl4-openssl-dev libdbus-1-dev \
     libhttp-parser-dev libhwloc-dev libjson-c-dev libjwt-dev liblua5.4-dev liblz4-dev \
     libmariadb-dev libmunge-dev libnuma-dev libpam0g-dev libpmix-dev libreadline-dev libyaml-dev \
     make perl pkgconf python3 xz-utils",
    "bzip2 curl dbus-devel gcc glibc-devel http-parser-devel hwloc-devel json-c-devel \
     kernel-headers libcurl-devel libjwt-devel libyaml-devel lua-devel lz4-devel make \
     mariadb-connector-c-devel munge-devel numactl-devel pam-devel perl-interpreter pkgconf-pkg-config \
     pmix-devel python3 readline-devel tar xz",
];

fn is_needed(roles: &[Role], has: impl Fn(Role) -> bool) -> bool {
    roles.is_empty() || roles.iter().copied().any(has)
}

/// What a machine with these roles needs beside Slurm.
pub fn system<'a>(os: Os, has: impl Fn(Role) -> bool) -> impl Iterator<Item = &'a str> {
    let common = SYSTEM.map(|(debian, red_hat, roles)| (os.pick(debian, red_hat), roles));
    let own = RED_HAT_ONLY.into_iter().filter(move |_| os.is_red_hat());
    let all = common.into_iter().chain(own);
    all.filter_map(move |(name, roles)| is_needed(roles, &has).then_some(name))
}

/// By Debian's names, the parts of Slurm that it needs.
pub fn slurm<'a>(has: impl Fn(Role) -> bool) -> impl Iterator<Item = &'a str> {
    let needed = SLURM_BY_ROLE
        .into_iter()
        .filter(move |(_, roles)| is_needed(roles, &has));
    needed.map(|(name, _)| name)
}

pub fn to_build<'a>(os: Os) -> impl Iterator<Item = &'a str> {
    os.pick(TO_BUILD[0], TO_BUILD[1]).split(' ')
}

pub fn is_for_any_scheduler(name: &str) -> bool {
    name.starts_with("openssh-") || ["logrotate", "sudo", "tar"].contains(&name)
}

pub fn is_slurm(name: &str) -> bool {
    SLURM.iter().any(|[debian, ..]| *debian == name)
}

/// From Debian's name for a part of Slurm. `None` if Slurm does not come in packages.
pub fn translate(name: &str, origin: SlurmOrigin, os: Os) -> Option<String> {
    let [debian, schedmd, rpm] = *SLURM.iter().find(|[debian, ..]| *debian == name)?;
    match origin {
        SlurmOrigin::Distribution => Some(os.pick(debian, rpm).into()),
        SlurmOrigin::SchedMd => Some(os.pick(schedmd, rpm).into()),
        // The one package that OpenHPC does not rename, so it keeps its parent's name as a prefix.
        SlurmOrigin::OpenHpc if debian == "slurmrestd" => Some("slurm-ohpc-slurmrestd".into()),
        SlurmOrigin::OpenHpc => Some(format!("{rpm}-ohpc")),
        SlurmOrigin::Source | SlurmOrigin::Existing => None,
    }
}

/// What all of Slurm's packages are built from, and so are known by.
pub fn source_package(origin: SlurmOrigin, os: Os) -> Option<&'static str> {
    match origin {
        SlurmOrigin::Distribution => Some(os.pick("slurm-wlm", "slurm")),
        SlurmOrigin::SchedMd => Some(os.pick("slurm-smd", "slurm")),
        SlurmOrigin::OpenHpc => Some("slurm-ohpc"),
        SlurmOrigin::Source | SlurmOrigin::Existing => None,
    }
}

//! The proxy, the mirror and the repositories, in files of our own beside the site's.

use host::{Desired, File, Sources, Stage};
use spec::features::packages::{Installation, Repository, RepositoryKey, SlurmOrigin};
use spec::{Cluster, ExternalMount, FileSystem, Origin, Os};

use crate::HEADER;

const APT_LIST: &str = "/etc/apt/sources.list.d/slurmyard.list";
/// Only our own installs read it.
const APT_MIRROR: &str = "/etc/apt/slurmyard-mirror.d";
const OPENHPC: &str = "http://repos.openhpc.community/OpenHPC/3";
const OPENHPC_KEY: &str = "https://raw.githubusercontent.com/openhpc/ohpc/v3.0.GA/components/admin/ohpc-release/SOURCES/RPM-GPG-KEY-OpenHPC-3";
const EPEL: &str = "https://dl.fedoraproject.org/pub/epel";

fn repositories(installation: &Installation, os: Os) -> Vec<&Repository> {
    let all = installation.repositories.iter();
    all.filter(|repository| repository.systems.is_empty() || repository.systems.contains(&os))
        .collect()
}

/// Why a machine with this system would not find its packages.
pub fn preflight_errors(cluster: &Cluster, os: Os) -> Vec<String> {
    let mut all = Vec::new();
    if os == Os::Rhel9 && cluster.installation.mirror.is_some() {
        all.push(
            "RHEL's packages come from its subscription or Satellite, not from a mirror; remove `mirror` from `[packages]`"
                .into(),
        );
    }
    let cephfs = cluster.shares.iter().find(|share| {
        matches!(
            share.origin,
            Origin::External(ExternalMount {
                kind: FileSystem::Cephfs,
                ..
            })
        )
    });
    let lacks_ceph = os.is_red_hat() && repositories(&cluster.installation, os).is_empty();
    all.extend(cephfs.filter(|_| lacks_ceph).map(|share| {
        format!(
            "the share {} needs `ceph-common`, which {} does not have; add a `[repositories.NAME]` table for a repository that has the package",
            share.name,
            os.name()
        )
    }));
    all
}

pub fn add(installation: &Installation, os: Os, out: &mut Desired) -> Sources {
    let repositories = repositories(installation, os);
    match os.suite() {
        Some(suite) => apt(installation, &repositories, (os, suite), out),
        None => dnf(installation, &repositories, os, out),
    }
}

/// Writes its key, if it has one, and gives the path.
fn add_key(repository: &Repository, folder: &str, out: &mut Desired) -> Option<String> {
    let RepositoryKey::Armored(key) = &repository.key else {
        return None;
    };
    let path = format!("{folder}/slurmyard-{}.asc", repository.name);
    out.add_file(Stage::Prerequisites, &path, &key[..]);
    Some(path)
}

fn apt(
    installation: &Installation,
    repositories: &[&Repository],
    (os, suite): (Os, &str),
    out: &mut Desired,
) -> Sources {
    let mut sources = Sources::default();
    if let Some(proxy) = &installation.proxy {
        let settings = format!(
            "{HEADER}Acquire::http::Proxy \"{proxy}\";\nAcquire::https::Proxy \"{proxy}\";\n"
        );
        out.add_file(
            Stage::Prerequisites,
            "/etc/apt/apt.conf.d/90slurmyard",
            settings,
        );
    }
    let mut list = String::from(HEADER);
    for repository in repositories {
        let trust = match add_key(repository, "/etc/apt/keyrings", out) {
            Some(path) => format!("[signed-by={path}] "),
            None if repository.key == RepositoryKey::Unsigned => "[trusted=yes] ".into(),
            None => String::new(),
        };
        let parts = repository.suite.as_ref().map_or("./".into(), |suite| {
            format!("{suite} {}", repository.components.join(" "))
        });
        list += &format!("deb {trust}{} {parts}\n", repository.url);
    }
    if !repositories.is_empty() {
        out.add_file(Stage::Prerequisites, APT_LIST, list);
        sources.required = Some(APT_LIST.into());
    }
    if let Some(mirror) = &installation.mirror {
        // Debian has its security updates in another archive, and Ubuntu has Slurm in `universe`.
        let (pockets, components) = match os {
            Os::Ubuntu2404 => (&["", "-updates", "-security"][..], "main universe"),
            _ => (&["", "-updates"][..], "main"),
        };
        let lines = pockets
            .iter()
            .map(|pocket| format!("deb {mirror} {suite}{pocket} {components}\n"));
        let list = HEADER.to_owned() + &lines.collect::<String>();
        out.add_file(
            Stage::Prerequisites,
            format!("{APT_MIRROR}/slurmyard.list"),
            list,
        );
        let own = sources.required.as_deref().unwrap_or("/dev/null");
        sources.options = vec![
            format!("-oDir::Etc::SourceList={own}"),
            format!("-oDir::Etc::SourceParts={APT_MIRROR}"),
        ];
    }
    sources
}

fn dnf(
    installation: &Installation,
    repositories: &[&Repository],
    os: Os,
    out: &mut Desired,
) -> Sources {
    let is_replaced = |name: &str| {
        repositories
            .iter()
            .any(|repository| repository.name == name)
    };
    // `key` is `None` for unsigned packages, and empty for a key that rpm has already.
    let section = |name: &str, url: &str, key: Option<&str>| {
        let (check, key) = (u8::from(key.is_some()), key.unwrap_or_default());
        format!(
            "\n[slurmyard-{name}]\nname={name}\nbaseurl={url}\ngpgcheck={check}\ngpgkey={key}\n"
        )
    };
    let mut sections = String::new();
    for repository in repositories {
        let key = add_key(repository, "/etc/pki/rpm-gpg", out).map(|path| format!("file://{path}"));
        let is_signed = repository.key != RepositoryKey::Unsigned;
        let key = is_signed.then(|| key.unwrap_or_default());
        sections += &section(&repository.name, &repository.url, key.as_deref());
    }
    if installation.origin == SlurmOrigin::OpenHpc && !is_replaced("openhpc") {
        for (name, folder) in [("openhpc", "EL_9"), ("openhpc-updates", "updates/EL_9")] {
            sections += &section(name, &format!("{OPENHPC}/{folder}"), Some(OPENHPC_KEY));
        }
    }
    // Only the rebuilds have a package that adds EPEL.
    let is_rebuild = os != Os::Rhel9;
    if !is_rebuild && !is_replaced("epel") {
        let key = format!("{EPEL}/RPM-GPG-KEY-EPEL-9");
        sections += &section(
            "epel",
            &format!("{EPEL}/9/Everything/$basearch/"),
            Some(&key),
        );
    }
    if !sections.is_empty() {
        let file = File::new(
            "/etc/yum.repos.d/slurmyard.repo",
            format!("{HEADER}{sections}"),
        );
        out.add(Stage::Prerequisites, file);
    }

    // dnf's settings are all in one file, which is the site's.
    let mut options = Vec::new();
    options.extend(
        installation
            .proxy
            .iter()
            .map(|proxy| format!("--setopt=proxy={proxy}")),
    );
    if let Some(mirror) = &installation.mirror {
        for folder in ["BaseOS", "AppStream", "CRB", "extras"] {
            let id = folder.to_lowercase();
            options.push(format!("--setopt={id}.mirrorlist="));
            options.push(format!(
                "--setopt={id}.baseurl={mirror}/9/{folder}/$basearch/os/"
            ));
        }
    }
    // EPEL's packages rely on CodeReady Builder. On a cloud, RHEL has it from Red Hat's update servers (RHUI).
    let builder: &[&str] = match is_rebuild {
        true => &["crb"],
        false => &[
            "codeready-builder-for-rhel-9-$basearch-rpms",
            "*codeready-builder-for-rhel-9-*rhui-rpms",
        ],
    };
    options.extend(builder.iter().map(|id| format!("--setopt={id}.enabled=1")));
    Sources {
        options,
        required: None,
        first: Vec::from_iter((is_rebuild && !is_replaced("epel")).then(|| "epel-release".into())),
    }
}

//! What is baked into a built image, and which machines boot from one.

use std::collections::BTreeMap;

use super::Context;
use crate::file::{File, ProviderTable, ScriptKeys};
use crate::read::{List, Named, table};
use crate::report::quoted;
use crate::resolve::{files, scripts};
use crate::values::{Duration, FilePath, Label, Mode, Name, Package};
use crate::{Hook, HookTime, Machine, Os, Selector, SiteFile};

const PREFIX: &str = "slurmyard-";
const DIGITS: usize = 12;
/// The prefixes of the paths that a build empties, or that are specific to each machine.
const NOT_KEPT: &str = "/run/ /var/run/ /tmp/ /var/tmp/ /var/log/ /etc/hostname /etc/machine-id /etc/resolv.conf \
    /etc/ssh/ssh_host_ /usr/sbin/policy-rc.d";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Image {
    pub revision: Option<String>,
    /// Owned by root. None is a secret, and no two have the same path.
    pub files: Vec<SiteFile>,
    /// In the order they run.
    pub hooks: Vec<Hook>,
    /// The built image that each host boots from. The next field has the same for nodesets.
    pub of_hosts: BTreeMap<String, String>,
    pub of_nodesets: BTreeMap<String, String>,
}

table! {
    pub struct ImageTable {
        /// Packages to install. On a machine that does not boot from a built image, `up` installs them.
        pub packages: List<Package>,
        /// Any word, such as a date. Changing it makes `image build` build a new image, with current packages.
        pub revision: Option<Label>,
        /// Files that `image build` puts in the image. They belong to root, and can't contain a secret.
        pub files: Named<Label, ImageFileTable>,
        /// Scripts that `image build` runs as root in the image, after its packages and files are there.
        pub hooks: Named<Label, ImageHookTable>,
    }
}

table! {
    pub struct ImageFileTable {
        /// The file's path on the machine. Required.
        pub path: Option<FilePath>,
        /// The file's text. Give either `content` or `source`.
        pub content: Option<String>,
        /// A file to copy, relative to the cluster file.
        pub source: Option<String>,
        /// The file's permissions. Default: `"0644"`.
        pub mode: Option<Mode>,
    }
}

table! {
    pub struct ImageHookTable {
        /// How long the script may run. Default: `"5m"`.
        pub timeout: Option<Duration>,
        ..script: ScriptKeys,
    }
}

impl Image {
    /// The name of the built image that the machine boots from.
    pub fn of(&self, machine: &Machine<'_>) -> Option<&str> {
        let name = match machine.host {
            Some(host) => self.of_hosts.get(&host.name),
            None => self.of_nodesets.get(&machine.nodeset?.name),
        };
        name.map(String::as_str)
    }

    /// The built images that any machine boots from.
    pub fn named(&self) -> impl Iterator<Item = &str> {
        let names = self.of_hosts.values().chain(self.of_nodesets.values());
        names.map(String::as_str)
    }
}

/// An image's name, from its operating system and the digest of its inputs.
pub fn name(os: Os, digest: &str) -> String {
    format!("{PREFIX}{}-{digest:.DIGITS$}", os.name())
}

/// The operating system of a built image. `None` for any other image.
pub fn os_of(name: &str) -> Option<Os> {
    let (system, digest) = name.strip_prefix(PREFIX)?.rsplit_once('-')?;
    let is_digit = |c: char| matches!(c, '0'..='9' | 'a'..='f');
    let os = Os::ALL.into_iter().find(|os| os.name() == system);
    os.filter(|_| digest.len() == DIGITS && digest.chars().all(is_digit))
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Image {
    let (file, cluster) = (context.file, context.cluster);
    let mut image = Image {
        revision: file.image.revision.as_deref().map(String::from),
        files: baked_files(context),
        hooks: baked_hooks(context),
        ..Image::default()
    };
    for host in &cluster.hosts {
        let table = file.hosts.iter().find(|(name, _)| *name == host.name);
        let own = table.and_then(|(_, table)| table.on_cloud.image.as_deref());
        let provider = table.and_then(|(_, table)| table.provider.as_ref());
        let name = built(context, ["hosts", &host.name], own, provider, host.os);
        image
            .of_hosts
            .extend(name.map(|image| (host.name.clone(), image)));
    }
    for (set, table) in file.nodesets.iter() {
        let (own, provider) = (table.on_cloud.image.as_deref(), table.provider.as_ref());
        let name = built(context, ["nodesets", set], own, provider, table.os);
        image
            .of_nodesets
            .extend(name.map(|image| (set.into(), image)));
    }
    image
}

/// The image of a host or a nodeset, if it is a built one.
fn built(
    context: &mut Context<'_, '_>,
    [table, name]: [&str; 2],
    own: Option<&str>,
    provider: Option<&Name>,
    os: Option<Os>,
) -> Option<String> {
    let file = context.file;
    let (given, path) = match own {
        Some(own) => (own, [table, name, "image"]),
        None => {
            let (name, table) = provider_of(file, provider)?;
            (
                table.on_cloud.image.as_deref()?,
                ["providers", name, "image"],
            )
        }
    };
    // An image of another project is given by its path.
    let image = given.rsplit('/').next()?;
    let (found, wanted) = (os_of(image)?, os.or(file.cluster.os).unwrap_or_default());
    if found != wanted && !context.report.is_invalid(&path) {
        let message = format!(
            "the image is {}, but {name} runs {}",
            found.name(),
            wanted.name()
        );
        let help = format!("set `os = \"{}\"`, or build another image", found.name());
        context.report.value(&path, message, help);
        context.report.mark_invalid(&path);
    }
    Some(image.into())
}

fn provider_of<'f>(file: &'f File, own: Option<&Name>) -> Option<(&'f str, &'f ProviderTable)> {
    let mut all = file.providers.iter();
    match own.or(file.cluster.provider.as_ref()) {
        Some(wanted) => all.find(|(name, _)| *name == &**wanted),
        None if all.len() == 1 => all.next(),
        None => None,
    }
}

fn baked_files(context: &mut Context<'_, '_>) -> Vec<SiteFile> {
    let (cluster, report) = (context.cluster, &mut *context.report);
    let shared = cluster
        .shares
        .iter()
        .map(|share| share.path.as_str())
        .collect();
    let of_machines = cluster.files.iter().map(|file| (&*file.path, &*file.name));
    let mut taken: BTreeMap<&str, &str> = of_machines.collect();
    let mut all = Vec::new();
    for (name, table) in context.file.image.files.iter() {
        let (at, at_path) = (["image", "files", name], ["image", "files", name, "path"]);
        let inline = ("content", table.content.as_deref());
        let content = (context.sources).content(at, inline, table.source.as_deref(), report);
        let Some(path) = table.path.as_deref() else {
            let help = "add it, like `path = \"/etc/motd\"`";
            report.missing(&at, "path", help);
            continue;
        };
        if let Err(mistake) = files::check_path(path, &shared) {
            report.value(&at_path, mistake.message, mistake.help);
        } else if NOT_KEPT.split(' ').any(|start| path.starts_with(start)) {
            let message = format!("an image does not keep {}", quoted(path));
            report.value(
                &at_path,
                message,
                "put the file in `[files]`, which applies to running machines",
            );
        } else if let Some(other) = taken.insert(path, name) {
            let message = format!("the file {} has the same path", quoted(other));
            report.value(&at_path, message, "keep one of them");
        }
        all.push(SiteFile {
            name: name.into(),
            on: Selector::default(),
            path: path.into(),
            content: content.unwrap_or_default(),
            secret: None,
            mode: table.mode.map_or(0o644, |mode| mode.0),
            owner: "root".into(),
            group: "root".into(),
        });
    }
    all
}

fn baked_hooks(context: &mut Context<'_, '_>) -> Vec<Hook> {
    let mut tables = Vec::from_iter(context.file.image.hooks.iter());
    tables.sort_by_key(|(_, hook)| scripts::order(&hook.script));
    let hook = |(name, table): (&str, &ImageHookTable)| {
        let at = ["image", "hooks", name];
        let script = scripts::script(at, &table.script, context.sources, context.report);
        Hook {
            name: name.into(),
            on: Selector::default(),
            when: HookTime::Before,
            script: script.unwrap_or_default(),
            timeout: table
                .timeout
                .map_or(scripts::DEFAULT_TIMEOUT, |duration| duration.0),
        }
    };
    tables.into_iter().map(hook).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUILT: &str = "slurmyard-debian-13-0123456789ab";

    fn parse(more: &str) -> Result<crate::Cluster, String> {
        let text = format!("cluster.name = 'c'\nnodesets.a.static = 1\n{more}");
        let loaded = crate::parse(&text, "cluster.toml".as_ref(), None);
        loaded
            .map(|loaded| loaded.cluster)
            .map_err(|problems| problems.render(false))
    }

    #[test]
    fn only_a_built_name_has_a_system() {
        assert_eq!(name(Os::Debian13, "0123456789abcdef"), BUILT);
        assert_eq!(os_of(BUILT), Some(Os::Debian13));
        for other in [
            "debian-13",
            &BUILT[..31],
            "slurmyard-debian-13-../../../../",
        ] {
            assert_eq!(os_of(other), None, "{other}");
        }
    }

    #[test]
    fn a_machine_has_its_own_image_or_its_providers() {
        let images = |more: &str| {
            let cluster = parse(more).unwrap();
            Vec::from_iter(
                cluster
                    .machines()
                    .map(|machine| cluster.image.of(&machine).is_some()),
            )
        };
        assert_eq!(
            images(&format!("nodesets.a.image = '{BUILT}'")),
            [false, true]
        );
        let cloud = format!(
            "nodesets.a.image = 'family/hpc'\n[providers.g]\nkind = 'gce'\nproject = 'my-project'\n\
             region = 'us-central1'\nimage = 'projects/elsewhere/global/images/{BUILT}'"
        );
        assert_eq!(images(&cloud), [true, false]);
    }

    #[test]
    fn mistakes_are_named() {
        let file = "{ path = '/etc/motd', content = '' }";
        for (more, said) in [
            (
                "image.files.a = { path = '/etc/motd', secret = { env = 'A' } }",
                "`secret`",
            ),
            (
                "image.files.a = { path = '/etc/munge/munge.key', content = '' }",
                "written by slurmyard",
            ),
            (
                &format!("image.files.a = {file}\nfiles.b = {file}"),
                "`b` has the same path",
            ),
            (
                "image.files.a = { path = '/tmp/a', content = '' }",
                "does not keep",
            ),
            ("image.hooks.a = {}", "[image.hooks.a]` has no `run`"),
            (
                &format!("cluster.os = 'debian-12'\nnodesets.a.image = '{BUILT}'"),
                "a runs debian-12",
            ),
        ] {
            let problems = parse(more).unwrap_err();
            assert!(problems.contains(said), "{problems}");
        }
    }
}

//! Shared folders: served by one of the cluster's hosts, or by the site.

use std::collections::HashMap;

use schemars::JsonSchema;

use super::secrets::SecretList;
use crate::file::{File, Ownership};
use crate::read::table;
use crate::report::{Mistake, Report, quoted};
use crate::resolve::people::People;
use crate::resolve::system;
use crate::values::{Folder, HostName, Mode, check_chars, choices, string_type};
use crate::{Host, Role, SecretForm, SecretSource};

const HOME_NAME: &str = "home";
const HOME_PATH: &str = "/home";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    pub name: String,
    pub path: String,
    pub mode: u32,
    pub owner: String,
    pub group: String,
    pub origin: Origin,
    /// More options for `mount`.
    pub options: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    /// A folder of one of the cluster's hosts, over NFS.
    Served {
        server: String,
        directory: String,
    },
    External(ExternalMount),
    /// The site mounts the share.
    Existing,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExternalMount {
    pub kind: FileSystem,
    pub source: String,
    /// The key of a supplied secret.
    pub secret: Option<String>,
}

/// A kind of shared file system.
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum FileSystem {
    Nfs,
    Lustre,
    Cephfs,
    Existing,
}

choices!(FileSystem, "file system": Nfs = "nfs", Lustre = "lustre", Cephfs = "cephfs", Existing = "existing");

string_type! {
    /// One field of /etc/fstab: letters, digits and `-_.,:/=@+[]`.
    MountField, |text| {
        let help = "write it as in /etc/fstab, without spaces";
        check_chars("an fstab field", text, |c| c.is_ascii_alphanumeric() || "-_.,:/=@+[]".contains(c), help)?;
        match text.is_empty() || text.starts_with('-') {
            true => Err(Mistake::new("an fstab field can't be empty or start with `-`", help)),
            false => Ok(text.to_owned()),
        }
    }
}

table! {
    pub struct ShareTable {
        /// The mount point on every machine: not a system folder, and not inside another share. Required.
        pub path: Option<Folder>,
        /// The `storage` host that serves the share over NFS. Default: the first `storage` host.
        pub server: Option<HostName>,
        /// The folder on `server` that holds the share's data. Default: `path`.
        pub directory: Option<Folder>,
        /// The file system's type. With `"existing"`, the site mounts the share itself. Default: `"nfs"`.
        pub r#type: Option<FileSystem>,
        /// What to mount, if the cluster does not serve the share itself, like `"filer:/export/home"` or
        /// `"192.0.2.9@tcp:/fs"`.
        pub source: Option<MountField>,
        /// More options for `mount`, with commas between them.
        pub options: Option<MountField>,
        /// The CephFS client's key.
        pub secret: Option<SecretSource>,
        /// The permissions of the share's top folder, if the cluster serves the share. Default: `"0755"`.
        pub mode: Option<Mode>,
        ..ownership: Ownership,
    }
}

pub(crate) struct Resolver<'c, 'r> {
    pub hosts: &'c [Host],
    pub people: &'c People<'c>,
    pub secrets: &'c mut SecretList,
    pub report: &'c mut Report<'r>,
}

pub(crate) fn resolve(
    file: &File,
    implies_home: bool,
    mut resolver: Resolver<'_, '_>,
) -> Vec<Share> {
    let tables = file.shares.iter();
    let mut shares: Vec<Share> = tables
        .filter_map(|(name, table)| resolver.share(name, table))
        .collect();
    if implies_home && !shares.iter().any(|share| share.path == HOME_PATH) {
        if shares.iter().any(|share| share.name == HOME_NAME) {
            let message = "the name `home` is taken by the implied share of /home";
            let help = "rename this share";
            resolver.report.key(&["shares", HOME_NAME], message, help);
        } else {
            shares.splice(0..0, resolver.share(HOME_NAME, &ShareTable::default()));
        }
    }
    refuse_overlaps(&shares, resolver.people, resolver.report);
    shares
}

fn refuse_overlaps(shares: &[Share], people: &People<'_>, report: &mut Report<'_>) {
    let mut names = HashMap::new();
    for share in shares {
        if let Some(other) = names.insert(share.path.as_str(), &share.name) {
            let message = format!("the share {} has the same path", quoted(other));
            let help = "remove one of the shares";
            report.value(&["shares", &share.name, "path"], message, help);
        }
    }
    for share in shares {
        if let Some(outer) = system::parents(&share.path).find_map(|parent| names.get(parent)) {
            let message = format!("the path is inside the share {}", quoted(outer));
            let help = "remove this share, or move it outside the other share";
            report.value(&["shares", &share.name, "path"], message, help);
        }
    }
    for user in &people.users {
        if user.home != HOME_PATH && names.contains_key(user.home.as_str()) {
            let message = format!("{} is the top folder of a share", quoted(&user.home));
            let help = "use a folder inside the share";
            report.value(&["users", &user.name, "home"], message, help);
        }
    }
}

impl Resolver<'_, '_> {
    fn share(&mut self, name: &str, table: &ShareTable) -> Option<Share> {
        let (owner, group) = self
            .people
            .owners(["shares", name], &table.ownership, self.report);
        let implied = (name == HOME_NAME).then_some(HOME_PATH);
        let Some(path) = table.path.as_deref().or(implied) else {
            let help = "set the mount point, like `path = \"/data\"`";
            self.report.missing(&["shares", name], "path", help);
            return None;
        };
        for (key, folder) in [
            ("path", Some(path)),
            ("directory", table.directory.as_deref()),
        ] {
            if let Some(folder) = folder.filter(|folder| system::is_system_folder(folder)) {
                let message = format!("{} is or contains a system folder", quoted(folder));
                let help = "share a folder such as /data or /scratch";
                self.report.value(&["shares", name, key], message, help);
                return None;
            }
        }
        Some(Share {
            name: name.to_owned(),
            path: path.to_owned(),
            mode: table.mode.map_or(0o755, |mode| mode.0),
            owner,
            group,
            origin: self.origin(name, path, table),
            options: table.options.as_deref().map(String::from),
        })
    }

    fn origin(&mut self, name: &str, path: &str, table: &ShareTable) -> Origin {
        let kind = table.r#type.unwrap_or(FileSystem::Nfs);
        if ["type", "source"]
            .iter()
            .any(|key| self.report.is_invalid(&["shares", name, key]))
        {
            return Origin::Existing;
        }
        if kind != FileSystem::Cephfs {
            self.refuse(name, "secret", "CephFS");
        }
        if kind == FileSystem::Nfs && table.source.is_none() {
            let directory = table.directory.as_deref().unwrap_or(path).into();
            return Origin::Served {
                server: self.server(name, table),
                directory,
            };
        }
        let keys = "server directory mode owner group";
        self.refuse(name, keys, "a share that the cluster serves");
        match (kind, table.source.as_deref()) {
            (FileSystem::Existing, _) => {
                self.refuse(name, "source options", "a share that slurmyard mounts")
            }
            (_, Some(source)) if source.contains(":/") || source.contains("=/") => {
                let secret =
                    self.secrets
                        .add(&["shares", name, "secret"], &table.secret, SecretForm::Word);
                return Origin::External(ExternalMount {
                    kind,
                    source: source.into(),
                    secret,
                });
            }
            (_, Some(_)) => {
                let help = "write it like \"filer:/export/home\"";
                self.report.value(
                    &["shares", name, "source"],
                    "`source` must name a server and a path",
                    help,
                );
            }
            (_, None) => {
                let help = "set what to mount, like `source = \"192.0.2.9@tcp:/fs\"`";
                self.report.missing(&["shares", name], "source", help);
            }
        }
        Origin::Existing
    }

    fn server(&mut self, name: &str, table: &ShareTable) -> String {
        let storage = self
            .hosts
            .iter()
            .filter(|host| host.roles.contains(&Role::Storage));
        let mut servers = storage.map(|host| host.name.as_str());
        let Some(server) = table.server.as_deref() else {
            return servers.next().unwrap_or_default().into();
        };
        if !servers.clone().any(|known| known == server)
            && !self.report.is_invalid(&["hosts", server, "roles"])
        {
            let help =
                self.report
                    .suggest(server, servers, "add \"storage\" to that host's `roles`");
            let message = format!("there is no `storage` host {}", quoted(server));
            self.report
                .value(&["shares", name, "server"], message, help);
        }
        server.into()
    }

    fn refuse(&mut self, name: &str, keys: &str, scope: &str) {
        let (table, keys) = (["shares", name], keys.split(' '));
        self.report
            .refuse_keys(&table, keys, scope, "remove the key");
    }
}

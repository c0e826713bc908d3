//! The desired resources of one host, as data. `resources/` has the code that applies each kind.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::{Cost, Packages, Subject};

/// Everything one host should have, in the order it is applied.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Desired {
    pub resources: Vec<(Stage, Resource)>,
}

/// A part of an apply. A host starts a stage once the hosts it depends on have finished the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// Packages, users, and what a file server needs before others mount from it.
    #[serde(rename = "Ground")]
    Prerequisites,
    Base,
    Accounting,
    Control,
    Clients,
    /// Also removes what is no longer wanted.
    Finish,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Resource {
    /// This very program, at [`crate::BINARY`].
    Binary,
    Packages(Packages),
    Group(Group),
    User(User),
    Home(Home),
    Directory(Directory),
    File(File),
    Mount(Mount),
    /// The systemd units that start at boot.
    Enabled(Vec<String>),
    Service(Service),
    Step(Step),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub gid: u32,
    /// A group of this name and the same number is renamed; likewise for a user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<String>,
}

/// A user whose primary group has the same number.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub groups: Vec<String>,
    pub home: String,
    pub shell: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<String>,
}

/// A home directory: made from `/etc/skel` if missing. Its content is never changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Home {
    pub path: String,
    pub uid: u32,
    pub gid: u32,
    /// It is on the site's storage, and so outlives even a purge.
    pub is_external: bool,
    /// If it is missing, and the user owns a folder here, that folder is moved instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<String>,
}

/// A directory. It may hold data, so only a purge removes it, and only if we made it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    pub path: String,
    pub mode: u32,
    pub owner: String,
    pub group: String,
    /// Its contents follow a change of owner. A service's data can outlive the image that numbered its user.
    pub owns_contents: bool,
    /// It holds nothing worth keeping, and goes with the cluster.
    pub is_scratch: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub content: Content,
    pub mode: u32,
    pub owner: String,
    pub group: String,
    pub placement: Placement,
    pub secrecy: Secrecy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    Whole,
    /// Marked lines in a file that is otherwise the host's own.
    Block,
    /// Likewise, but before the host's own lines.
    FirstBlock,
}

/// What a diff must not show.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Secrecy {
    None,
    Whole,
    /// Lines that hold this word, in any letter case.
    LinesWith(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub path: String,
    pub source: String,
    pub fstype: String,
    pub options: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    /// Files whose change needs a restart.
    pub restart_on: Vec<String>,
    /// Files whose change needs only `reload`.
    pub reload_on: Vec<String>,
    /// The command that reloads it; `systemctl reload` if empty.
    pub reload: Vec<String>,
    /// The settings that only a restart takes up, in a file that otherwise needs only a reload.
    pub restart_key: String,
    /// Files that it fetches for itself when it starts, or is sent, each with the digest it should have.
    pub fetches: Vec<(String, String)>,
    pub ready: Option<Check>,
    /// Keep its files as they last worked, to go back to.
    pub rolls_back: bool,
    /// The service serves only the cluster. Any other service that was already running is never stopped.
    pub is_exclusive: bool,
    /// The service may be the process that applies these resources, and so is never restarted.
    pub is_applier: bool,
}

/// A command that succeeds once something is ready.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub argv: Vec<String>,
    pub timeout: Duration,
}

/// A command that runs once, and again when it or one of its inputs changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// May hold secrets.
    pub stdin: Content,
    pub inputs: Content,
    pub timeout: Duration,
    pub cost: Cost,
    /// If given, the step runs whenever this command fails, and never otherwise.
    pub unless: Vec<String>,
    /// Runs when the step is no longer wanted.
    pub undo: Vec<String>,
    /// Deletes the data that the step made, when the cluster is purged.
    pub purge: Vec<String>,
}

/// Bytes that are cheap to share among hosts, and that `Debug` does not show.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Content(pub Arc<[u8]>);

impl Stage {
    pub const ALL: [Self; 6] = [
        Self::Prerequisites,
        Self::Base,
        Self::Accounting,
        Self::Control,
        Self::Clients,
        Self::Finish,
    ];
}

impl Resource {
    /// The user or group that it takes the place of, which is therefore not removed.
    pub fn replaces(&self) -> Option<Subject> {
        match self {
            Self::User(user) => user.renamed_from.clone().map(Subject::User),
            Self::Group(group) => group.renamed_from.clone().map(Subject::Group),
            _ => None,
        }
    }
}

impl Desired {
    pub fn add(&mut self, stage: Stage, resource: impl Into<Resource>) {
        self.resources.push((stage, resource.into()));
    }

    pub fn add_all(&mut self, stage: Stage, all: impl IntoIterator<Item = impl Into<Resource>>) {
        (self.resources).extend(all.into_iter().map(|resource| (stage, resource.into())));
    }

    /// Adds a file of root's that all may read.
    pub fn add_file(&mut self, stage: Stage, path: impl Into<String>, content: impl Into<Content>) {
        self.add(stage, File::new(path, content));
    }

    pub fn add_packages(&mut self, stage: Stage, names: impl IntoIterator<Item = impl AsRef<str>>) {
        self.add(stage, Packages::named(names));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().map(|(_, resource)| resource)
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.iter().filter_map(|resource| match resource {
            Resource::File(file) => Some(file),
            _ => None,
        })
    }

    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.iter().filter_map(|resource| match resource {
            Resource::Service(service) => Some(service),
            _ => None,
        })
    }
}

impl File {
    /// A file of root's that all may read.
    pub fn new(path: impl Into<String>, content: impl Into<Content>) -> Self {
        Self {
            path: path.into(),
            content: content.into(),
            mode: 0o644,
            owner: "root".into(),
            group: "root".into(),
            placement: Placement::Whole,
            secrecy: Secrecy::None,
        }
    }

    /// A program of root's that all may run.
    pub fn executable(path: impl Into<String>, content: impl Into<Content>) -> Self {
        Self::new(path, content).mode(0o755)
    }

    /// A secret that only the file's owner may read, and that no plan shows.
    pub fn private(path: impl Into<String>, content: impl Into<Content>) -> Self {
        Self::new(path, content).mode(0o600).secret(Secrecy::Whole)
    }

    pub fn block(path: impl Into<String>, content: impl Into<Content>) -> Self {
        Self {
            placement: Placement::Block,
            ..Self::new(path, content)
        }
    }

    pub fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    pub fn owned_by(self, owner: &str, group: &str) -> Self {
        Self {
            owner: owner.into(),
            group: group.into(),
            ..self
        }
    }

    pub fn secret(self, secrecy: Secrecy) -> Self {
        Self { secrecy, ..self }
    }
}

impl Directory {
    /// A directory of a service's user, and of the group of that name.
    pub fn of(user: &str, path: &str, mode: u32) -> Self {
        Self {
            path: path.into(),
            mode,
            owner: user.into(),
            group: user.into(),
            owns_contents: user != "root",
            is_scratch: false,
        }
    }
}

impl Service {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    pub fn exclusive(name: &str) -> Self {
        Self {
            is_exclusive: true,
            ..Self::new(name)
        }
    }

    /// Adds files whose change restarts the service.
    pub fn restart_on(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.restart_on.extend(paths.into_iter().map(Into::into));
        self
    }
}

impl Step {
    pub fn new(name: impl Into<String>, argv: Vec<String>) -> Self {
        Self {
            name: name.into(),
            argv,
            env: Vec::new(),
            stdin: Content::default(),
            inputs: Content::default(),
            timeout: Duration::from_secs(120),
            cost: Cost::Live,
            unless: Vec::new(),
            undo: Vec::new(),
            purge: Vec::new(),
        }
    }
}

macro_rules! into_resource {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Resource {
            fn from(value: $kind) -> Self {
                Resource::$kind(value)
            }
        }
    )*};
}
into_resource!(
    Packages, Group, User, Home, Directory, File, Mount, Service, Step
);

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self(text.into_bytes().into())
    }
}

impl From<&[u8]> for Content {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl Content {
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self(text.as_bytes().into())
    }
}

impl std::fmt::Debug for Content {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl Serialize for Content {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?);
        Ok(Self(bytes.map_err(serde::de::Error::custom)?.into()))
    }
}

//! One difference between a host and its desired resources, as `plan` shows it.

use serde::{Deserialize, Serialize};

/// What a change disturbs, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cost {
    Live,
    Reconfigure,
    Restart,
    Drain,
    Replace,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Add,
    Change,
    Remove,
    Start,
    Restart,
    Reload,
    Run,
    Drain,
    Resume,
}

/// What a change is to. Guards match on this, and never on the text that it is shown as.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Subject {
    Machine,
    /// The machine as Slurm schedules it.
    Node,
    /// Our own binary.
    Program,
    /// With the names of those that are installed, if any are.
    Packages(Option<String>),
    PackageHolds,
    User(String),
    Group(String),
    Home(String),
    Directory(String),
    File(String),
    Mount(String),
    Service(String),
    /// Our settings of a service that was running before we came.
    ServiceSettings(String),
    StartAtBoot(Vec<String>),
    Step(String),
    /// One of the provider's, such as a network or a template, in the provider's words.
    Resource(String),
    /// A record in the accounting database, in Slurm's words.
    Accounting(String),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Change {
    pub action: Action,
    pub subject: Subject,
    pub cost: Cost,
    /// Somebody or something changed it since it was applied.
    pub drift: bool,
    pub detail: Option<String>,
    pub diff: Option<String>,
}

impl Change {
    pub fn new(action: Action, subject: Subject) -> Self {
        Self {
            action,
            subject,
            cost: Cost::Live,
            drift: false,
            detail: None,
            diff: None,
        }
    }

    /// The name of the service that it is to, if it is to one.
    pub fn service(&self) -> Option<&str> {
        match &self.subject {
            Subject::Service(name) => Some(name),
            _ => None,
        }
    }

    pub fn is_to_file(&self, path: &str) -> bool {
        matches!(&self.subject, Subject::File(file) if file == path)
    }

    pub fn cost(self, cost: Cost) -> Self {
        Self { cost, ..self }
    }

    pub fn drift(self, drift: bool) -> Self {
        Self { drift, ..self }
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        let detail = Some(detail.into()).filter(|text| !text.is_empty());
        Self { detail, ..self }
    }
}

impl Subject {
    /// The noun that a summary counts it under.
    pub fn kind(&self) -> &'static str {
        match self {
            Subject::Machine => "machine",
            Subject::Node => "node",
            Subject::Program => "program",
            Subject::Packages(_) | Subject::PackageHolds => "package list",
            Subject::User(_) => "user",
            Subject::Group(_) => "group",
            Subject::Home(_) => "home",
            Subject::Directory(_) => "folder",
            Subject::File(_) => "file",
            Subject::Mount(_) => "mount",
            Subject::Service(_) | Subject::ServiceSettings(_) | Subject::StartAtBoot(_) => {
                "service"
            }
            Subject::Step(_) => "step",
            Subject::Resource(_) => "provider resource",
            Subject::Accounting(_) => "accounting record",
        }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Subject::Machine => write!(f, "machine"),
            Subject::Node => write!(f, "node"),
            Subject::Program => write!(f, "program {}", crate::BINARY),
            Subject::Packages(None) => write!(f, "packages"),
            Subject::Packages(Some(names)) => write!(f, "packages {names}"),
            Subject::PackageHolds => write!(f, "holds on packages"),
            Subject::User(name) => write!(f, "user {name}"),
            Subject::Group(name) => write!(f, "group {name}"),
            Subject::Home(path) => write!(f, "home {path}"),
            Subject::Directory(path) => write!(f, "directory {path}"),
            Subject::File(path) => write!(f, "file {path}"),
            Subject::Mount(path) => write!(f, "mount {path}"),
            Subject::Service(name) => write!(f, "service {name}"),
            Subject::ServiceSettings(name) => write!(f, "settings of {name}"),
            Subject::StartAtBoot(units) => write!(f, "start at boot of {}", units.join(", ")),
            Subject::Step(text) | Subject::Resource(text) => f.write_str(text),
            Subject::Accounting(text) => write!(f, "Slurm {text}"),
        }
    }
}

impl Cost {
    pub fn name(self) -> &'static str {
        match self {
            Cost::Live => "live",
            Cost::Reconfigure => "reconfigure",
            Cost::Restart => "restart",
            Cost::Drain => "drain",
            Cost::Replace => "replace",
        }
    }
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Action::Add => "add",
            Action::Change => "change",
            Action::Remove => "remove",
            Action::Start => "start",
            Action::Restart => "restart",
            Action::Reload => "reload",
            Action::Run => "run",
            Action::Drain => "drain",
            Action::Resume => "resume",
        }
    }
}

//! Writing steps as sacctmgr commands, as few as possible.

use std::collections::BTreeMap;

use super::entity::Entity;
use super::field::{Field, Settings};
use super::steps::{Step, Verb};
use crate::client::NAMES_PER_COMMAND;

/// After each `add user`, slurmdbd and slurmctld sort every association. `load` makes them do so once, but first reads
/// them all, which takes about as long as this many commands.
const COMMANDS_PER_LOAD: usize = 15;
/// sacctmgr compares each line with all before it.
const USERS_PER_LOAD: usize = 5000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    pub argv: Vec<String>,
    pub stdin: String,
}

impl Command {
    pub(super) fn new(words: &[&str]) -> Self {
        let words = ["sacctmgr", "--immediate"].iter().chain(words);
        Self {
            argv: words.map(|&word| word.to_owned()).collect(),
            stdin: String::new(),
        }
    }
}

/// All of a command except the names that it applies to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape<'a> {
    verb: Verb,
    kind: Kind,
    /// For members, the accounts.
    accounts: Vec<&'a str>,
    settings: Settings,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Qos,
    Account,
    User,
    Member,
}

pub(super) fn batch(cluster: &str, steps: &[Step], may_load: bool) -> Vec<Command> {
    let mut commands = Vec::new();
    for stage in steps.chunk_by(|one, other| one.stage == other.stage) {
        let mut rest = by_shape(cluster, stage);
        if may_load && rest.len() > COMMANDS_PER_LOAD {
            let (loads, others) = load_new_users(cluster, stage);
            commands.extend(loads);
            rest = by_shape(cluster, others);
        }
        commands.extend(rest);
    }
    commands
}

fn by_shape<'a>(cluster: &str, stage: impl IntoIterator<Item = &'a Step>) -> Vec<Command> {
    let mut batches: BTreeMap<Shape, Vec<&str>> = BTreeMap::new();
    for (name, shape) in shapes(stage) {
        batches.entry(shape).or_default().push(name);
    }
    let commands = batches.iter().flat_map(|(shape, names)| {
        (names.chunks(NAMES_PER_COMMAND)).map(|names| shape.command(cluster, names))
    });
    commands.collect()
}

/// The `sacctmgr load` commands that add a stage's new users, and the steps that are left.
///
/// Users whom the database knows are left, since `load` would overwrite what is set on them.
fn load_new_users<'a>(cluster: &str, stage: &'a [Step]) -> (Vec<Command>, Vec<&'a Step>) {
    // The file's syntax gives most other characters a meaning.
    let is_plain = |name: &str| {
        (name.chars()).all(|letter| letter.is_ascii_alphanumeric() || "._-@".contains(letter))
    };
    let mut users: BTreeMap<&str, (&Settings, String)> = BTreeMap::new();
    for step in stage {
        if let (Verb::Add, Entity::User(name)) = (step.verb, &step.entity) {
            users.insert(name, (&step.settings, String::new()));
        }
    }
    for step in stage {
        let Entity::Member { user, account } = &step.entity else {
            continue;
        };
        if !is_plain(user) || !is_plain(account) {
            users.remove(user.as_str());
        } else if let Some((own, lines)) = users.get_mut(user.as_str()) {
            let options = [*own, &step.settings].map(|settings| assignments(Verb::Add, settings));
            let options =
                (options.iter().flatten()).map(|(option, value)| format!(":{option}='{value}'"));
            let options = String::from_iter(options);
            lines.push_str(&format!("Parent - '{account}'\nUser - '{user}'{options}\n"));
        }
    }
    let lines = Vec::from_iter(users.values().map(|(_, lines)| lines.as_str()));
    let loads = lines.chunks(USERS_PER_LOAD).map(|lines| Command {
        stdin: format!("Cluster - '{cluster}'\n{}", lines.concat()),
        ..Command::new(&["load", "File=/dev/stdin"])
    });
    let is_left = |step: &&Step| !users.contains_key(step.entity.name());
    (loads.collect(), stage.iter().filter(is_left).collect())
}

/// One shape for each entity, except that a user's equal steps in several accounts are merged.
fn shapes<'a>(stage: impl IntoIterator<Item = &'a Step>) -> Vec<(&'a str, Shape<'a>)> {
    let mut shapes = Vec::new();
    let mut new_users = BTreeMap::new();
    let mut members: BTreeMap<(&str, &Settings, Verb), Vec<&str>> = BTreeMap::new();
    for Step {
        verb,
        entity,
        settings,
        ..
    } in stage
    {
        let kind = match entity {
            Entity::Qos(_) => Kind::Qos,
            Entity::Account(_) => Kind::Account,
            // A user can only be added together with an association.
            Entity::User(name) if *verb == Verb::Add => {
                new_users.insert(name.as_str(), settings);
                continue;
            }
            Entity::User(_) => Kind::User,
            Entity::Member { user, account } => {
                members
                    .entry((user, settings, *verb))
                    .or_default()
                    .push(account);
                continue;
            }
        };
        shapes.push((
            entity.name(),
            Shape {
                verb: *verb,
                kind,
                accounts: Vec::new(),
                settings: settings.clone(),
            },
        ));
    }
    for ((user, settings, verb), accounts) in members {
        let mut settings = settings.clone();
        settings.extend(new_users.remove(user).cloned().unwrap_or_default());
        shapes.push((
            user,
            Shape {
                verb,
                kind: Kind::Member,
                accounts,
                settings,
            },
        ));
    }
    shapes
}

impl Shape<'_> {
    fn command(&self, cluster: &str, names: &[&str]) -> Command {
        let verb = match self.verb {
            Verb::Add => "add",
            Verb::Modify => "modify",
            Verb::Delete | Verb::Leave => "delete",
        };
        let noun = match self.kind {
            Kind::Qos => "qos",
            Kind::Account => "account",
            Kind::User | Kind::Member => "user",
        };
        let mut command = Command::new(&[verb, noun]);
        let argv = &mut command.argv;
        if self.verb != Verb::Add {
            argv.push("where".to_owned());
        }
        argv.push(format!("Name={}", names.join(",")));
        // With a cluster, a deletion takes only associations and leaves the account or user.
        if self.kind == Kind::Member || (self.kind != Kind::Qos && self.verb != Verb::Delete) {
            argv.push(format!("Cluster={cluster}"));
        }
        if self.kind == Kind::Member {
            argv.push(format!("Account={}", self.accounts.join(",")));
            if self.verb != Verb::Add {
                // The literal quotes spare associations that are for a single partition.
                argv.push("Partition=\"\"".to_owned());
            }
        }
        if self.verb == Verb::Modify {
            argv.push("set".to_owned());
        }
        let assignments = assignments(self.verb, &self.settings).into_iter();
        argv.extend(assignments.map(|(option, value)| format!("{option}={value}")));
        command
    }
}

fn assignments(verb: Verb, settings: &Settings) -> Vec<(&'static str, String)> {
    let mut assignments: Vec<(&str, String)> = Vec::new();
    for (&field, value) in settings {
        let value = match value.as_str() {
            // sacctmgr takes the quotes off. Without them, it reads a leading `=` as an operator.
            text if field.is_text() => format!("\"{text}\""),
            "" if verb == Verb::Add => continue,
            "" if field != Field::Qos => "-1".to_owned(),
            value => value.to_owned(),
        };
        match (field.tres(), assignments.last_mut()) {
            (Some(tres), Some((option, list))) if *option == field.option() => {
                list.extend([",", tres.name(), "=", &value])
            }
            (Some(tres), _) => {
                assignments.push((field.option(), format!("{}={value}", tres.name())))
            }
            (None, _) => assignments.push((field.option(), value)),
        }
    }
    assignments
}

//! A nodeset's resources as a template: filled in with one node's name, or diffed without asking any node.

use std::collections::HashMap;

use anyhow::Result;

use crate::resources::file_diff;
use crate::{Action, Change, Content, Cost, Desired, Resource, Subject};

impl Desired {
    /// With `name` wherever `placeholder` is. Both must be plain host names.
    pub fn renamed(&self, placeholder: &str, name: &str) -> Result<Self> {
        let mut renamed: Self =
            serde_json::from_str(&serde_json::to_string(self)?.replace(placeholder, name))?;
        let rename = |content: &mut Content| {
            if let Some(text) = str::from_utf8(&content.0)
                .ok()
                .filter(|text| text.contains(placeholder))
            {
                *content = text.replace(placeholder, name).into();
            }
        };
        for (_, resource) in &mut renamed.resources {
            match resource {
                Resource::File(file) => rename(&mut file.content),
                Resource::Step(step) => [&mut step.stdin, &mut step.inputs]
                    .into_iter()
                    .for_each(rename),
                _ => {}
            }
        }
        Ok(renamed)
    }

    /// What a host that has `old` would do.
    pub fn changes_from(&self, old: &Self) -> Vec<Change> {
        let (named, old_named) = (self.by_subject(), old.by_subject());
        let (old_services, mut changes) = (Vec::from_iter(old.services()), Vec::new());
        for (subject, new) in self
            .iter()
            .filter_map(|resource| Some((subject_of(resource)?, resource)))
        {
            let namesakes = old_named.get(&subject).map_or(&[][..], Vec::as_slice);
            let was = namesakes.first().copied().filter(|was| *was != new);
            if was.is_none() && namesakes.contains(&new) {
                continue;
            }
            let change = Change::new(
                if was.is_some() {
                    Action::Change
                } else {
                    Action::Add
                },
                subject,
            );
            changes.extend(match (new, &was) {
                (Resource::File(file), _) => {
                    let before = match &was {
                        Some(Resource::File(was)) => &was.content.0[..],
                        _ => &[],
                    };
                    let cost = (old_services.iter())
                        .filter_map(|service| service.cost_of_changing(&file.path))
                        .max();
                    Some(Change {
                        diff: file_diff(before, &file.content.0, &file.secrecy),
                        ..change.cost(cost.unwrap_or(Cost::Live))
                    })
                }
                (Resource::Service(service), Some(Resource::Service(was))) => {
                    (service.restart_key != was.restart_key).then(|| Change {
                        action: Action::Restart,
                        ..change.cost(Cost::Restart)
                    })
                }
                (Resource::Step(step), _) => Some(Change {
                    action: Action::Run,
                    ..change.cost(step.cost)
                }),
                (Resource::Packages(new), Some(Resource::Packages(was)))
                    if new.moves_family_from(was) =>
                {
                    Some(change.cost(Cost::Drain))
                }
                (Resource::Mount(_), Some(_)) => Some(change.cost(Cost::Drain)),
                _ => Some(change),
            });
        }
        let renamed = Vec::from_iter(self.iter().filter_map(Resource::replaces));
        let all_old = old
            .iter()
            .filter_map(|resource| Some((subject_of(resource)?, resource)));
        for (subject, gone) in all_old.filter(|(subject, _)| !renamed.contains(subject)) {
            let cost = match gone {
                Resource::Mount(_) => Cost::Drain,
                Resource::Step(step) if step.cost == Cost::Drain => Cost::Drain,
                _ => Cost::Live,
            };
            changes.extend(
                (!named.contains_key(&subject))
                    .then(|| Change::new(Action::Remove, subject).cost(cost)),
            );
        }
        changes
    }

    fn by_subject(&self) -> HashMap<Subject, Vec<&Resource>> {
        let mut all = HashMap::<_, Vec<_>>::new();
        for resource in self.iter() {
            if let Some(subject) = subject_of(resource) {
                all.entry(subject).or_default().push(resource);
            }
        }
        all
    }
}

fn subject_of(resource: &Resource) -> Option<Subject> {
    Some(match resource {
        Resource::Packages(_) => Subject::Packages(None),
        Resource::Group(group) => Subject::Group(group.name.clone()),
        Resource::User(user) => Subject::User(user.name.clone()),
        Resource::Directory(directory) => Subject::Directory(directory.path.clone()),
        Resource::File(file) => Subject::File(file.path.clone()),
        Resource::Mount(mount) => Subject::Mount(mount.path.clone()),
        Resource::Service(service) => Subject::Service(service.name.clone()),
        Resource::Step(step) => Subject::Step(step.name.clone()),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{File, Mount, Stage, Step};

    fn desired(name: &str) -> Desired {
        let mut desired = Desired::default();
        desired.add(Stage::Base, File::new("/a", format!("-N {name}\n")));
        desired.add(Stage::Base, Step::new("hook", vec![name.into()]));
        desired
    }

    #[test]
    fn a_renamed_template_is_what_the_host_itself_would_get() {
        assert_eq!(
            desired("each-x7").renamed("each-x7", "n1").unwrap(),
            desired("n1")
        );
    }

    #[test]
    fn losing_a_mount_costs_a_drain() {
        let mut old = desired("n1");
        assert_eq!(old.changes_from(&old), []);
        old.add(
            Stage::Base,
            Mount {
                path: "/m".into(),
                source: "s".into(),
                fstype: "nfs".into(),
                options: String::new(),
            },
        );
        let changes = desired("n2").changes_from(&old);
        let summary: Vec<_> = changes
            .iter()
            .map(|change| (change.action, change.subject.to_string(), change.cost))
            .collect();
        assert_eq!(
            summary,
            [
                (Action::Change, "file /a".into(), Cost::Live),
                (Action::Run, "hook".into(), Cost::Live),
                (Action::Remove, "mount /m".into(), Cost::Drain)
            ]
        );
    }
}

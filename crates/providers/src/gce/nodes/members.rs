//! A managed instance group's members: what they are doing, and their deletion.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fleet::Progress;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{PENDING, Part, Project, Request, ended};
use crate::gce::api::{self, ApiError, ErrorList, Reason, Reply};

const MAX_NAMED: usize = 1000;
pub const DELETE_DEADLINE: Duration = Duration::from_secs(600);

pub struct Member {
    /// Empty while it has no VM; likewise its status.
    pub id: String,
    pub status: String,
    /// Empty until the group has chosen one.
    pub zone: String,
    pub action: String,
    pub trouble: Option<ApiError>,
}

/// A member that has no VM has only a name and an action.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManagedInstance {
    name: String,
    current_action: String,
    #[serde(default)]
    id: String,
    /// A link.
    #[serde(default)]
    instance: String,
    #[serde(default)]
    instance_status: String,
    #[serde(default)]
    last_attempt: LastAttempt,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LastAttempt {
    errors: ErrorList,
}

/// By name. A group that is gone has none.
pub fn of(project: &Project, group: &str) -> Reply<HashMap<String, Member>> {
    let path = project.group(group) + "/listManagedInstances";
    let fields = "name,id,instance,instanceStatus,currentAction,lastAttempt";
    let mut members = HashMap::new();
    let listed = project
        .api
        .each(&path, "", fields, |listed: ManagedInstance| {
            let zone = api::relative(&listed.instance).split('/').nth(3);
            let member = Member {
                id: listed.id,
                status: listed.instance_status,
                zone: zone.unwrap_or_default().into(),
                action: listed.current_action,
                trouble: listed.last_attempt.errors.most_telling(),
            };
            members.insert(listed.name, member);
        });
    api::absent_is_fine(listed)?;
    Ok(members)
}

/// Each one's per-instance config.
pub fn configs(project: &Project, names: &[String], job: Option<&str>) -> Value {
    let script = project.settings.newer_script();
    let config = |name| {
        let mut config = json!({"name": name});
        for (key, value) in [
            ("slurm_job_id", job),
            (crate::gce::settings::SCRIPT_KEY, script),
        ] {
            if let Some(value) = value {
                config["preservedState"]["metadata"][key] = value.into();
            }
        }
        config
    };
    names.iter().map(config).collect()
}

pub struct DeleteMembers {
    key: String,
    group: String,
    /// By name, the VM that is meant; with none, whichever the member has.
    ids: BTreeMap<String, Option<String>>,
    /// Each with the links of its members.
    requests: Option<Vec<(Request, Vec<String>)>>,
    began: Instant,
}

impl DeleteMembers {
    pub fn new(key: &str, group: &str, ids: BTreeMap<String, Option<String>>) -> Self {
        Self {
            key: key.into(),
            group: group.into(),
            requests: None,
            began: Instant::now(),
            ids,
        }
    }

    /// Chooses once, since a member that was told to go does, whatever VM it has had since.
    fn choose(&mut self, project: &Project, members: &HashMap<String, Member>) {
        let mut links = Vec::new();
        for (name, id) in &mut self.ids {
            let is_meant = |member: &&Member| {
                member.id.is_empty()
                    || member.action == "DELETING"
                    || id.as_ref().is_none_or(|id| *id == member.id)
            };
            let Some(member) = members.get(name).filter(is_meant) else {
                continue;
            };
            *id = None;
            let zones = [&member.zone].into_iter().chain(&project.settings.zones);
            let zone = zones.map(String::as_str).find(|zone| !zone.is_empty());
            let link = format!("zones/{}/instances/{name}", zone.unwrap_or_default());
            links.extend((member.action != "DELETING").then_some(link));
        }
        let request = |links: &[String]| {
            let words = [&*self.key, &self.group, &links.concat()];
            (Request::new(project, &words), links.to_vec())
        };
        self.requests = Some(links.chunks(MAX_NAMED).map(request).collect());
    }
}

impl Part for DeleteMembers {
    fn step(&mut self, project: &Project, _: bool) -> Reply<Progress> {
        let members = of(project, &self.group)?;
        if self.requests.is_none() {
            self.choose(project, &members);
        }
        let (path, mut failure) = (project.group(&self.group) + "/deleteInstances", None);
        let is_late = self.began.elapsed() > DELETE_DEADLINE;
        let mut is_accepted = true;
        for (request, links) in self.requests.iter_mut().flatten() {
            let body = || json!({"instances": links, "skipInstancesOnValidationError": true});
            match request.step(project, &path, body) {
                Ok(Some(ending)) => failure = failure.or(ending.err()),
                Err(error) if !is_late => return Err(error),
                Ok(None) | Err(_) => is_accepted = false,
            }
        }
        let stays = |name: &String| {
            members
                .get(name)
                .filter(|_| self.ids.get(name) == Some(&None))
        };
        let staying: Vec<&Member> = self.ids.keys().filter_map(stays).collect();
        // Those that resist are tried again by a later intent, and don't hold up the rest.
        if staying.iter().all(|member| member.trouble.is_some())
            && self.began.elapsed() > super::STALENESS
        {
            failure = failure.or(staying.first().and_then(|member| member.trouble.clone()));
        }
        let late = || {
            ApiError::new(
                Reason::Other,
                format!("the group {} did not delete the VM in time", self.group),
            )
        };
        let failure = failure
            .or(is_late.then(late))
            .filter(|_| !staying.is_empty());
        if failure.is_none() && !(staying.is_empty() && (is_accepted || is_late)) {
            return PENDING;
        }
        let done = self.ids.keys().filter(|name| stays(name).is_none());
        ended(done.cloned().collect(), failure.as_ref(), &[])
    }
}

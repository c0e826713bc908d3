//! The daemon's application credential. It goes to the controllers over SSH, into a file that only
//! root reads, and is in no plan, state, backup or metadata.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use host::command::Run;
use host::disk;
use serde_json::{Value, json};

use super::survey::{Kind, Survey};
use super::{Project, login};
use crate::Provider;
use crate::common::text;
use crate::openstack::api::{self, Api, Credential, Method, Profile, Reason, Service};
use crate::openstack::mark::{self, Owner};
use crate::openstack::server;

const FILE: &str = "/etc/slurmyard/openstack-credential.json";
const WRITE: &str =
    r#"install -d "${1%/*}"; umask 077; cat >"$1.new"; sync "$1.new"; mv "$1.new" "$1""#;

/// What the running controllers have.
#[derive(Default)]
pub struct Holdings {
    /// A file that Keystone still takes.
    valid: Option<String>,
    /// Those without such a file.
    pub lacking: Vec<String>,
    /// One could not be asked, and may be using an earlier credential.
    is_partial: bool,
}

/// Where the daemon reads it. Without guests, the daemon runs where the operator does.
pub fn path(project: &Project) -> Result<PathBuf> {
    Ok(
        match (project.cloud.has_credentials, project.has_guests()) {
            (true, _) => proto::paths::CLOUD_CREDENTIALS.into(),
            (false, true) => FILE.into(),
            (false, false) => project
                .folder()?
                .join(format!("{}.credential.json", project.name)),
        },
    )
}

impl Holdings {
    pub fn read(project: &Project, survey: &Survey) -> Result<Self> {
        let mut holdings = Self::default();
        let servers = survey
            .of_all_hosts(Kind::Server)
            .filter(|_| !project.cloud.has_credentials);
        for server in servers.filter(|it| !mark::read(it, mark::CONTROLS).is_empty()) {
            let name = mark::read(server, mark::HOST);
            // One that can't be reached is reported by whoever sets it up.
            let Some(Ok(text)) = server::is_running(server).then(|| fetch(project, name)) else {
                holdings.is_partial = true;
                continue;
            };
            match is_valid(project, &text)? {
                true => holdings.valid = Some(text),
                false => holdings.lacking.push(name.into()),
            }
        }
        Ok(holdings)
    }

    pub fn fill(&self, project: &Project, owner: &Owner) -> Result<()> {
        if self.lacking.is_empty() {
            return Ok(());
        }
        let (text, made) = match &self.valid {
            Some(text) => (text.clone(), None),
            None => obtain(project, owner).context("can't make a credential for the controller")?,
        };
        for name in &self.lacking {
            store(project, name, &text)
                .with_context(|| format!("can't give {name} its credential"))?;
        }
        match made.filter(|_| !self.is_partial) {
            Some(id) => revoke(project, owner, Some(&id)),
            None => Ok(()),
        }
    }
}

fn is_valid(project: &Project, text: &str) -> Result<bool> {
    let Ok(credential) = Credential::parse(text, None) else {
        return Ok(false);
    };
    let site = project.profile.site.clone();
    match Api::new(Profile { site, credential }, Duration::from_secs(30)).identity() {
        Err(refusal) if refusal.reason == Reason::SignedOut => Ok(false),
        identity => Ok(identity?.project == project.api.identity()?.project),
    }
}

/// A controller's file, and its credential's id if that is new. The operator's password is never in it.
fn obtain(project: &Project, owner: &Owner) -> Result<(String, Option<String>)> {
    let identity = project.api.identity()?;
    let description = format!(
        "With which the controller of {} makes and deletes its nodes",
        owner.cluster
    );
    let fields =
        json!({"name": owner.prefix() + &host::random::hex(4)?, "description": description});
    let body = json!({"application_credential": fields});
    let made = project.api.call(
        Service::Identity,
        Method::POST,
        &collection(&identity.user),
        &body,
    );
    let own = identity
        .application_credential
        .zip(project.profile.credential.application_secret());
    match (made, own) {
        (Ok(made), _) => {
            let made = &made["application_credential"];
            let secret = made["secret"].as_str().context("Keystone gave no secret")?;
            let id = api::id(made);
            Ok((Credential::file(id, secret), Some(id.into())))
        }
        // An application credential may not make another, so it is handed on itself.
        (Err(refusal), Some((id, secret))) if refusal.reason == Reason::Forbidden => {
            Ok((Credential::file(&id, secret), None))
        }
        (Err(refusal), _) => {
            bail!("{refusal}. Give the provider `credentials`, a clouds.yaml for the controller")
        }
    }
}

/// Deletes those that this user has made for the cluster.
pub fn revoke(project: &Project, owner: &Owner, but: Option<&str>) -> Result<()> {
    let (api, path) = (&project.api, collection(&project.api.identity()?.user));
    let all = match api.list(Service::Identity, &path, &[]) {
        // A cloud that has none, or hides them, can't have made one.
        Err(refusal) if matches!(refusal.reason, Reason::Forbidden | Reason::Missing) => Vec::new(),
        all => all?,
    };
    let is_spare =
        |it: &&Value| text(&it["name"]).starts_with(&owner.prefix()) && Some(api::id(it)) != but;
    for spare in all.iter().filter(is_spare) {
        let deleted = api.call(
            Service::Identity,
            Method::DELETE,
            &format!("{path}/{}", api::id(spare)),
            &Value::Null,
        );
        api::absent_is_fine(deleted).with_context(|| {
            format!(
                "can't delete {}; delete it yourself, logged in with a password",
                text(&spare["name"])
            )
        })?;
    }
    Ok(())
}

fn collection(user: &str) -> String {
    format!("users/{user}/application_credentials")
}

/// Empty if it has none.
fn fetch(project: &Project, host: &str) -> Result<String> {
    if !project.has_guests() {
        return Ok(disk::read_text(path(project)?).unwrap_or_default());
    }
    let session = login::when_ready(project, host)?.ssh.session(host)?;
    Ok(session.output(&Run::new(["cat", FILE]))?.stdout)
}

fn store(project: &Project, host: &str, text: &str) -> Result<()> {
    if !project.has_guests() {
        return disk::write(&path(project)?, text.as_bytes(), 0o600, None);
    }
    let write = Run::new(["sh", "-ec", WRITE, "sh", FILE]).stdin(text.as_bytes());
    login::when_ready(project, host)?
        .ssh
        .session(host)?
        .stdout(&write)
        .map(drop)
}

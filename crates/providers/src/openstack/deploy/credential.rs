//! The daemon's application credential. It goes to the controllers over SSH, into a file that only
//! root reads, and is in no plan, state, backup or metadata.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use host::command::Run;
use host::disk;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Project;
use super::inventory::Inventory;
use crate::cloud::login;
use crate::openstack::api::{self, Api, Credential, Method, Profile, Reason, Resource, Service};
use crate::openstack::labels::{self, Owner};

const FILE: &str = "/etc/slurmyard/openstack-credential.json";
const WRITE: &str =
    r#"install -d "${1%/*}"; umask 077; cat >"$1.new"; sync "$1.new"; mv "$1.new" "$1""#;

/// Keystone tells the secret only when it creates the credential.
#[derive(Deserialize)]
struct NewCredential {
    id: String,
    secret: String,
}

/// What the running controllers have.
#[derive(Default)]
pub struct ControllerCredentials {
    /// A file that Keystone still takes.
    valid: Option<String>,
    /// The controllers without such a file.
    pub lacking: Vec<String>,
    /// A controller could not be asked, and may be using an earlier credential.
    is_partial: bool,
}

/// Where the daemon reads the credential. Without guests, the daemon runs where the operator does.
pub fn path(project: &Project) -> Result<PathBuf> {
    Ok(
        match (project.cloud.has_credentials, project.has_guests()) {
            (true, true) => proto::paths::CLOUD_CREDENTIALS.into(),
            (false, true) => FILE.into(),
            (_, false) => project
                .operator
                .folder()?
                .join(format!("{}.credential.json", project.name)),
        },
    )
}

impl ControllerCredentials {
    pub fn read(project: &Project, inventory: &Inventory) -> Result<Self> {
        let mut credentials = Self::default();
        let servers = inventory
            .host_servers()
            .filter(|_| !project.cloud.has_credentials);
        for server in servers.filter(|server| !labels::read(server, labels::CONTROLS).is_empty()) {
            let name = labels::read(server, labels::HOST);
            // One that can't be reached is reported by whoever sets it up.
            let Some(Ok(text)) = server.is_running().then(|| fetch(project, name)) else {
                credentials.is_partial = true;
                continue;
            };
            match is_valid(project, &text)? {
                true => credentials.valid = Some(text),
                false => credentials.lacking.push(name.into()),
            }
        }
        Ok(credentials)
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
        Err(error) if error.reason == Reason::SignedOut => Ok(false),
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
        (Ok(mut reply), _) => {
            let NewCredential { id, secret } = api::member(&mut reply, "application_credential")?;
            Ok((Credential::file(&id, &secret), Some(id)))
        }
        // An application credential may not make another, so it is handed on itself.
        (Err(error), Some((id, secret))) if error.reason == Reason::Denied => {
            Ok((Credential::file(&id, secret), None))
        }
        (Err(error), _) => {
            bail!("{error}. Give the provider `credentials`, a clouds.yaml for the controller")
        }
    }
}

/// Deletes the credentials that this user has created for the cluster.
pub fn revoke(project: &Project, owner: &Owner, but: Option<&str>) -> Result<()> {
    let (api, path) = (&project.api, collection(&project.api.identity()?.user));
    let all: Vec<Resource> = match api.list(Service::Identity, &path, &[]) {
        // A cloud that has none, or hides them, can't have made one.
        Err(error) if matches!(error.reason, Reason::Denied | Reason::Missing) => Vec::new(),
        all => all?,
    };
    let is_spare = |credential: &&Resource| {
        credential.name.starts_with(&owner.prefix()) && Some(&*credential.id) != but
    };
    for spare in all.iter().filter(is_spare) {
        let deleted = api.call(
            Service::Identity,
            Method::DELETE,
            &format!("{path}/{}", spare.id),
            &Value::Null,
        );
        api::absent_is_fine(deleted).with_context(|| {
            format!(
                "can't delete {}; delete it yourself, logged in with a password",
                spare.name
            )
        })?;
    }
    Ok(())
}

fn collection(user: &str) -> String {
    format!("users/{user}/application_credentials")
}

/// Empty if the host has no credential.
fn fetch(project: &Project, host: &str) -> Result<String> {
    if !project.has_guests() {
        return Ok(disk::read_text(path(project)?).unwrap_or_default());
    }
    let session = login::session(project, host)?;
    Ok(session.output(&Run::new(["cat", FILE]))?.stdout)
}

fn store(project: &Project, host: &str, text: &str) -> Result<()> {
    if !project.has_guests() {
        return disk::write(&path(project)?, text.as_bytes(), 0o600, None);
    }
    let write = Run::new(["sh", "-ec", WRITE, "sh", FILE]).stdin(text.as_bytes());
    login::session(project, host)?.stdout(&write).map(drop)
}

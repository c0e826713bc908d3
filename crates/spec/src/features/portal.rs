//! The web portal.

use std::time::Duration;

use super::Context;
use super::secrets::{SecretForm, SecretSource};
use crate::Role;
use crate::read::{List, Named, table};
use crate::report::{Mistake, quoted};
use crate::resolve::hosts::limit_role;
use crate::values::{self, Description, FilePath, Int, Label, Memory, Name, UnixName, Url};
use crate::values::{check_chars, string_type};

pub const JUPYTER: &str = "jupyter";

#[derive(Debug, Clone, PartialEq)]
pub struct Portal {
    pub host: String,
    pub port: u16,
    /// Has no trailing slash.
    pub url: Option<String>,
    /// The keys of the supplied certificate and its private key.
    pub certificate: Option<(String, String)>,
    pub admins: Vec<String>,
    pub admin_groups: Vec<String>,
    pub least_uid: u32,
    pub session: Duration,
    pub history_days: u32,
    pub submit: bool,
    /// `None` enables the terminal only if users may log in to the portal's host.
    pub terminal: Option<bool>,
    /// The folders that a user may browse, in addition to their home.
    pub files: Option<Vec<String>>,
    pub max_upload: u64,
    /// The commands to run before JupyterLab.
    pub jupyter: Option<String>,
    pub apps: Vec<App>,
    pub oidc: Option<Oidc>,
    pub ondemand: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct App {
    pub name: String,
    pub title: String,
    pub description: String,
    pub script: String,
    pub strips_prefix: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    /// The key of the supplied secret.
    pub client_secret: Option<String>,
    pub scopes: Vec<String>,
    pub user_claim: String,
    pub domain: Option<String>,
}

impl Portal {
    /// The portal's port, and the port for apps.
    pub fn ports(&self) -> [u16; 2] {
        [self.port, self.port + 1]
    }
}

string_type! {
    /// Lines for bash.
    ShellText, |text| match text.trim().is_empty() || text.contains('\0') || text.len() > 65_536 {
        true => Err(Mistake::new("the script is empty, too long or not text", "write up to 64 KiB of commands")),
        false => Ok(text.replace("\r\n", "\n")),
    }
}

string_type! {
    /// Printable ASCII without spaces.
    Word, |text| {
        let help = "copy the value from the identity provider";
        check_chars("the value", text, |c| c.is_ascii_graphic(), help)?;
        match text.len() {
            1..=500 => Ok(text.to_owned()),
            _ => Err(Mistake::new("the value must have 1 to 500 characters", help)),
        }
    }
}

table! {
    pub struct PortalTable {
        /// Set to `false` to turn off the portal, for example in an environment's overlay. Default: `true`, if a host
        /// has the `portal` role.
        pub enabled: Option<bool>,
        /// The URL at which users reach the portal, like `"https://hpc.example.org"`. Default: its host's address and
        /// `port`.
        pub url: Option<Url>,
        /// The portal's TCP port. Apps are served on the next port. Default: `443`.
        pub port: Option<Int<1, 65_534>>,
        /// The portal's certificate and chain, in PEM. Default: a certificate from the cluster's own authority.
        pub certificate: Option<SecretSource>,
        /// That certificate's private key, in PEM.
        pub key: Option<SecretSource>,
        /// The users who see everybody's jobs, and the logs. Default: those with `sudo`.
        pub admins: List<UnixName>,
        /// The Unix groups whose members see everybody's jobs, and the logs.
        pub admin_groups: List<UnixName>,
        /// No user with a lower uid can log in. Default: `1000`.
        pub min_uid: Option<Int<1, 4_000_000_000>>,
        /// How long a login lasts. Default: `"12h"`.
        pub session: Option<values::Duration>,
        /// How many days of finished jobs the portal lists. Default: `30`.
        pub history_days: Option<Int<1, 366>>,
        /// Whether users may submit jobs. Default: `true`.
        pub submit: Option<bool>,
        /// Whether users get a shell on the portal's host. Default: `true`, if users can log in to that host.
        pub terminal: Option<bool>,
        /// Whether users may browse and change their files. Default: `true`.
        pub files: Option<bool>,
        /// The folders that users may browse, in addition to their homes. Default: the shares.
        pub folders: List<FilePath>,
        /// The largest file that may be uploaded. Default: `"10GiB"`.
        pub max_upload: Option<Memory>,
        /// Whether users may start JupyterLab. Default: `true`.
        pub jupyter: Option<bool>,
        /// What a job runs to put `jupyter-lab` on its `PATH`, like `"module load jupyter"`.
        pub jupyter_setup: Option<ShellText>,
        /// Whether the login hosts get Open OnDemand's definition of this cluster. Default: `false`.
        pub ondemand: Option<bool>,
        /// More web apps that users may start as jobs.
        pub apps: Named<Name, AppTable>,
        /// Logging in through OpenID Connect.
        pub oidc: OidcTable,
    }
}

table! {
    pub struct AppTable {
        /// Set to `false` to turn off the app, for example in an environment's overlay. Default: `true`.
        pub enabled: Option<bool>,
        /// The title that users see. Default: the app's name.
        pub title: Option<Description>,
        /// One line that describes the app.
        pub description: Option<Description>,
        /// A script that runs the app in the foreground, listening at the Unix socket `$SOCKET` or at
        /// `127.0.0.1:$PORT`, under the path `$BASE_URL`. Each request has the header `Authorization: token $TOKEN`.
        /// Required.
        pub script: Option<ShellText>,
        /// Whether `$BASE_URL` is taken off the path of each request. Default: `false`.
        pub strip_prefix: Option<bool>,
    }
}

table! {
    pub struct OidcTable {
        /// The identity provider's URL, exactly as in the `iss` claim of its tokens. Required.
        pub issuer: Option<Url>,
        /// The portal's client id at the identity provider. The redirect URI is the portal's `/login/callback`.
        /// Required.
        pub client_id: Option<Word>,
        /// The client's secret. A public client has none.
        pub client_secret: Option<SecretSource>,
        /// The scopes to request in addition to `openid`. Default: `["profile", "email"]`.
        pub scopes: List<Word>,
        /// The claim that holds the Unix user's name. Users must not be able to choose its value.
        /// Required.
        pub user_claim: Option<Word>,
        /// If set, the claim must end in `@` and this domain, and that ending is removed.
        pub domain: Option<Label>,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<Portal> {
    let (table, cluster) = (&context.file.portal, context.cluster);
    let host = host(context)?;
    let url = table.url.as_deref().map(|url| url.trim_end_matches('/'));
    let is_origin = |url: &str| {
        (url.strip_prefix("https://")).is_some_and(|rest| !rest.contains(['/', '@', '%', '+', '~']))
    };
    if url.is_some_and(|url| !is_origin(url)) {
        let message = "the portal's URL needs https, and must have no path or login";
        let help = "write it like \"https://hpc.example.org\"";
        context.report.value(&["portal", "url"], message, help);
    }
    let session = table
        .session
        .map_or(Duration::from_secs(43_200), |duration| duration.0);
    if !(60..=30 * 86_400).contains(&session.as_secs()) {
        (context.report).out_of_range(&["portal", "session"], "1 minute to 30 days");
    }
    let given_or =
        |key, given: Vec<String>, default: Vec<&String>| match context.report.has(&["portal", key])
        {
            true => given,
            false => default.into_iter().cloned().collect(),
        };
    let sudoers = cluster.users.iter().filter(|user| user.sudo);
    let admins = given_or(
        "admins",
        table.admins.strings(),
        sudoers.map(|user| &user.name).collect(),
    );
    let shares = cluster.shares.iter().map(|share| &share.path);
    let folders = given_or("folders", table.folders.strings(), shares.collect());
    Some(Portal {
        host,
        port: table.port.map_or(443, Int::u16),
        url: url.map(str::to_owned),
        certificate: certificate(context),
        admins,
        admin_groups: table.admin_groups.strings(),
        least_uid: table.min_uid.map_or(1000, Int::u32),
        session,
        history_days: table.history_days.map_or(30, Int::u32),
        submit: table.submit != Some(false),
        terminal: table.terminal,
        files: (table.files != Some(false)).then_some(folders),
        max_upload: (table.max_upload.map_or(10 << 10, |size| size.mib)).saturating_mul(1 << 20),
        jupyter: (table.jupyter != Some(false))
            .then(|| table.jupyter_setup.as_deref().unwrap_or_default().into()),
        apps: apps(context),
        oidc: oidc(context),
        ondemand: table.ondemand == Some(true),
    })
}

fn host(context: &mut Context<'_, '_>) -> Option<String> {
    if context.file.portal.enabled == Some(false) {
        return None;
    }
    let (cluster, report) = (context.cluster, &mut *context.report);
    let first = cluster.host_with(Role::Portal);
    limit_role(1, &cluster.hosts, Role::Portal, report);
    if first.is_none() && report.has(&["portal"]) && !report.is_invalid(&["hosts"]) {
        let help = "add \"portal\" to the `roles` of a login host";
        report.key(&["portal"], "no host has the `portal` role", help);
    }
    first.map(str::to_owned)
}

fn certificate(context: &mut Context<'_, '_>) -> Option<(String, String)> {
    let table = &context.file.portal;
    let both = [("certificate", &table.certificate), ("key", &table.key)];
    match both.map(|(key, secret)| {
        context
            .secrets
            .add(&["portal", key], secret, SecretForm::Bytes)
    }) {
        [Some(certificate), Some(key)] => return Some((certificate, key)),
        [None, None] => {}
        [_, key] => {
            let lacking = if key.is_none() { "key" } else { "certificate" };
            let help = "set both `certificate` and `key`, or neither";
            context.report.missing(&["portal"], lacking, help);
        }
    }
    None
}

fn apps(context: &mut Context<'_, '_>) -> Vec<App> {
    let (portal, mut apps) = (&context.file.portal, Vec::new());
    for (name, table) in portal
        .apps
        .iter()
        .filter(|app| app.1.enabled != Some(false))
    {
        let path = ["portal", "apps", name];
        if name == JUPYTER && portal.jupyter != Some(false) {
            let help = "choose another name, or set `jupyter = false` in `[portal]`";
            let message = format!("the app {} is built in", quoted(name));
            context.report.key(&path, message, help);
        }
        if table.script.is_none() {
            let help = "add the commands that run the app";
            context.report.missing(&path, "script", help);
        }
        apps.push(App {
            name: name.into(),
            title: table.title.as_deref().unwrap_or(name).into(),
            description: table.description.as_deref().unwrap_or_default().into(),
            script: table.script.as_deref().unwrap_or_default().into(),
            strips_prefix: table.strip_prefix == Some(true),
        });
    }
    apps
}

fn oidc(context: &mut Context<'_, '_>) -> Option<Oidc> {
    let (table, report) = (&context.file.portal.oidc, &mut *context.report);
    if !report.has(&["portal", "oidc"]) {
        return None;
    }
    let (issuer, client_id) = (table.issuer.as_deref(), table.client_id.as_deref());
    for (key, value) in [("issuer", issuer), ("client_id", client_id)] {
        if value.is_none() {
            report.missing(
                &["portal", "oidc"],
                key,
                "copy it from the identity provider",
            );
        }
    }
    if table.user_claim.is_none() {
        let help = "name a claim that users can't change, since the claim selects the Unix user: `user_claim \
         = \"email\"` with `domain`, or `\"preferred_username\"` if only the provider's \
         administrators can set it";
        report.missing(&["portal", "oidc"], "user_claim", help);
    }
    let is_sandbox = matches!(context.cluster.provider, crate::Provider::Sandbox { .. });
    let plain = issuer?.strip_prefix("http://");
    let server = plain.and_then(|rest| rest.split('/').next());
    // On a real host, any user could take the port while the provider is down.
    let is_local = |server: &str| {
        is_sandbox && !server.contains('@') && server.split(':').next() == Some("127.0.0.1")
    };
    if server.is_some_and(|server| !is_local(server)) {
        let message = "without TLS, anyone on the network path could log in as any user";
        report.value(&["portal", "oidc", "issuer"], message, "use https");
    }
    let secret = ["portal", "oidc", "client_secret"];
    Some(Oidc {
        issuer: issuer?.into(),
        client_id: client_id?.into(),
        scopes: match report.has(&["portal", "oidc", "scopes"]) {
            true => table.scopes.strings(),
            false => vec!["profile".into(), "email".into()],
        },
        client_secret: (context.secrets).add(&secret, &table.client_secret, SecretForm::Line),
        user_claim: table.user_claim.as_deref()?.into(),
        domain: table.domain.as_deref().map(str::to_owned),
    })
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    const HOST: &str = "[hosts.web]\nroles = ['login', 'portal']\n";

    #[test]
    fn the_role_is_enough() {
        assert_eq!(cluster("").portal, None);
        let users = "[users.a]\nuid = 3001\nsudo = true\n[users.b]\nuid = 3002";
        let portal = cluster(&format!("{HOST}{users}")).portal.unwrap();
        assert_eq!(
            (portal.ports(), portal.admins),
            ([443, 444], vec!["a".into()])
        );
        let off = format!("{HOST}[portal]\nenabled = false");
        assert_eq!(cluster(&off).portal, None);
    }

    #[test]
    fn mistakes() {
        refused("[portal] #!!", "no host has the `portal` role");
        for (text, message) in [
            ("[hosts.two]\nroles = ['portal'] #!!", "at most 1 host"),
            ("[portal]\nurl = 'http://a.example' #!!", "needs https"),
            ("[portal]\nurl = 'https://a.example/hpc' #!!", "no path"),
            ("[portal] #!!\nkey = { file = 'k' }", "certificate"),
            ("[portal.apps.a] #!!", "script"),
            ("[portal.apps.jupyter] #!!\nscript = 'x'", "built in"),
            (
                "[portal.oidc] #!!\nclient_id = 'a'\nissuer = 'https://a.example'",
                "has no `user_claim`",
            ),
            (
                "[portal.oidc]\nuser_claim = 'sub'\nclient_id = 'a'\nissuer = 'http://127.0.0.1:1@a.example' #!!",
                "without TLS",
            ),
        ] {
            refused(&format!("{HOST}{text}"), message);
        }
    }
}

//! `[logs]` and the `logs` role: where finished jobs and the services' logs go.

use super::Context;
use super::directory::authority;
use crate::read::table;
use crate::report::Mistake;
use crate::resolve::hosts::limit_role;
use crate::values::{Description, Duration, FilePath, Int, Memory, Url, check_chars, string_type};
use crate::{Role, SecretForm, SecretSource};

const DAY: u64 = 86_400;
const SITE_SERVER_KEYS: [&str; 5] = ["url", "user", "password", "api_key", "ca"];
const ROLE_KEYS: [&str; 4] = ["port", "heap", "archive", "sha512"];

#[derive(Debug, Clone, PartialEq)]
pub struct Logs {
    pub destination: Destination,
    pub index_prefix: String,
    pub every_seconds: u64,
    /// `None` means for ever, as in the next field.
    pub retention_seconds: Option<u64>,
    pub job_retention_seconds: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Destination {
    Site(SiteServer),
    Role(OwnServer),
}

#[derive(Debug, Clone, PartialEq)]
pub struct SiteServer {
    pub url: String,
    /// The user's password is the secret `logs.password`.
    pub user: Option<String>,
    /// The key is the secret `logs.api_key`.
    pub has_api_key: bool,
    pub authority: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct OwnServer {
    pub host: String,
    pub port: u16,
    pub heap_mib: Option<u64>,
    /// A URL, which may start with `file:`. `None` means the official archive.
    pub archive: Option<String>,
    pub sha512: Option<String>,
}

string_type! {
    /// Up to 100 lower-case letters, digits, `-` and `_`, starting with a letter or a digit.
    IndexPrefix, |text| {
        let help = "write it like \"hpc-east\"";
        check_chars("an index prefix", text, |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_'), help)?;
        match text.starts_with(char::is_alphanumeric) && text.len() <= 100 {
            true => Ok(text.to_owned()),
            false => Err(Mistake::new("an index prefix must start with a letter or digit, and be at most 100 long", help)),
        }
    }
}

string_type! {
    /// 128 hexadecimal digits.
    Sha512, |text| match text.len() == 128 && text.chars().all(|c| c.is_ascii_hexdigit()) {
        true => Ok(text.to_ascii_lowercase()),
        false => Err(Mistake::new("invalid SHA-512 checksum", "use the 128 digits that `sha512sum` prints")),
    }
}

/// An http or https URL, or an absolute path on the host.
#[derive(Clone, schemars::JsonSchema)]
pub struct Archive(String);

impl crate::read::Scalar for Archive {
    fn parse(value: &toml::de::DeValue<'_>) -> Result<Self, Mistake> {
        Ok(Self(match crate::values::string(value)?.starts_with('/') {
            true => format!("file://{}", &*FilePath::parse(value)?),
            false => Url::parse(value)?.to_string(),
        }))
    }
}

table! {
    pub struct LogsTable {
        /// Set to `false` to turn off log shipping, for example in an environment's overlay. Default: `true`, with a
        /// `url` or a host that has the `logs` role.
        pub enabled: Option<bool>,
        /// The site's own OpenSearch or Elasticsearch. Default: the server that the `logs` role runs.
        pub url: Option<Url>,
        /// The user name for that server. Default: none.
        pub user: Option<Description>,
        /// That user's password. Default: none.
        pub password: Option<SecretSource>,
        /// An encoded Elasticsearch API key, to use in place of `user` and `password`. Default: none.
        pub api_key: Option<SecretSource>,
        /// A PEM file with the CA that signed the server's certificate, relative to the cluster file. Default: the CAs
        /// that each machine trusts.
        pub ca: Option<String>,
        /// The prefix of each index's name. Default: `"slurmyard-"` and the cluster's name.
        pub index_prefix: Option<IndexPrefix>,
        /// How often each machine sends its new log lines. Finished jobs are sent at six times this interval. Default:
        /// `"10s"`.
        pub every: Option<Duration>,
        /// How long the services' logs are kept. Default: `"30d"`; on a site's own server, for ever.
        pub retention: Option<Duration>,
        /// How long finished jobs are kept. Default: for ever.
        pub job_retention: Option<Duration>,
        /// The port of the `logs` role's server. Default: `9200`.
        pub port: Option<Int<1, 65_535>>,
        /// The size of that server's Java heap. Default: an eighth of the host's memory, from 512 MiB to 16 GiB.
        pub heap: Option<Memory>,
        /// The `.tar.gz` from which the `logs` role installs OpenSearch. Default: the official minimal distribution of
        /// 3.5.0.
        pub archive: Option<Archive>,
        /// That archive's checksum. Default: the checksum in the `.sha512` file beside the archive.
        pub sha512: Option<Sha512>,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<Logs> {
    let (file, cluster) = (context.file, context.cluster);
    let (table, report) = (&file.logs, &mut *context.report);
    let host = cluster.host_with(Role::Logs);
    limit_role(1, &cluster.hosts, Role::Logs, report);
    if table.enabled == Some(false) || (host.is_none() && !report.has(&["logs"])) {
        return None;
    }
    if host.is_some() {
        let help = "remove the key, or remove the `logs` role";
        report.refuse_keys(&["logs"], SITE_SERVER_KEYS, "a site's own server", help);
    } else {
        let help = "remove the key, or give a host the `logs` role";
        report.refuse_keys(&["logs"], ROLE_KEYS, "the `logs` role", help);
    }
    let seconds = |time: &Option<Duration>| time.map(Duration::seconds);
    for (key, time) in [
        ("retention", &table.retention),
        ("job_retention", &table.job_retention),
    ] {
        if seconds(time).is_some_and(|seconds| seconds < DAY) {
            let message = format!("`{key}` is less than a day");
            report.value(&["logs", key], message, "write it like \"30d\"");
        }
    }
    if table.heap.is_some_and(|heap| heap.mib < 256) {
        let message = "the heap is too small for OpenSearch";
        report.value(&["logs", "heap"], message, "use at least \"256MiB\"");
    }
    let destination = match host {
        Some(host) => Destination::Role(OwnServer {
            host: host.into(),
            port: table.port.map_or(9200, Int::u16),
            heap_mib: table.heap.map(|heap| heap.mib),
            archive: table.archive.clone().map(|archive| archive.0),
            sha512: table.sha512.as_deref().map(String::from),
        }),
        None => Destination::Site(site_server(context)?),
    };
    let default_prefix = || format!("slurmyard-{}", cluster.name.to_lowercase());
    Some(Logs {
        destination,
        index_prefix: table
            .index_prefix
            .as_deref()
            .map_or_else(default_prefix, String::from),
        every_seconds: seconds(&table.every).unwrap_or(10),
        retention_seconds: seconds(&table.retention).or(host.and(Some(30 * DAY))),
        job_retention_seconds: seconds(&table.job_retention),
    })
}

fn site_server(context: &mut Context<'_, '_>) -> Option<SiteServer> {
    let table = &context.file.logs;
    let authority = authority(context, ["logs", "ca"], table.ca.as_deref());
    let report = &mut *context.report;
    let secrets = &mut *context.secrets;
    let password = secrets.add(&["logs", "password"], &table.password, SecretForm::Line);
    let api_key = secrets.add(&["logs", "api_key"], &table.api_key, SecretForm::Word);
    let has_user = report.has(&["logs", "user"]);
    if api_key.is_some() && (has_user || password.is_some()) {
        let message = "`api_key` can't be combined with `user` and `password`";
        report.key(&["logs", "api_key"], message, "set one or the other");
    } else {
        report.require_full_login("logs", "user", (has_user, password.is_some()));
    }
    let Some(url) = table.url.as_deref() else {
        let help = "name the site's server, or give a host the `logs` role";
        report.missing(&["logs"], "url", help);
        return None;
    };
    if url.contains('@') {
        let help = "remove the login from the URL, and set `user` and `password`";
        report.key(&["logs", "url"], "the URL contains a login", help);
    }
    Some(SiteServer {
        url: url.trim_end_matches('/').into(),
        user: table.user.as_deref().map(String::from),
        has_api_key: api_key.is_some(),
        authority: authority.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
    })
}

#[cfg(test)]
mod tests {
    use super::DAY;
    use crate::tests::{cluster, refused};

    const ROLE: &str = "[hosts.a]\nroles = ['logs']\n";
    const SITE: &str = "[logs]\nurl = 'https://logs.example.org'\n";

    #[test]
    fn only_our_own_server_loses_old_logs_unasked() {
        let retention = |file| cluster(file).logs.map(|logs| logs.retention_seconds);
        assert_eq!(
            ["", SITE, ROLE].map(retention),
            [None, Some(None), Some(Some(30 * DAY))]
        );
    }

    #[test]
    fn mistakes() {
        refused("[logs] #!!\nevery = '5s'", "url");
        refused(
            "[logs]\nurl = 'https://a:b@example.org' #!!",
            "contains a login",
        );
        refused(&format!("{SITE}heap = '1G' #!!"), "for the `logs` role");
        refused(&format!("{SITE}retention = 30 #!!"), "less than a day");
        refused(
            &format!("{SITE}index_prefix = 'a*' #!!"),
            "can't contain `*`",
        );
        refused(
            &format!("{SITE}user = 'u'\napi_key = {{ env = 'K' }} #!!"),
            "one or the other",
        );
        refused(
            &format!("{ROLE}{}#!!", SITE.trim_end()),
            "site's own server",
        );
        refused(
            &format!("{ROLE}[hosts.b]\nroles = ['logs'] #!!"),
            "at most 1 host",
        );
    }
}

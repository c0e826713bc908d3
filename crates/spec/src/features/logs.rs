//! `[logs]` and the `logs` role: where finished jobs and the services' logs go.

use super::Context;
use crate::read::table;
use crate::report::{Mistake, quoted};
use crate::values::{Description, Duration, FilePath, Int, Memory, Url, only, string_type};
use crate::{Role, SecretForm, SecretSource};

const DAY: u64 = 86_400;
const SITES_KEYS: [&str; 5] = ["url", "user", "password", "api_key", "ca"];
const ROLES_KEYS: [&str; 4] = ["port", "heap", "archive", "sha512"];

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
    /// Whose password is the secret `logs.password`.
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
    /// A URL, which may start with `file:`. `None` is the maker's.
    pub archive: Option<String>,
    pub sha512: Option<String>,
}

string_type! {
    /// Up to 100 lower-case letters, digits, `-` and `_`, starting with a letter or a digit.
    IndexPrefix, |text| {
        let help = "write it like \"hpc-east\"";
        only("an index's name", text, |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_'), help)?;
        match text.starts_with(char::is_alphanumeric) && text.len() <= 100 {
            true => Ok(text.to_owned()),
            false => Err(Mistake::new("this must start with a letter or a digit, and have at most 100", help)),
        }
    }
}

string_type! {
    /// 128 hexadecimal digits.
    Sha512, |text| match text.len() == 128 && text.chars().all(|c| c.is_ascii_hexdigit()) {
        true => Ok(text.to_ascii_lowercase()),
        false => Err(Mistake::new("this is not a SHA-512 checksum", "give the 128 digits that `sha512sum` prints")),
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
        /// Set to `false` to turn this off, as in an environment's overlay. Default: `true`, with a `url` or a host
        /// that has the `logs` role.
        pub enabled: Option<bool>,
        /// The site's own OpenSearch or Elasticsearch. Default: the server that the `logs` role runs.
        pub url: Option<Url>,
        /// The user name for that server. Default: none.
        pub user: Option<Description>,
        /// That user's password. Default: none.
        pub password: Option<SecretSource>,
        /// An encoded Elasticsearch API key, to use in place of `user` and `password`. Default: none.
        pub api_key: Option<SecretSource>,
        /// A file with the authority that signed the server's certificate, in PEM, relative to the cluster file.
        /// Default: the authorities that each machine trusts.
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
    let mut hosts = cluster.hosts_with(Role::Logs);
    let host = hosts.next();
    for other in hosts {
        let help = format!("remove the role here or from {}", quoted(host?));
        report.item(
            &["hosts", other, "roles"],
            "logs",
            "only one host can have the `logs` role",
            help,
        );
    }
    if table.enabled == Some(false) || (host.is_none() && !report.has(&["logs"])) {
        return None;
    }
    let (strangers, message, help) = match host {
        Some(_) => (
            &SITES_KEYS[..],
            "is for a site's own server",
            "remove it, or the `logs` role",
        ),
        None => (
            &ROLES_KEYS[..],
            "is for the `logs` role",
            "remove it, or give a host that role",
        ),
    };
    for key in strangers {
        if report.has(&["logs", key]) {
            report.key(&["logs", key], format!("`{key}` {message}"), help);
        }
    }
    let seconds = |time: &Option<Duration>| time.as_ref().map(|time| time.0.as_secs());
    for (key, time) in [
        ("retention", &table.retention),
        ("job_retention", &table.job_retention),
    ] {
        if seconds(time).is_some_and(|seconds| seconds < DAY) {
            report.value(
                &["logs", key],
                "this is less than a day",
                "write it like \"30d\"",
            );
        }
    }
    if table.heap.is_some_and(|heap| heap.mib < 256) {
        report.value(
            &["logs", "heap"],
            "OpenSearch can't run in this",
            "give it 256 MiB or more",
        );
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
    let usual_prefix = || format!("slurmyard-{}", cluster.name.to_lowercase());
    Some(Logs {
        destination,
        index_prefix: table
            .index_prefix
            .as_deref()
            .map_or_else(usual_prefix, String::from),
        every_seconds: seconds(&table.every).unwrap_or(10).max(1),
        retention_seconds: seconds(&table.retention).or(host.and(Some(30 * DAY))),
        job_retention_seconds: seconds(&table.job_retention),
    })
}

fn site_server(context: &mut Context<'_, '_>) -> Option<SiteServer> {
    let (table, report) = (&context.file.logs, &mut *context.report);
    let secrets = &mut *context.secrets;
    let password = secrets.add(&["logs", "password"], &table.password, SecretForm::Line);
    let api_key = secrets.add(&["logs", "api_key"], &table.api_key, SecretForm::Word);
    let has_user = report.has(&["logs", "user"]);
    if api_key.is_some() && (has_user || password.is_some()) {
        report.key(
            &["logs", "api_key"],
            "`api_key` stands in for `user` and `password`",
            "give one or the other",
        );
    } else if has_user && password.is_none() {
        report.missing(
            &["logs"],
            "password",
            "say where it is, like `password = { env = \"LOGS_PASSWORD\" }`",
        );
    } else if password.is_some() && !has_user {
        report.missing(&["logs"], "user", "say whose password it is");
    }
    let authority = table
        .ca
        .as_ref()
        .and_then(|file| context.sources.read(&["logs", "ca"], file, report));
    let authority = authority.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let is_certificate = |text: &String| {
        text.contains("-----BEGIN CERTIFICATE-----") && !text.contains("PRIVATE KEY")
    };
    if !authority.iter().all(is_certificate) {
        report.value(
            &["logs", "ca"],
            "this file does not hold just certificates",
            "give the authority's, in PEM",
        );
    }
    let Some(url) = table.url.as_deref() else {
        report.missing(
            &["logs"],
            "url",
            "name the site's server, or give a host the `logs` role",
        );
        return None;
    };
    if url.contains('@') {
        report.key(
            &["logs", "url"],
            "this URL holds a login",
            "give `user` and `password` instead",
        );
    }
    Some(SiteServer {
        url: url.trim_end_matches('/').into(),
        user: table.user.as_deref().map(String::from),
        has_api_key: api_key.is_some(),
        authority,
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
            "holds a login",
        );
        refused(&format!("{SITE}heap = '1G' #!!"), "for the `logs` role");
        refused(&format!("{SITE}retention = 30 #!!"), "less than a day");
        refused(&format!("{SITE}index_prefix = 'a*' #!!"), "can't hold `*`");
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
            "only one host",
        );
    }
}

//! Metrics, alerts and their receivers.

use std::sync::Arc;

use super::Context;
use super::mail::MailAddress;
use crate::read::{List, Named, table};
use crate::report::Mistake;
use crate::resolve::hosts::limit_role;
use crate::values::{Duration, Memory, Name, Url, check_chars, string_type};
use crate::{Role, SecretForm, SecretSource};

const DAY: u64 = 24 * 3600;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Monitor {
    pub host: String,
    pub scrape_seconds: u64,
    pub keep_seconds: u64,
    pub keep_mib: u64,
    pub keep_reports_seconds: u64,
    /// The site's files of Prometheus's rules.
    pub rules: Vec<Arc<[u8]>>,
    pub muted: Vec<String>,
    pub receivers: Vec<Receiver>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Receiver {
    pub name: String,
    pub is_only_critical: bool,
    pub mail: Vec<String>,
    pub webhook: Option<String>,
    /// This field and the next are keys of supplied secrets.
    pub token: Option<String>,
    pub slack: Option<String>,
}

table! {
    pub struct MonitorTable {
        /// Set to `false` to turn off monitoring, for example in an environment's overlay. Default: `true`, if a host
        /// has the `monitor` role.
        pub enabled: Option<bool>,
        /// The time between two samples, up to a minute. Default: `"15s"`.
        pub interval: Option<Duration>,
        /// How long samples are kept. Default: `"31d"`.
        pub keep: Option<Duration>,
        /// The most disk space that samples may use. Beyond that, the oldest samples are deleted. Default: `"8GiB"`.
        pub keep_size: Option<Memory>,
        /// How long the controller keeps what each job used, for `report`. Default: `"730d"`.
        pub keep_reports: Option<Duration>,
        /// Prometheus rule files, relative to the cluster file, to add to the built-in rules.
        pub rules: List<RuleFile>,
        /// The names of alerts that are not sent to any receiver.
        pub mute: List<AlertName>,
        /// Where alerts are sent. Default: nobody.
        pub receivers: Named<Name, ReceiverTable>,
    }
}

table! {
    pub struct ReceiverTable {
        /// Mail addresses. The mail goes through the relay of `[mail]`.
        pub mail: List<MailAddress>,
        /// A URL to which Alertmanager posts its JSON.
        pub webhook: Option<Url>,
        /// The bearer token to send to `webhook`. Default: none.
        pub token: Option<SecretSource>,
        /// The URL of one of Slack's incoming webhooks.
        pub slack: Option<SecretSource>,
        /// Whether to send only critical alerts, and no warnings. Default: `false`.
        pub only_critical: Option<bool>,
    }
}

string_type! {
    /// Like `"ClockSkew"`.
    AlertName, |text| {
        let help = "use the alert's name, like \"ClockSkew\"";
        check_chars("an alert's name", text, |c| c.is_ascii_alphanumeric() || "_:".contains(c), help)?;
        match text.is_empty() {
            true => Err(Mistake::new("an alert's name can't be empty", help)),
            false => Ok(text.to_owned()),
        }
    }
}

string_type! {
    /// A path, relative to the cluster file.
    RuleFile, |text| Ok(text.to_owned())
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<Monitor> {
    let (table, cluster, report) = (&context.file.monitor, context.cluster, &mut *context.report);
    if table.enabled == Some(false) {
        return None;
    }
    let Some(host) = cluster.host_with(Role::Monitor) else {
        let message = "no host has the `monitor` role";
        let help = "add \"monitor\" to one host's `roles`";
        let mut hosts = cluster.hosts.iter();
        let is_incomplete = hosts.any(|host| report.is_invalid(&["hosts", &host.name, "roles"]));
        match cluster.host_with(Role::Grafana) {
            _ if is_incomplete => {}
            Some(host) => report.item(&["hosts", host, "roles"], "grafana", message, help),
            None if report.has(&["monitor"]) => report.key(&["monitor"], message, help),
            None => {}
        }
        return None;
    };
    limit_role(1, &cluster.hosts, Role::Monitor, report);
    let scrape_seconds = table.interval.map_or(15, Duration::seconds);
    if scrape_seconds > 60 {
        let message = "alerts need a sample at least once a minute";
        report.value(&["monitor", "interval"], message, "use \"60s\" or less");
    }
    let mut rules = Vec::new();
    for file in table.rules.strs() {
        rules.extend(context.sources.read(&["monitor", "rules"], file, report));
    }
    let receivers = table.receivers.iter();
    Some(Monitor {
        host: host.into(),
        scrape_seconds,
        keep_seconds: table.keep.map_or(31 * DAY, Duration::seconds),
        keep_mib: table.keep_size.map_or(8 << 10, |size| size.mib),
        keep_reports_seconds: table.keep_reports.map_or(730 * DAY, Duration::seconds),
        rules,
        muted: table.mute.strings(),
        receivers: receivers
            .map(|(name, table)| receiver(name, table, context))
            .collect(),
    })
}

fn receiver(name: &str, table: &ReceiverTable, context: &mut Context<'_, '_>) -> Receiver {
    let (report, path) = (&mut *context.report, |key| {
        ["monitor", "receivers", name, key]
    });
    let is_given = |key| report.has(&path(key)) || report.is_invalid(&path(key));
    let (has_mail, has_webhook) = (
        is_given("mail") && !report.is_empty_list(&path("mail")),
        is_given("webhook"),
    );
    if !has_mail && !has_webhook && !is_given("slack") {
        let help = "set `mail`, `webhook` or `slack`";
        report.key(&path("")[..3], "this receiver has no address", help);
    }
    if has_mail && !report.has(&["mail"]) {
        let help = "add `[mail]`, with its `relay` and `from`";
        report.key(&path("mail"), "there is no relay to send mail to", help);
    }
    if table.token.is_some() && !has_webhook {
        report.key(
            &path("token"),
            "`token` is only for a `webhook`",
            "remove the key",
        );
    }
    let server = table
        .webhook
        .as_deref()
        .and_then(|url| url.split('/').nth(2));
    if server.is_some_and(|server| server.contains('@')) {
        let message = "the URL contains a login; secrets can't be written in the cluster file";
        report.key(&path("webhook"), message, "use `token`");
    }
    let mut secret = |key, source| context.secrets.add(&path(key), source, SecretForm::Word);
    Receiver {
        name: name.into(),
        is_only_critical: table.only_critical.unwrap_or(false),
        mail: table.mail.strings(),
        webhook: table.webhook.as_deref().map(Into::into),
        token: secret("token", &table.token),
        slack: secret("slack", &table.slack),
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    const HOST: &str = "[hosts.mon]\nroles = ['monitor']\n";

    #[test]
    fn the_role_turns_it_on() {
        assert_eq!(cluster("").monitor, None);
        let monitor = cluster(HOST).monitor.unwrap();
        assert_eq!((&*monitor.host, monitor.scrape_seconds), ("mon", 15));
        let off = cluster(&format!("{HOST}[monitor]\nenabled = false"));
        assert_eq!(off.monitor, None);
    }

    #[test]
    fn mistakes() {
        refused("[monitor] #!!", "no host has the `monitor` role");
        refused("[hosts.g]\nroles = ['grafana'] #!!", "no host has the");
        let to = "[monitor.receivers.a]";
        for (more, words) in [
            ("[hosts.b]\nroles = ['monitor'] #!!", "at most 1"),
            ("[monitor]\ninterval = '2m' #!!", "once a minute"),
            ("[monitor]\nmute = 'a|b' #!!", "can't contain `|`"),
            ("[monitor]\nrules = 'absent.yml' #!!", "does not exist"),
            (&format!("{to} #!!"), "no address"),
            (&format!("{to}\nmail = 'a@b' #!!"), "no relay"),
            (
                &format!("{to}\nslack = 'https://a' #!!"),
                "a secret can't be written",
            ),
            (&format!("{to}\nwebhook = 'http://a:b@c' #!!"), "a login"),
            (
                &format!("{to}\nslack.env = 'S'\ntoken.env = 'T' #!!"),
                "only",
            ),
        ] {
            refused(&format!("{HOST}{more}"), words);
        }
    }
}

//! Users and groups from LDAP.

use std::sync::Arc;

use schemars::JsonSchema;

use super::Context;
use crate::read::{List, Named, table};
use crate::report::{Mistake, Report, quoted};
use crate::resolve::system;
use crate::values::{
    AccountingName, Duration, Folder, check_address, check_chars, choices, string_type,
};
use crate::{SecretForm, SecretSource};

/// With `bind_dn`, its password is the secret `directory.password`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Directory {
    pub uris: Vec<String>,
    /// May contain spaces, as may `bind_dn`, the group names and the values in `sssd`.
    pub base: String,
    pub bind_dn: Option<String>,
    pub tls: bool,
    pub ca: Option<Arc<[u8]>>,
    pub schema: Schema,
    pub homes: Option<String>,
    pub login_groups: Vec<String>,
    /// Each group with its accounts, in the file's order.
    pub accounts: Vec<(String, Vec<String>)>,
    pub every_seconds: u64,
    pub sssd: Vec<(String, String)>,
}

/// How a directory describes users and groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[schemars(rename = "DirectorySchema", rename_all = "lowercase")]
pub enum Schema {
    Rfc2307,
    Rfc2307bis,
    Ad,
}

choices!(Schema, "schema": Rfc2307 = "rfc2307", Rfc2307bis = "rfc2307bis", Ad = "ad");

table! {
    pub struct DirectoryTable {
        /// The LDAP servers, tried in this order. Default: no directory.
        pub uris: List<LdapUri>,
        /// The search base for users and groups. Required with `uris`.
        pub base: Option<DistinguishedName>,
        /// The DN that machines bind as to read the directory. Default: an anonymous bind.
        pub bind_dn: Option<DistinguishedName>,
        /// The password of `bind_dn`. Root on every machine can read it.
        pub password: Option<SecretSource>,
        /// Whether an `ldap://` server must support STARTTLS. Without TLS, anyone on the network can impersonate the
        /// directory, and users can't log in by password. Default: `true`.
        pub tls: Option<bool>,
        /// A PEM file, beside the cluster file, with the certificate authority that signed the servers' certificates.
        /// Default: the system's authorities.
        pub ca_file: Option<String>,
        /// `"rfc2307"` has `memberUid` in groups, `"rfc2307bis"` has `member`, and `"ad"` is
        /// Active Directory. Default: `"rfc2307"`.
        pub schema: Option<Schema>,
        /// The parent folder of every user's home. Default: the home in the user's LDAP entry, else `/home`.
        pub homes: Option<Folder>,
        /// The groups whose members may log in. Default: all of the directory's users.
        pub login_groups: List<DirectoryGroup>,
        /// The Slurm accounts of each group's members. A new user's default account is the first that applies. The
        /// accounts need not be declared.
        pub accounts: Named<DirectoryGroup, List<AccountingName>>,
        /// How often home folders and Slurm accounts are synchronized with the directory. Default: `"5m"`.
        pub every: Option<Duration>,
        /// Keys passed through to the domain's section of sssd.conf. They override slurmyard's.
        pub sssd: Named<SssdKey, Option<SssdValue>>,
    }
}

impl DirectoryTable {
    pub(crate) fn account_names(&self) -> impl Iterator<Item = &str> {
        self.accounts.iter().flat_map(|(_, names)| names.strs())
    }
}

string_type! {
    /// Like `"ldaps://ldap.example.org"` or `"ldap://192.0.2.1:389"`.
    LdapUri, |text| match uri_host(text) {
        Some(_) => Ok(text.trim_end_matches('/').to_owned()),
        None => Err(Mistake::new(
            format!("{} is not the URI of an LDAP server", quoted(text)),
            "write it like \"ldaps://ldap.example.org\", with an optional port and no path",
        )),
    }
}

/// The server that a valid URI names.
pub fn uri_host(uri: &str) -> Option<&str> {
    let rest = uri
        .strip_prefix("ldap://")
        .or(uri.strip_prefix("ldaps://"))?;
    let rest = rest.trim_end_matches('/');
    let (host, port) = match rest.strip_prefix('[') {
        Some(ipv6) => ipv6.split_once(']')?,
        None => rest.split_at(rest.find(':').unwrap_or(rest.len())),
    };
    let is_port = |digits: &str| !digits.starts_with(['+', '0']) && digits.parse::<u16>().is_ok();
    let has_port = port.is_empty() || port.strip_prefix(':').is_some_and(is_port);
    (has_port && check_address(host).is_ok()).then_some(host)
}

string_type! {
    /// Like `"ou=people,dc=example,dc=org"`.
    DistinguishedName, |text| {
        let help = "write it like \"dc=example,dc=org\"";
        // sssd would take what follows `?` for a scope and a filter.
        check_chars("a distinguished name", text, |c| !c.is_control() && c != '?', help)?;
        match text.trim() {
            name if name.contains('=') && name.starts_with(char::is_alphanumeric) => Ok(name.to_owned()),
            _ => Err(Mistake::new(format!("{} is not a distinguished name", quoted(text)), help)),
        }
    }
}

string_type! {
    /// Letters, digits, spaces and `-_.`, with a letter among them.
    DirectoryGroup, |text| {
        let help = "use the group's name, like \"hpc-users\", not its gid or DN";
        check_chars("a group name", text, |c| c.is_ascii_alphanumeric() || " -_.".contains(c), help)?;
        let has_letter = text.contains(|c: char| c.is_ascii_alphabetic());
        match has_letter && !text.starts_with(['-', ' ']) && !text.ends_with(' ') {
            true => Ok(text.to_owned()),
            false => Err(Mistake::new(format!("{} is not a group name", quoted(text)), help)),
        }
    }
}

string_type! {
    /// A key of sssd.conf: lower-case letters, digits and `_`.
    SssdKey, |text| {
        let help = "write it like `ldap_user_search_base`";
        check_chars("an sssd.conf key", text, |c| matches!(c, 'a'..='z' | '0'..='9' | '_'), help)?;
        match text {
            "" => Err(Mistake::new("an sssd.conf key can't be empty", help)),
            "ldap_default_authtok" => Err(Mistake::new(
                "a secret can't be written in the cluster file",
                "use `password` in `[directory]`",
            )),
            _ => Ok(text.to_owned()),
        }
    }
}

string_type! {
    /// One line of text.
    SssdValue, |text| {
        check_chars("a value for sssd", text, |c| !c.is_control(), "write it on one line")?;
        Ok(text.trim().to_owned())
    }
}

/// Reads the CA certificates from the file that the key at `path` names.
pub(super) fn authority(
    context: &mut Context<'_, '_>,
    path: [&str; 2],
    source: Option<&str>,
) -> Option<Arc<[u8]>> {
    let bytes = context.sources.read(&path, source?, context.report)?;
    let text = String::from_utf8_lossy(&bytes);
    let help = "name a PEM file that contains only the CA's certificates";
    if text.contains("PRIVATE KEY") {
        (context.report).value(&path, "the CA file contains a private key", help);
    } else if !text.contains("-----BEGIN CERTIFICATE-----") {
        (context.report).value(&path, "the CA file contains no certificate", help);
    }
    Some(bytes)
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<Directory> {
    let table = &context.file.directory;
    if !context.report.has(&["directory"]) {
        return None;
    }
    check(table, context.report);
    let path = ["directory", "password"];
    (context.secrets).add(&path, &table.password, SecretForm::Line);
    let schema = table.schema.unwrap_or(Schema::Rfc2307);
    // sssd gives Active Directory's names in lower case.
    let group = |name: &str| match schema {
        Schema::Ad => name.to_ascii_lowercase(),
        _ => name.to_owned(),
    };
    let accounts = table.accounts.iter();
    let sssd = table.sssd.iter();
    Some(Directory {
        ca: authority(context, ["directory", "ca_file"], table.ca_file.as_deref()),
        uris: table.uris.strings(),
        base: table.base.as_deref()?.into(),
        bind_dn: table.bind_dn.as_deref().map(Into::into),
        tls: table.tls.unwrap_or(true),
        schema,
        homes: table.homes.as_deref().map(Into::into),
        login_groups: table.login_groups.strs().map(group).collect(),
        accounts: (accounts.map(|(name, list)| (group(name), list.strings()))).collect(),
        every_seconds: table.every.map_or(300, Duration::seconds),
        sssd: (sssd.filter_map(|(key, value)| Some((key.into(), value.as_deref()?.into()))))
            .collect(),
    })
}

fn check(table: &DirectoryTable, report: &mut Report<'_>) {
    if table.uris.is_empty() {
        let help = "name the server, like `uris = [\"ldaps://ldap.example.org\"]`";
        report.missing(&["directory"], "uris", help);
    }
    if table.base.is_none() {
        let help = "set the search base, like `base = \"dc=example,dc=org\"`";
        report.missing(&["directory"], "base", help);
    }
    let login = (table.bind_dn.is_some(), table.password.is_some());
    report.require_full_login("directory", "bind_dn", login);
    if let Some(homes) = (table.homes.as_deref()).filter(|folder| system::is_system_folder(folder))
    {
        let message = format!("{} is a system folder", quoted(homes));
        report.value(&["directory", "homes"], message, "use \"/home\" or a share");
    }
    let groups = ["directory", "login_groups"];
    if report.is_empty_list(&groups) {
        let help = "list a group, or remove the key to let all users log in";
        report.value(&groups, "`login_groups` is empty", help);
    }
    for group in table.accounts.names() {
        let path = ["directory", "accounts", group];
        if report.is_empty_list(&path) {
            let help = "list an account, or remove the group";
            report.value(&path, "the group's list of accounts is empty", help);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::uri_host;
    use crate::tests::{cluster, refused};

    const LDAP: &str = "[directory]\nuris = 'ldap://ldap.example.org'\nbase = 'dc=example'\n";

    #[test]
    fn mapped_accounts_exist_and_a_partition_may_name_the_directorys_groups() {
        let cluster = cluster(&format!(
            "{LDAP}schema = 'ad'\naccounts.'HPC Users' = ['lab', 'ci']\n\
             [partitions.p]\nnodesets = 'cpu'\nallow_groups = 'staff-it'\nallow_accounts = 'ci'"
        ));
        assert_eq!(
            Vec::from_iter(cluster.accounting.accounts.keys()),
            ["ci", "lab"]
        );
        let directory = cluster.directory.unwrap();
        assert_eq!(directory.accounts[0].0, "hpc users");
        assert!(directory.tls);
    }

    #[test]
    fn a_uri_is_one_server_and_nothing_else() {
        assert_eq!(uri_host("ldaps://[2001:db8::1]:636/"), Some("2001:db8::1"));
        assert_eq!(uri_host("ldap://a.example:389"), Some("a.example"));
        for bad in [
            "a",
            "ldap://",
            "ldap://a:",
            "ldap://a:70000",
            "ldap://a,b",
            "ldap://a/dc=b",
            "ldap://[a",
        ] {
            assert_eq!(uri_host(bad), None, "{bad}");
        }
    }

    #[test]
    fn mistakes() {
        refused("[directory] #!!\nbase = 'dc=a'", "has no `uris`");
        refused("[directory] #!!\nuris = 'ldap://a'", "has no `base`");
        refused(
            "[directory] #!!\nuris = 'ldap://a'\nbase = 'dc=a'\nbind_dn = 'cn=a'",
            "has no `password`",
        );
        for (line, words) in [
            (
                r#"bind_dn = "cn=a\nldap_uri = x""#,
                "can't contain a line break",
            ),
            ("login_groups = ['a,b']", "can't contain `,`"),
            ("login_groups = []", "is empty"),
            ("accounts.1000 = 'lab'", "is not a group name"),
            ("homes = '/etc/homes'", "is a system folder"),
            ("ca_file = 'Cargo.toml'", "contains no certificate"),
            (
                "sssd.ldap_default_authtok = 'x'",
                "a secret can't be written",
            ),
        ] {
            refused(&format!("{LDAP}{line} #!!"), words);
        }
    }
}

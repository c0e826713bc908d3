//! Mail about jobs.

use std::sync::Arc;

use super::Context;
use super::directory::authority;
use crate::read::table;
use crate::report::{Mistake, quoted};
use crate::values::{Address, Int, check_chars, string_type};
use crate::{SecretForm, SecretSource};

/// With `user`, its password is the secret `mail.password`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mail {
    pub relay: String,
    pub port: u16,
    pub from: String,
    pub domain: String,
    pub tls: bool,
    pub ca: Option<Arc<[u8]>>,
    pub user: Option<String>,
}

table! {
    pub struct MailTable {
        /// The site's SMTP server. Default: no mail.
        pub relay: Option<Address>,
        /// The relay's port. Port 465 uses implicit TLS, and any other port uses STARTTLS. Default: `587` with a
        /// `user`, else `25`.
        pub port: Option<Int<1, 65_535>>,
        /// The sender's address. Required with `relay`.
        pub from: Option<MailAddress>,
        /// The domain that is added to a recipient without `@`, such as a user name. Default: the domain of `from`.
        pub domain: Option<Address>,
        /// Whether the relay must offer TLS, with a valid certificate for its name. Default: `true`.
        pub tls: Option<bool>,
        /// A PEM file, beside the cluster file, with the certificate authority that signed the relay's certificate.
        /// Default: the system's authorities.
        pub ca_file: Option<String>,
        /// The user name for logging in to the relay. Default: no login.
        pub user: Option<MailUser>,
        /// The password of `user`.
        pub password: Option<SecretSource>,
    }
}

string_type! {
    /// Like `"slurm@example.org"`.
    MailAddress, |text| {
        let help = "write only the address, like \"slurm@example.org\"";
        check_chars("a mail address", text, is_plain, help)?;
        match text.split('@').collect::<Vec<_>>()[..] {
            [name, domain] if !name.is_empty() && !domain.is_empty() => Ok(text.to_owned()),
            _ => Err(Mistake::new(format!("{} is not a mail address", quoted(text)), help)),
        }
    }
}

string_type! {
    /// Letters, digits and `-_.+@`.
    MailUser, |text| {
        let help = "use letters, digits and `-_.+@`";
        check_chars("a user name", text, is_plain, help)?;
        match text.is_empty() {
            true => Err(Mistake::new("a user name can't be empty", help)),
            false => Ok(text.to_owned()),
        }
    }
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.+@".contains(c)
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<Mail> {
    let (table, report) = (&context.file.mail, &mut *context.report);
    if !report.has(&["mail"]) {
        return None;
    }
    let (has_user, has_password) = (table.user.is_some(), table.password.is_some());
    if table.relay.is_none() {
        let help = "name the server, like `relay = \"smtp.example.org\"`";
        report.missing(&["mail"], "relay", help);
    }
    if table.from.is_none() {
        let help = "name the sender, like `from = \"slurm@example.org\"`";
        report.missing(&["mail"], "from", help);
    }
    report.require_full_login("mail", "user", (has_user, has_password));
    let tls = table.tls.unwrap_or(true);
    if has_user && !tls {
        let message = "without TLS, the password would cross the network in the clear";
        let help = "remove `tls`, or remove `user` and `password`";
        report.value(&["mail", "tls"], message, help);
    }
    (context.secrets).add(&["mail", "password"], &table.password, SecretForm::Line);
    let ca = authority(context, ["mail", "ca_file"], table.ca_file.as_deref());
    let from = table.from.as_deref()?;
    Some(Mail {
        relay: table.relay.as_deref()?.into(),
        port: table.port.map_or(if has_user { 587 } else { 25 }, Int::u16),
        from: from.into(),
        domain: (table.domain.as_deref())
            .or(from.rsplit('@').next())?
            .into(),
        tls,
        ca,
        user: table.user.as_deref().map(Into::into),
    })
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    const MAIL: &str = "[mail]\nrelay = 'smtp'\nfrom = 'slurm@example.org'\n";
    const LOGIN: &str = "user = 'me'\npassword.env = 'P'\n";

    #[test]
    fn defaults() {
        let mail = cluster(MAIL).mail.unwrap();
        assert_eq!(
            (mail.port, &*mail.domain, mail.tls),
            (25, "example.org", true)
        );
        assert_eq!(cluster(&format!("{MAIL}{LOGIN}")).mail.unwrap().port, 587);
    }

    #[test]
    fn mistakes() {
        refused("[mail] #!!\nrelay = 'smtp'", "has no `from`");
        refused(
            "[mail]\nrelay = 'smtp'\nfrom = 'slurm' #!!",
            "not a mail address",
        );
        refused(
            "[mail]\nrelay = 'smtp'\nfrom = \"a'b@c\" #!!",
            "can't contain `'`",
        );
        refused(&format!("{MAIL}{LOGIN}tls = false #!!"), "in the clear");
    }
}

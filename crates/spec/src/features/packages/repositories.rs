//! Repositories of packages beyond the distribution's.

use std::sync::Arc;

use super::{Context, url_without_login};
use crate::Os;
use crate::read::{List, table};
use crate::report::Mistake;
use crate::values::{Url, check_chars, string_type};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository {
    pub name: String,
    pub url: String,
    /// `None` for a flat apt repository.
    pub suite: Option<String>,
    pub components: Vec<String>,
    pub key: RepositoryKey,
    /// The operating systems that use the repository. Empty means all.
    pub systems: Vec<Os>,
}

/// The key that must have signed a repository's packages.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RepositoryKey {
    /// Any key that the machine already trusts.
    System,
    Armored(Arc<[u8]>),
    Unsigned,
}

table! {
    pub struct RepositoryTable {
        /// The repository's URL. Required.
        pub url: Option<Url>,
        /// For apt, the repository's suite, like `"bookworm"`. Default: none, as for a flat folder of packages.
        pub suite: Option<ArchivePart>,
        /// For apt, the components of that suite. Default: `["main"]`.
        pub components: List<ArchivePart>,
        /// A file with the public key that signs the repository, as from `gpg --export --armor`, relative to the
        /// cluster file. Default: a key that the machine trusts already.
        pub key: Option<String>,
        /// With `false`, signatures are not checked, so anyone who can answer at the URL can supply packages. Default:
        /// `true`.
        pub signed: Option<bool>,
        /// The operating systems that use the repository. Default: all.
        pub os: List<Os>,
    }
}

string_type! {
    /// Letters, digits and `-_./`, starting and ending with a letter or digit.
    ArchivePart, |text| {
        let help = "write one name, like \"bookworm\" or \"main\"";
        check_chars("a suite or component", text, |c| c.is_ascii_alphanumeric() || "-_./".contains(c), help)?;
        match text.starts_with(char::is_alphanumeric) && text.ends_with(char::is_alphanumeric) {
            true => Ok(text.to_owned()),
            false => Err(Mistake::new("a suite or component must start and end with a letter or a digit", help)),
        }
    }
}

pub(super) fn resolve(context: &mut Context<'_, '_>) -> Vec<Repository> {
    let tables = context.file.repositories.iter();
    tables
        .filter_map(|(name, table)| repository(context, name, table))
        .collect()
}

fn repository(
    context: &mut Context<'_, '_>,
    name: &str,
    table: &RepositoryTable,
) -> Option<Repository> {
    let (at, report) = (["repositories", name], &mut *context.report);
    let at_key = ["repositories", name, "key"];
    if table.url.is_none() {
        report.missing(&at, "url", "add the repository's URL");
    }
    if table.suite.is_none() && !table.components.is_empty() {
        report.missing(&at, "suite", "name the suite that has these components");
    }
    let key = match (&table.key, table.signed) {
        (None, Some(false)) => RepositoryKey::Unsigned,
        (None, _) => RepositoryKey::System,
        (Some(_), Some(false)) => {
            let message = "`key` and `signed = false` can't both be set";
            report.key(&at_key, message, "remove one of them");
            return None;
        }
        (Some(file), _) => {
            let bytes = context.sources.read(&at_key, file, report)?;
            let text = String::from_utf8_lossy(&bytes);
            if !text.contains("-----BEGIN PGP PUBLIC KEY BLOCK-----")
                || text.contains("PRIVATE KEY")
            {
                let message = "the file must contain only an ASCII-armored public key";
                report.value(
                    &at_key,
                    message,
                    "export the key with `gpg --export --armor`",
                );
            }
            RepositoryKey::Armored(bytes)
        }
    };
    Some(Repository {
        name: name.into(),
        url: url_without_login(&["repositories", name, "url"], table.url.as_ref()?, report),
        suite: table.suite.as_deref().map(String::from),
        components: match table.components.is_empty() {
            true => vec!["main".into()],
            false => table.components.strings(),
        },
        key,
        systems: table.os.to_vec(),
    })
}

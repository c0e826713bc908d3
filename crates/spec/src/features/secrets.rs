//! Secrets that the site supplies. The cluster file has only each secret's source, so the file can be kept in git.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use toml::de::DeValue;

use super::Context;
use crate::read::{Scalar, table};
use crate::report::Mistake;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Secret {
    /// The secret's key path in the cluster file, such as `database.password`.
    pub key: String,
    pub source: SecretSource,
    pub form: SecretForm,
    /// The cluster file's folder, where a file is found and a command runs.
    pub folder: PathBuf,
}

/// A secret's source: `{ file = "path" }`, `{ env = "NAME" }` or `{ command = ["pass", "show", "name"] }`. Paths are
/// relative to the cluster file's folder, and commands run there.
#[derive(Debug, Clone, PartialEq, Eq, JsonSchema)]
#[schemars(rename = "Secret", rename_all = "lowercase")]
pub enum SecretSource {
    File(String),
    Env(String),
    Command(Vec<String>),
}

/// The format that a secret must have, to be safe in the file that it is written to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SecretForm {
    Bytes,
    /// From 32 to 1024 bytes.
    Key,
    /// Text without control characters.
    Line,
    /// ASCII without spaces, quotes, backslashes or `#`.
    Word,
}

impl SecretForm {
    /// The secret without the line end that editors and commands add, or what is wrong with it.
    pub fn check(self, bytes: &[u8]) -> Result<&[u8], &'static str> {
        let line = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let is_line = str::from_utf8(line).is_ok_and(|text| !text.contains(char::is_control));
        let is_word = line
            .iter()
            .all(|byte| byte.is_ascii_graphic() && !b"\"'\\#".contains(byte));
        match self {
            _ if line.is_empty() => Err("the secret is empty"),
            Self::Key if !(32..=1024).contains(&bytes.len()) => {
                Err("a key must have from 32 to 1024 bytes")
            }
            Self::Bytes | Self::Key => Ok(bytes),
            Self::Line if !is_line => Err("the secret must be one line of text"),
            Self::Word if !is_word => {
                Err("the secret must be ASCII without spaces, quotes, backslashes or `#`")
            }
            Self::Line | Self::Word => Ok(line),
        }
    }
}

impl Scalar for SecretSource {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let text = |value: &DeValue<'_>| {
            let text = value
                .as_str()
                .filter(|text| !text.is_empty() && !text.contains('\0'));
            text.map(str::to_owned)
        };
        let is_variable =
            |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let source = || {
            let (key, value) = value
                .as_table()
                .filter(|keys| keys.len() == 1)?
                .iter()
                .next()?;
            match (&**key.get_ref(), value.get_ref()) {
                ("file", path) => text(path).map(Self::File),
                ("env", name) => text(name).filter(is_variable).map(Self::Env),
                ("command", DeValue::Array(words)) if !words.is_empty() => {
                    let words = words.iter().map(|word| text(word.get_ref()));
                    words.collect::<Option<_>>().map(Self::Command)
                }
                _ => None,
            }
        };
        source().ok_or_else(|| {
            Mistake::new(
                "a secret can't be written in the cluster file",
                r#"write `{ file = "path" }`, `{ env = "NAME" }` or `{ command = ["program", "argument"] }`"#,
            )
        })
    }
}

table! {
    pub struct SecretsTable {
        /// The MUNGE key that all machines share, of 32 to 1024 bytes. Default: generated.
        pub munge_key: Option<SecretSource>,
        /// The key that signs slurmrestd's tokens, of 32 to 1024 bytes. Default: generated.
        pub jwt_key: Option<SecretSource>,
    }
}

/// Collects the secrets that the file names.
pub(crate) struct SecretList {
    folder: PathBuf,
    pub all: Vec<Secret>,
}

impl SecretList {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            all: Vec::new(),
        }
    }

    /// Adds the secret if the file has a source for it, and returns the secret's key.
    pub fn add(
        &mut self,
        path: &[&str],
        source: &Option<SecretSource>,
        form: SecretForm,
    ) -> Option<String> {
        let key = path.join(".");
        self.all.push(Secret {
            key: key.clone(),
            source: source.clone()?,
            form,
            folder: self.folder.clone(),
        });
        Some(key)
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) {
    let SecretsTable { munge_key, jwt_key } = &context.file.secrets;
    for (name, source) in [("munge_key", munge_key), ("jwt_key", jwt_key)] {
        context
            .secrets
            .add(&["secrets", name], source, SecretForm::Key);
    }
}

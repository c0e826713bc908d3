//! Names of things, each from an allow-list of characters.

use super::{check_chars, string_type};
use crate::report::{Mistake, quoted};

/// Slurm makes database table names, of at most 64 characters, from the cluster's name.
pub const MAX_CLUSTER_NAME: usize = 40;

string_type! {
    /// Lower-case letters, digits and `-`, starting with a letter. At most 40 characters, the
    /// environment's suffix included.
    ClusterName, |text| CLUSTER.check(text)
}

string_type! {
    /// Lower-case letters, digits and `-`.
    EnvName, |text| ENVIRONMENT.check(text)
}

string_type! {
    /// Lower-case letters, digits and `-`; at most 63 characters. Not `all`, `default` or `localhost`.
    HostName, |text| check_host_name(text).map(|()| text.to_owned())
}

string_type! {
    /// Letters, digits, `-` and `_`; at most 63 characters.
    Name, |text| NAME.check(text)
}

string_type! {
    /// Letters, digits, `-` and `_`; at most 63 characters. Not `all`, `default` or `localhost`.
    SlurmName, |text| refuse_slurm_word(text).and_then(|()| NAME.check(text))
}

string_type! {
    /// Letters, digits, `-` and `_`; at most 63 characters. Not `default`.
    PartitionName, |text| refuse_words(text, &["default"]).and_then(|()| NAME.check(text))
}

string_type! {
    /// Lower-case letters, digits, `-`, `_` and `.`, starting with a letter; at most 32 characters.
    UnixName, |text| UNIX.check(text)
}

string_type! {
    /// Lower-case letters, digits, `-`, `_` and `.`; at most 63 characters. Not `all` or `default`.
    AccountingName, |text| refuse_slurm_word(text).and_then(|()| ACCOUNTING.check(text))
}

string_type! {
    /// Letters, digits, `-`, `_` and `.`; at most 63 characters.
    Label, |text| LABEL.check(text)
}

string_type! {
    /// Letters, digits, `-` and `_`, starting with a letter; at most 63 characters.
    GresName, |text| GRES.check(text)
}

string_type! {
    /// The name of a package: letters, digits, `+`, `-`, `_` and `.`.
    Package, |text| PACKAGE.check(text)
}

pub fn check_host_name(text: &str) -> Result<(), Mistake> {
    refuse_slurm_word(text)?;
    HOST.allows(text)?;
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        let message = format!(
            "the host name {} would be read as an IP address",
            quoted(text)
        );
        return Err(Mistake::new(message, "put a letter in the host name"));
    }
    Ok(())
}

fn refuse_slurm_word(text: &str) -> Result<(), Mistake> {
    refuse_words(text, &["all", "default", "localhost"])
}

fn refuse_words(text: &str, words: &[&str]) -> Result<(), Mistake> {
    if words.iter().any(|word| word.eq_ignore_ascii_case(text)) {
        let message = format!("{} is reserved by Slurm", quoted(text));
        return Err(Mistake::new(message, "choose another name"));
    }
    Ok(())
}

/// Every name starts with a letter or digit, so that no command takes it for an option.
struct Rule {
    noun: &'static str,
    has_capitals: bool,
    starts_with_letter: bool,
    punctuation: &'static str,
    longest: usize,
    help: &'static str,
}

const HOST: Rule = Rule {
    noun: "a host name",
    has_capitals: false,
    starts_with_letter: false,
    punctuation: "-",
    longest: 63,
    help: "use lower-case letters, digits and `-`",
};

const CLUSTER: Rule = Rule {
    noun: "a cluster's name",
    starts_with_letter: true,
    longest: MAX_CLUSTER_NAME,
    ..HOST
};

const ENVIRONMENT: Rule = Rule {
    noun: "an environment's name",
    ..HOST
};

const NAME: Rule = Rule {
    noun: "a name",
    has_capitals: true,
    punctuation: "-_",
    help: "use letters, digits, `-` and `_`",
    ..HOST
};

const GRES: Rule = Rule {
    noun: "a resource's name",
    starts_with_letter: true,
    ..NAME
};

const LABEL: Rule = Rule {
    punctuation: "-_.",
    help: "use letters, digits, `-`, `_` and `.`",
    ..NAME
};

const ACCOUNTING: Rule = Rule {
    noun: "an account or QOS name",
    punctuation: "-_.",
    help: "use lower-case letters, digits, `-`, `_` and `.`",
    ..HOST
};

const UNIX: Rule = Rule {
    noun: "a user or group name",
    starts_with_letter: true,
    longest: 32,
    ..ACCOUNTING
};

const PACKAGE: Rule = Rule {
    noun: "a package name",
    has_capitals: true,
    punctuation: "+-._",
    longest: 128,
    help: "write only the package's name, like \"gfortran\"",
    ..HOST
};

impl Rule {
    fn check(&self, text: &str) -> Result<String, Mistake> {
        self.allows(text).map(|()| text.to_owned())
    }

    fn allows(&self, text: &str) -> Result<(), Mistake> {
        let Self { noun, longest, .. } = self;
        let is_allowed = |c: char| {
            c.is_ascii_lowercase()
                || c.is_ascii_digit()
                || self.has_capitals && c.is_ascii_uppercase()
                || self.punctuation.contains(c)
        };
        check_chars(noun, text, is_allowed, self.help)?;
        let (message, help) = if text.is_empty() {
            (format!("{noun} can't be empty"), self.help)
        } else if text.len() > *longest {
            let length = text.len();
            let message =
                format!("{noun} can have at most {longest} characters, and this one has {length}");
            (message, "choose a shorter name")
        } else if self.starts_with_letter && !text.starts_with(char::is_alphabetic) {
            (
                format!("{noun} must start with a letter"),
                "put a letter first",
            )
        } else if !text.starts_with(char::is_alphanumeric) {
            let message = format!("{noun} must start with a letter or a digit");
            (message, "remove the first character")
        } else if text.ends_with('-') {
            // No host name may, and apt would take it as an order to remove the package.
            (format!("{noun} can't end in `-`"), "remove the last `-`")
        } else {
            return Ok(());
        };
        Err(Mistake::new(message, help))
    }
}

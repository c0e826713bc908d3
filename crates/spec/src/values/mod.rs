//! The forms that single values take. Each type holds only what is safe wherever it is written.

mod choices;
mod names;
mod numbers;
mod roles;
mod text;

pub use choices::*;
pub use names::*;
pub use numbers::*;
pub use roles::*;
pub use text::*;

use toml::de::DeValue;

use crate::read::wrong_type;
use crate::report::Mistake;

/// Declares a kind of string, with the function that checks and tidies it.
macro_rules! string_type {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, schemars::JsonSchema)]
        pub struct $name(String);

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl $crate::read::Scalar for $name {
            fn parse(value: &toml::de::DeValue<'_>) -> Result<Self, $crate::report::Mistake> {
                let check: fn(&str) -> Result<String, $crate::report::Mistake> = $check;
                check($crate::values::string(value)?).map(Self)
            }
        }
    };
}
pub(crate) use string_type;

pub fn string<'v>(value: &'v DeValue<'_>) -> Result<&'v str, Mistake> {
    let help = match value {
        DeValue::Array(_) | DeValue::Table(_) => "write one value, in quotes",
        _ => "put the value in quotes",
    };
    value
        .as_str()
        .ok_or_else(|| wrong_type("text", value, help))
}

/// Refuses the first character that is not allowed.
pub fn check_chars(
    noun: &str,
    text: &str,
    allowed: impl Fn(char) -> bool,
    help: &str,
) -> Result<(), Mistake> {
    let Some(bad) = text.chars().find(|c| !allowed(*c)) else {
        return Ok(());
    };
    let bad = match bad {
        ' ' => "a space".to_owned(),
        '\n' => "a line break".to_owned(),
        '`' => "a backtick".to_owned(),
        _ if bad.is_ascii_graphic() || bad.is_alphanumeric() => format!("`{bad}`"),
        _ => format!("the character U+{:04X}", u32::from(bad)),
    };
    Err(Mistake::new(format!("{noun} can't contain {bad}"), help))
}

//! The forms of Google's names, paths and sizes.

use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::de::DeValue;

use crate::features::cloud::CloudName;
use crate::read::Scalar;
use crate::report::{Mistake, Report, quoted};
use crate::values::{choices, string_type};

/// How a nodeset's VMs are created.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Auto,
    Mig,
    Bulk,
}

choices!(Engine, "engine": Auto = "auto", Mig = "mig", Bulk = "bulk");

/// Returns the names that are valid as a `T`, and reports the rest.
pub fn valid_names<'n, T: Scalar + Deref<Target = str>>(
    path: &[&str],
    names: impl IntoIterator<Item = &'n CloudName>,
    report: &mut Report<'_>,
) -> Vec<String> {
    let mut taken = Vec::new();
    for name in names {
        match T::parse(&DeValue::String((**name).into())) {
            Ok(name) => taken.push((*name).to_owned()),
            Err(mistake) => {
                report.item(path, name, mistake.message, mistake.help);
                report.mark_invalid(path);
            }
        }
    }
    taken
}

string_type! {
    /// Lower-case letters, digits and `-`, starting with a letter; at most 63 characters.
    GceName, |text| {
        let help = "use up to 63 lower-case letters, digits and `-`, starting with a letter";
        accept(text, is_name(text), "a valid GCE name", help)
    }
}

string_type! {
    /// A project's id, not its name or number.
    GceProject, |text| {
        let help = "use the id that `gcloud projects list` shows, like \"my-project\"";
        accept(text, is_project(text), "a project's id", help)
    }
}

string_type! {
    /// An image of the project, `"family/NAME"`, or a path like `"projects/P/global/images/family/NAME"`.
    GceImage, |text| path(text, "an image", &[
        "projects/P/global/images/family/NAME",
        "projects/P/global/images/NAME",
        "family/NAME",
    ])
}

string_type! {
    /// A network's name, or its path: `"projects/P/global/networks/NAME"`.
    GceNetwork, |text| path(text, "a network", &["projects/P/global/networks/NAME"])
}

string_type! {
    /// A subnetwork's name, or its path: `"projects/P/regions/REGION/subnetworks/NAME"`.
    GceSubnetwork, |text| path(text, "a subnetwork", &["projects/P/regions/REGION/subnetworks/NAME"])
}

string_type! {
    /// A reservation's name, or the path of a shared reservation: `"projects/P/reservations/NAME"`.
    GceReservation, |text| path(text, "a reservation", &["projects/P/reservations/NAME"])
}

string_type! {
    /// A service account's email address, or `"default"` for the project's default account.
    GceServiceAccount, |text| {
        let is_part = |part: &str| {
            !part.is_empty() && part.chars().all(|c| is_label_char(c) || c == '.')
        };
        let is_email = text.split_once('@').is_some_and(|(user, domain)| is_part(user) && is_part(domain));
        let help = "write it like \"slurm@my-project.iam.gserviceaccount.com\"";
        accept(text, is_email || text == "default", "a service account", help)
    }
}

string_type! {
    /// Up to 63 lower-case letters, digits, `-` and `_`, starting with a letter but not with `slurmyard_`.
    GceLabelKey, |text| {
        if text.starts_with("slurmyard_") {
            let message = "labels that start with `slurmyard_` are reserved";
            return Err(Mistake::new(message, "choose another key"));
        }
        let is_key = is_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase());
        let help = "use up to 63 lower-case letters, digits, `-` and `_`, starting with a letter";
        accept(text, is_key, "a label's key", help)
    }
}

string_type! {
    /// Up to 63 lower-case letters, digits, `-` and `_`.
    GceLabelValue, |text| {
        let help = "use up to 63 lower-case letters, digits, `-` and `_`";
        accept(text, is_label(text), "a label's value", help)
    }
}

pub fn is_name(text: &str) -> bool {
    is_label(text)
        && text.starts_with(|c: char| c.is_ascii_lowercase())
        && !text.ends_with('-')
        && !text.contains('_')
}

fn is_label(text: &str) -> bool {
    text.len() <= 63 && text.chars().all(is_label_char)
}

fn is_label_char(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c)
}

/// Old projects have their domain first, like `example.com:hpc`.
fn is_project(text: &str) -> bool {
    match text.split_once(':') {
        Some((domain, id)) => domain.split('.').all(is_name) && is_name(id),
        None => is_name(text),
    }
}

fn accept(text: &str, is_right: bool, noun: &str, help: &str) -> Result<String, Mistake> {
    match is_right {
        true => Ok(text.to_owned()),
        false => Err(Mistake::new(
            format!("{} is not {noun}", quoted(text)),
            help,
        )),
    }
}

/// A bare name, or one of these forms, whose words in capitals stand for names.
fn path(text: &str, noun: &str, forms: &[&str]) -> Result<String, Mistake> {
    let text = text
        .strip_prefix("https://www.googleapis.com/compute/v1/")
        .unwrap_or(text);
    let fits = |form: &&str| {
        let mut pairs = form.split('/').zip(text.split('/'));
        form.split('/').count() == text.split('/').count()
            && pairs.all(|(wanted, part)| match wanted {
                "P" => is_project(part),
                "NAME" | "REGION" => is_name(part),
                _ => wanted == part,
            })
    };
    let help = format!("use a name, or a path like \"{}\"", forms.join("\" or \""));
    accept(text, is_name(text) || forms.iter().any(fits), noun, &help)
}

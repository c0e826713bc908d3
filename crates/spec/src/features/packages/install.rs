//! Where Slurm itself comes from.

use std::path::PathBuf;

use schemars::JsonSchema;
use slurm::Version;
use toml::de::DeValue;

use super::{Context, PackageVersion, release, url_without_login};
use crate::read::{List, Scalar, table};
use crate::report::{Mistake, quoted};
use crate::values::{Url, check_chars, choices, string_type};

/// Where a cluster's Slurm comes from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum SlurmOrigin {
    #[default]
    Distribution,
    OpenHpc,
    SchedMd,
    Source,
    Existing,
}

/// The mode that SELinux is to run in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum SelinuxMode {
    Permissive,
    Enforcing,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Build {
    /// The full version, which is safe as a folder name.
    pub version: String,
    pub tarball: Tarball,
    pub sha256: String,
    pub configure: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tarball {
    /// On the operator's machine.
    File(PathBuf),
    Url(String),
}

table! {
    pub struct InstallTable {
        /// `"distribution"` is Debian's, Ubuntu's or EPEL's packages, or the site's under those names. `"openhpc"` is
        /// OpenHPC 3's, on the Red Hat family. `"schedmd"` is what Slurm's own packaging makes (`slurm-smd*`, or its RPMs), from one
        /// of `[repositories]`. `"source"` builds `tarball` into `/opt/slurm/VERSION`. `"existing"` installs no Slurm:
        /// each machine must already have Slurm and its systemd units. Default: `"distribution"`.
        pub from: Option<SlurmOrigin>,
        /// A release such as `"24.11"`, or a longer version prefix. `up` brings machines that already have Slurm to
        /// this version. Needed for `"openhpc"` and `"schedmd"`, and in full for `"source"`. Default: the
        /// distribution's release.
        pub version: Option<PackageVersion>,
        /// Whether Slurm's packages are held, so that no upgrade changes them. Default: `true`, except in a sandbox.
        pub hold: Option<bool>,
        /// Slurm's source: a file, relative to the cluster file, or an http or https URL.
        pub tarball: Option<String>,
        /// The tarball's SHA-256.
        pub sha256: Option<Sha256>,
        /// More arguments for `./configure`, like `["--with-nvml", "CFLAGS=-O2 -g"]`.
        pub configure: List<ConfigureArgument>,
        /// With `"permissive"`, `up` switches SELinux to permissive wherever it is enforcing. With `"enforcing"`, it
        /// leaves the mode alone, and you supply the policy that Slurm needs. Default: `"permissive"` on a cloud's
        /// machines, and `up` refuses an enforcing machine of your own.
        pub selinux: Option<SelinuxMode>,
    }
}

string_type! {
    /// 64 hexadecimal digits.
    Sha256, |text| match text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => Ok(text.to_ascii_lowercase()),
        false => Err(Mistake::new("invalid SHA-256 checksum", "use the 64 digits that `sha256sum` prints")),
    }
}

string_type! {
    /// One `--enable-`, `--disable-`, `--with-` or `--without-` option, or `NAME=value`.
    ConfigureArgument, |text| {
        let help = "write one option, like \"--with-nvml\" or \"CFLAGS=-O2 -g\"";
        // configure and make both pass their arguments through a shell.
        check_chars("an argument", text, |c| c.is_ascii_alphanumeric() || " -_=+.,:/@".contains(c), help)?;
        let is_option = ["--enable-", "--disable-", "--with-", "--without-"].iter().any(|prefix| text.starts_with(prefix));
        let is_variable = text.starts_with(|c: char| c.is_ascii_uppercase()) && text.contains('=');
        match is_option || is_variable {
            true => Ok(text.to_owned()),
            false => Err(Mistake::new("only features and variables can be set; slurmyard chooses the folders", help)),
        }
    }
}

choices!(SelinuxMode, "SELinux mode": Permissive = "permissive", Enforcing = "enforcing");
choices!(SlurmOrigin, "origin of Slurm":
    Distribution = "distribution", OpenHpc = "openhpc", SchedMd = "schedmd", Source = "source", Existing = "existing");

pub(super) fn resolve(context: &mut Context<'_, '_>) -> Option<Build> {
    let (table, report) = (&context.file.install, &mut *context.report);
    let (origin, at_version) = (table.from.unwrap_or_default(), ["install", "version"]);
    let version = table.version.as_deref();
    if version.is_some() && release(version).is_none_or(|release| release < Version::OLDEST) {
        let message = format!("`version` must be Slurm {} or later", Version::OLDEST);
        report.value(&at_version, message, "write it like \"24.11.5\"");
        return None;
    }
    if version.is_none() && !matches!(origin, SlurmOrigin::Distribution | SlurmOrigin::Existing) {
        let help = "set the Slurm version, like `version = \"24.11.5\"`";
        report.missing(&["install"], "version", help);
    }
    if origin != SlurmOrigin::Source {
        if !report.is_invalid(&["install", "from"]) {
            let keys = ["tarball", "sha256", "configure"];
            let help = "remove the key, or set `from = \"source\"`";
            report.refuse_keys(&["install"], keys, "a build from source", help);
        }
        return None;
    }

    let is_full = |version: &str| {
        let parts: Vec<&str> = version.split(['.', '-']).collect();
        parts.len() >= 3 && parts[2].parse::<u16>().is_ok() && !version.contains([':', '~', '+'])
    };
    if version.is_some_and(|version| !is_full(version)) {
        let message = "a build from source needs the tarball's full version";
        report.value(&at_version, message, "write it like \"24.11.5\"");
    }
    for (key, help) in [
        ("tarball", "name the file or the URL of Slurm's source"),
        (
            "sha256",
            "add the checksum that `sha256sum` prints for the tarball",
        ),
    ] {
        if !report.has(&["install", key]) {
            report.missing(&["install"], key, help);
        }
    }
    let tarball = tarball(context, table.tarball.as_deref()?)?;
    Some(Build {
        version: version?.into(),
        tarball,
        sha256: table.sha256.as_deref()?.into(),
        configure: table.configure.strings(),
    })
}

/// A file is read only when it is built, so that other runs stay fast.
fn tarball(context: &mut Context<'_, '_>, text: &str) -> Option<Tarball> {
    let (path, report) = (["install", "tarball"], &mut *context.report);
    if text.contains("://") {
        let url = Url::parse(&DeValue::String(text.into()));
        let url = url.map_err(|mistake| report.value(&path, mistake.message, mistake.help));
        return Some(Tarball::Url(url_without_login(&path, &url.ok()?, report)));
    }
    let file = context.sources.folder.join(text);
    if !file.is_file() {
        let help = "name a file, relative to the cluster file's folder, or give a URL";
        report.value(&path, format!("there is no file {}", quoted(text)), help);
    }
    Some(Tarball::File(file))
}

//! Which release of Slurm each machine has or gets, and the mixes that Slurm does not support.

use slurm::Version;
use spec::features::packages::SlurmOrigin;
use spec::{Machine, Os, Role};

use crate::Inputs;

/// The release that the controller is to run: the file's, else the one that it has.
pub fn slurm_version(cluster: &spec::Cluster, control: &host::Facts) -> Result<Version, String> {
    let os = Os::of_release(&control.os).unwrap_or_default();
    let kept = (control.slurm_version.as_deref()).filter(|_| !sets_release(cluster));
    match kept.map(str::parse) {
        Some(found) => {
            found.map_err(|error| format!("can't tell the controller's version of Slurm: {error}"))
        }
        None => Ok(cluster.installation.slurm_version(os)),
    }
}

/// Whether `up` brings every machine to the file's release, whichever it has.
pub fn sets_release(cluster: &spec::Cluster) -> bool {
    let installation = &cluster.installation;
    installation.version.is_some() && installation.origin != SlurmOrigin::Existing
}

pub fn installed_release(facts: &host::Facts) -> Option<Version> {
    facts.slurm_version.as_ref()?.parse().ok()
}

/// The release that a machine is to run.
pub fn of(inputs: &Inputs<'_>, machine: &str) -> Version {
    let (installation, os) = (&inputs.cluster.installation, inputs.os(machine));
    let follows = installation.version.is_none() && os == inputs.os(inputs.cluster.control_host());
    match installed_release((inputs.facts)(machine)) {
        Some(found) if !sets_release(inputs.cluster) => found,
        None if follows => inputs.slurm,
        _ => installation.slurm_version(os),
    }
}

/// Debian builds Slurm without PMIx from 26.05 on.
pub fn lacks_pmix(cluster: &spec::Cluster, os: Os, release: Version) -> bool {
    cluster.installation.origin == SlurmOrigin::Distribution
        && !os.is_red_hat()
        && release >= Version::new(26, 5)
}

/// Why this machine can't have what the file asks for.
pub(crate) fn preflight_errors(inputs: &Inputs<'_>, machine: &Machine<'_>) -> Vec<String> {
    let found = origin(inputs, machine.name)
        .or_else(|| change_of_release(inputs, machine.name))
        .or_else(|| mix(inputs, machine));
    Vec::from_iter(found.filter(|_| inputs.cluster.has_slurm_on(machine)))
}

fn origin(inputs: &Inputs<'_>, machine: &str) -> Option<String> {
    let os = inputs.os(machine);
    let said = (inputs.facts)(machine).slurm_version.as_deref();
    match inputs.cluster.installation.origin {
        SlurmOrigin::OpenHpc if !os.is_red_hat() => {
            Some(format!("OpenHPC has no packages for {}", os.name()))
        }
        // Debian's calls itself slurm-wlm.
        SlurmOrigin::Distribution if !os.is_red_hat() => {
            let version = said?.strip_prefix("slurm ")?;
            Some(format!(
                "the machine's Slurm {version} is not the distribution's; give its origin with `from` in `[install]`"
            ))
        }
        _ => None,
    }
}

fn change_of_release(inputs: &Inputs<'_>, machine: &str) -> Option<String> {
    let (installation, found) = (&inputs.cluster.installation, of(inputs, machine));
    let wanted: Version = installation.version.as_ref()?.parse().ok()?;
    (found != wanted).then(|| {
        format!(
            "the machine has Slurm {found}, and `[install]` asks for {wanted}; with `from = \"existing\"`, \
             the site upgrades Slurm itself"
        )
    })
}

fn mix(inputs: &Inputs<'_>, machine: &Machine<'_>) -> Option<String> {
    let (own, control) = (of(inputs, machine.name), inputs.slurm);
    let has_clients = machine.has(Role::Compute) || machine.has(Role::Login);
    let rule = if machine.has(Role::Control) && own != control {
        "both controllers must run one release".into()
    } else if machine.has(Role::Accounting) && own < control {
        "slurmdbd may not be older than the controller".into()
    } else if own > control && (has_clients || !machine.has(Role::Accounting)) {
        "only slurmdbd may be newer than the controller".into()
    } else {
        let (older, newer) = (own.min(control), own.max(control));
        let oldest = Some(newer.oldest_peer()).filter(|oldest| older < *oldest)?;
        format!("{newer} works with nothing before {oldest}")
    };
    let name = inputs.cluster.control_host();
    Some(format!(
        "Slurm {own} here is incompatible with {control} on {name}: {rule}"
    ))
}

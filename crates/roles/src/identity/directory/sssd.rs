//! sssd, through which every machine knows the directory's users.

use std::collections::BTreeMap;

use host::{Content, Desired, File, Secrecy, Service, Stage, Step};
use spec::features::directory::{Directory, Schema};
use spec::{Machine, Os};

use crate::resources::shell_step;
use crate::{HEADER, Inputs, script, shell};

const CONF: &str = "/etc/sssd/sssd.conf";
const AUTHORITY: &str = "/etc/slurmyard/directory-ca.pem";
const PASSWORD: &str = "directory.password";

pub fn add(inputs: &Inputs<'_>, directory: &Directory, machine: &Machine<'_>, out: &mut Desired) {
    let os = inputs.os(machine.name);
    let packages: &[&str] = os.pick(
        &["sssd-ldap", "sssd-tools", "libnss-sss", "libpam-sss"],
        &["sssd-ldap", "sssd-client", "authselect"],
    );
    out.add_packages(Stage::Base, packages);
    match &directory.ca {
        Some(ca) => out.add_file(Stage::Base, AUTHORITY, Content(ca.clone())),
        None => out.add_packages(Stage::Base, ["ca-certificates"]),
    }
    if machine.name == inputs.cluster.control_host() {
        out.add_packages(Stage::Base, [os.pick("ldap-utils", "openldap-clients")]);
    }
    // Earlier releases insist on 0600, and the unit of 2.10 adds the group's bit at every start.
    let mode = if os == Os::Debian13 { 0o640 } else { 0o600 };
    let conf = File::new(CONF, conf(inputs, directory, os)).mode(mode);
    out.add(
        Stage::Base,
        conf.secret(Secrecy::LinesWith("ldap_default_authtok".into())),
    );
    // On Debian, the packages put sssd into PAM and nsswitch.conf.
    if os.is_red_hat() {
        out.add(Stage::Base, select_profile());
    }
    let sssd = Service::new("sssd").restart_on([CONF, AUTHORITY]);
    out.add(Stage::Base, sssd);
    let Directory {
        uris,
        base,
        schema,
        homes,
        sssd,
        ..
    } = directory;
    let expiry = Step {
        inputs: format!("{uris:?} {base} {} {homes:?} {sssd:?}", schema.name()).into(),
        undo: shell(
            "rm -f /var/lib/sss/db/*_slurmyard.ldb /var/lib/sss/mc/*",
            &[],
        ),
        // It fails if nothing is cached yet.
        ..shell_step(
            "expiry of sssd's cache",
            "sss_cache --everything || true",
            &[],
        )
    };
    out.add(Stage::Base, expiry);
}

fn select_profile() -> Step {
    Step {
        unless: shell("authselect current --raw | grep -q '^sssd'", &[]),
        undo: shell(
            "authselect backup-restore slurmyard; authselect backup-remove slurmyard",
            &[],
        ),
        ..shell_step(
            "set-up of PAM for sssd",
            "authselect select sssd --force --backup=slurmyard",
            &[],
        )
    }
}

fn authority(directory: &Directory, os: Os) -> &'static str {
    match directory.ca {
        Some(_) => AUTHORITY,
        None => os.pick(
            "/etc/ssl/certs/ca-certificates.crt",
            "/etc/pki/tls/certs/ca-bundle.crt",
        ),
    }
}

fn conf(inputs: &Inputs<'_>, directory: &Directory, os: Os) -> String {
    let mut keys = BTreeMap::new();
    let mut set = |key, value: &str| drop(keys.insert(key, value.to_owned()));
    set("id_provider", "ldap");
    set("auth_provider", "ldap");
    set("sudo_provider", "none");
    set("autofs_provider", "none");
    set("ldap_uri", &directory.uris.join(", "));
    set("ldap_search_base", &directory.base);
    set("ldap_schema", directory.schema.name());
    set("ldap_id_use_start_tls", &directory.tls.to_string());
    set("ldap_tls_reqcert", "demand");
    set("ldap_tls_cacert", authority(directory, os));
    set("ldap_referrals", "false");
    // No entry can pass for one of the system's users or groups by its number.
    set("min_id", "1000");
    // A key that is withdrawn works for this long, where sssd would give it an hour and a half.
    set("entry_cache_timeout", "300");
    set("fallback_homedir", "/home/%u");
    if let Some(homes) = &directory.homes {
        set("override_homedir", &format!("{homes}/%u"));
    }
    if let Some(name) = &directory.bind_dn {
        set("ldap_default_bind_dn", name);
        set("ldap_default_authtok", &inputs.secrets.get(PASSWORD).text());
    }
    if !directory.login_groups.is_empty() {
        set("access_provider", "simple");
        set("simple_allow_groups", &directory.login_groups.join(", "));
    }
    if directory.schema == Schema::Ad {
        set("ldap_id_mapping", "true");
        set("case_sensitive", "false");
        set("ldap_user_ssh_public_key", "sshPublicKey");
        // Nothing else would keep a disabled user from logging in with a key.
        let enabled = "(!(userAccountControl:1.2.840.113556.1.4.803:=2))";
        set(
            "ldap_user_search_base",
            &format!("{}?subtree?{enabled}", directory.base),
        );
    }
    for (key, value) in &directory.sssd {
        set(key.as_str(), value);
    }
    let domain: String = keys
        .iter()
        .map(|(key, value)| format!("{key} = {value}\n"))
        .collect();
    // Debian starts the responders by their sockets, which fail if they are named here too.
    let services = os.pick("", "services = nss, pam, ssh\n");
    format!(
        "{HEADER}[sssd]\ndomains = slurmyard\n{services}\n\
         [nss]\nfilter_users = root, slurm, munge\nfilter_groups = root, slurm, munge, sudo, wheel, google-sudoers\n\
         default_shell = /bin/bash\nentry_negative_timeout = 1\nmemcache_timeout = 60\n\n\
         [domain/slurmyard]\n{domain}"
    )
}

/// Reads the base as sssd will. sssd itself only goes offline, and says nothing of a wrong password.
pub fn check(inputs: &Inputs<'_>, directory: &Directory, machine: &Machine<'_>) -> Step {
    let script = script::body(include_str!("check.sh"));
    let tls = directory.tls.to_string();
    let name = directory.bind_dn.as_deref();
    let ca = authority(directory, inputs.os(machine.name));
    let mut args = vec![ca, &tls, &directory.base, name.unwrap_or_default()];
    args.extend(directory.uris.iter().map(String::as_str));
    Step {
        stdin: name
            .map(|_| inputs.secrets.get(PASSWORD))
            .unwrap_or_default(),
        inputs: directory.ca.clone().map(Content).unwrap_or_default(),
        ..shell_step("check of the directory", script, &args)
    }
}

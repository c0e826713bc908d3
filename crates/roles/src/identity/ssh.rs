//! sshd: users' keys, host-based trust among the machines, and pam_slurm_adopt on the nodes.

use std::collections::BTreeMap;

use host::{Content, Desired, File, Placement, Service, Stage, Step};
use spec::{Machine, Provider, Role};

use crate::identity::{login, users};
use crate::part::Part;
use crate::resources::shell_step;
use crate::{DesiredCluster, HEADER, Inputs, Secrets, shell};

const SERVER: &str = "/etc/ssh/sshd_config.d/50-slurmyard.conf";
const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key";
const KEYS: &str = "/etc/slurmyard/ssh-keys";
pub const IS_ADMINISTRATOR: &str = "/etc/slurmyard/is-administrator";
const OPERATORS: &str = "/etc/slurmyard/operators";
const OPERATOR_KEY: &str = "/etc/slurmyard/operator-key";

pub(crate) const PART: Part = Part {
    add_with_shared: add,
    ..Part::EMPTY
};

/// The machines vouch for their users to each other, so users need no keys inside the cluster.
pub struct Trust {
    names: Content,
    known_hosts: Content,
}

impl Trust {
    pub fn new(inputs: &Inputs<'_>) -> Self {
        let mut by_key: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        let mut names = String::new();
        for machine in inputs.cluster.machines() {
            if !machine.is_standalone() {
                names.extend([machine.name, "\n"]);
            }
            if let Some(key) = &(inputs.facts)(machine.name).ssh_host_key {
                by_key.entry(key).or_default().push(machine.name);
            }
        }
        let lines = by_key
            .iter()
            .map(|(key, names)| format!("{} {key}\n", names.join(",")));
        Self {
            names: names.into(),
            known_hosts: lines.collect::<String>().into(),
        }
    }
}

fn add(desired_cluster: &DesiredCluster<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let Inputs {
        cluster, platform, ..
    } = desired_cluster.inputs;
    let mut add = |file: File| out.add(Stage::Base, file);

    // Outside the homes, so that root never writes where a user could have put a link.
    let mut with_keys = Vec::new();
    for user in cluster
        .users
        .iter()
        .filter(|user| !user.ssh_keys.is_empty())
    {
        with_keys.push(user.name.as_str());
        add(File::new(
            format!("{KEYS}/{}", user.name),
            format!("{HEADER}{}\n", user.ssh_keys.join("\n")),
        ));
    }
    let key_files = format!("AuthorizedKeysFile .ssh/authorized_keys {KEYS}/%u");
    let key_files = match &platform.sandbox {
        Some(sandbox) => {
            let key = sandbox
                .operator_key
                .as_deref()
                .unwrap_or("# made by the first `up`");
            add(File::new(OPERATOR_KEY, format!("{HEADER}{key}\n")));
            format!("{key_files} {OPERATOR_KEY}\n")
        }
        None if with_keys.is_empty() => String::new(),
        // Everybody else, the operator too, keeps the site's own way in.
        None => format!("Match User {}\n    {key_files}\n", with_keys.join(",")),
    };

    add(File::block(
        "/etc/ssh/shosts.equiv",
        desired_cluster.trust.names.clone(),
    ));
    add(File::block(
        "/etc/ssh/ssh_known_hosts",
        desired_cluster.trust.known_hosts.clone(),
    ));
    add(File::new(
        "/etc/ssh/ssh_config.d/50-slurmyard.conf",
        format!("{HEADER}EnableSSHKeysign yes\nHostbasedAuthentication yes\n"),
    ));
    let mut node_keys = String::new();
    if machine.nodeset.is_some_and(|set| set.is_on_cloud) {
        let (secrets, facts) = (desired_cluster.inputs.secrets, desired_cluster.inputs.facts);
        let key = File::private(HOST_KEY, secrets.get(Secrets::NODE_KEY));
        // Red Hat's ssh-keysign is setgid, not setuid, and must read the key for users to go from node to node.
        add(match desired_cluster.inputs.os(machine.name).is_red_hat() {
            true => key.mode(0o640).owned_by("root", "ssh_keys"),
            false => key,
        });
        add(File::new(
            format!("{HOST_KEY}.pub"),
            secrets.get(Secrets::NODE_PUBLIC_KEY),
        ));
        // The operator's commands reach it through a controller.
        let controllers = cluster
            .hosts_with(Role::Control)
            .filter_map(|name| facts(name).ssh_host_key.clone());
        add(File::new(
            format!("{KEYS}/root"),
            controllers.map(|key| key + "\n").collect::<String>(),
        ));
        node_keys = format!(
            "Match User root\n    PermitRootLogin prohibit-password\n    AuthorizedKeysFile {KEYS}/root\n"
        );
    }
    let key_command = crate::identity::directory::sshd_conf(&desired_cluster.inputs);
    add(File::new(
        SERVER,
        format!(
            "{HEADER}HostbasedAuthentication yes\nHostbasedUsesNameFromPacketOnly yes\n{key_command}{key_files}{node_keys}"
        ),
    ));
    if machine.has(Role::Compute) && cluster.has_slurm() && !login::takes_logins(cluster, machine) {
        add_job_gate(desired_cluster, machine, out);
    }

    let name = desired_cluster.inputs.os(machine.name).pick("ssh", "sshd");
    out.add(
        Stage::Base,
        Service {
            reload_on: vec![SERVER.into(), HOST_KEY.into()],
            ..Service::new(name)
        },
    );
}

/// A login may come from the operator's SSH configuration, so the cluster file need not name it.
fn list_operators() -> Step {
    let script = crate::script::body(include_str!("operators.sh"));
    let run = |verb| shell(script, &[verb, OPERATORS, IS_ADMINISTRATOR]);
    Step {
        unless: run("check"),
        undo: crate::words(["rm", "-f", OPERATORS]),
        ..Step::new("update of the operators who may log in", run("write"))
    }
}

/// Admits those with a job here, and those who could become root anyway, as every operator can.
fn add_job_gate(desired_cluster: &DesiredCluster<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let script = crate::script::program(
        "exec /usr/bin/sudo -n -l -U \"$PAM_USER\" /bin/sh >/dev/null 2>&1\n",
    );
    out.add(Stage::Base, File::executable(IS_ADMINISTRATOR, script));
    // SELinux does not let sshd run sudo, so operators also pass by name.
    if desired_cluster.inputs.platform.sandbox.is_none() {
        out.add(Stage::Base, list_operators());
    }
    let login = match &desired_cluster.inputs.cluster.provider {
        Provider::Ssh(access) => access.user.as_deref().filter(|user| *user != "root"),
        _ => None,
    };
    let administrators: Vec<&str> = ["root"]
        .into_iter()
        .chain(login)
        .chain(users::administrators(desired_cluster.inputs.cluster))
        .collect();
    let unadopted = if desired_cluster.slurm_files.tracks_by_cgroup {
        "deny"
    } else {
        "allow"
    };
    let gate = format!(
        "account [success=3 default=ignore] pam_succeed_if.so quiet user in {}\n\
         account [success=2 default=ignore] pam_listfile.so quiet item=user sense=allow onerr=fail file={OPERATORS}\n\
         account [success=1 default=ignore] pam_exec.so quiet {IS_ADMINISTRATOR}\n\
         account required {} nodename={} action_adopt_failure={unadopted} action_generic_failure=deny\n",
        administrators.join(":"),
        crate::system::packages::source::pam_module(&desired_cluster.inputs),
        machine.name
    );
    // First, since the host's own lines may end the stack early, as they do with sssd.
    let gate = File {
        placement: Placement::FirstBlock,
        ..File::new("/etc/pam.d/sshd", gate)
    };
    out.add(Stage::Base, gate);

    // pam_systemd would move an adopted session out of its job's cgroup again.
    let file = desired_cluster
        .inputs
        .os(machine.name)
        .pick("/etc/pam.d/common-session", "/etc/pam.d/password-auth");
    let active = r"^[^#]*pam_systemd\.so";
    let step = Step {
        unless: shell(r#"! grep -qs "$2" "$1""#, &[file, active]),
        undo: shell(
            r#"sed -i --follow-symlinks 's/^# slurmyard: //' "$1""#,
            &[file],
        ),
        ..shell_step(
            "removal of pam_systemd from logins",
            r#"sed -i --follow-symlinks "/$2/s/^/# slurmyard: /" "$1""#,
            &[file, active],
        )
    };
    out.add(Stage::Base, step);
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::tests::{on_site, server, site, text_of};

    #[test]
    fn the_login_in_the_cluster_file_passes_by_name() {
        let mut cluster = site("");
        if let Provider::Ssh(access) = &mut cluster.provider {
            access.user = Some("admin".into());
        }
        let gate = text_of(&on_site(&cluster, &server(), "n1"), "/etc/pam.d/sshd");
        assert!(gate.contains(" user in root:admin\n"), "{gate}");
    }

    #[test]
    fn operators_stay_listed_while_they_have_sudo() {
        let folder = tempfile::tempdir().unwrap();
        let list = folder.path().join("operators");
        let run = |verb, operator, has_sudo| {
            let mut script = Command::new("sh");
            script.args(["-c", include_str!("operators.sh"), "sh", verb]);
            script
                .arg(&list)
                .arg(has_sudo)
                .env("SLURMYARD_OPERATOR", operator);
            script.status().unwrap().success()
        };
        assert!(run("check", "", "true") && !run("check", "bo", "true"));
        assert!(run("write", "bo", "true") && run("write", "al", "true"));
        assert_eq!(std::fs::read_to_string(&list).unwrap(), "al\nbo\n");
        assert!(run("check", "bo", "true") && run("check", "", "true"));
        assert!(!run("check", "bo", "false") && run("write", "bo", "false"));
        assert_eq!(std::fs::read_to_string(&list).unwrap(), "bo\n");
    }
}

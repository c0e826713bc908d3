//! Login hosts: what each user may take of one, and what is done for a user who logs in.

use host::{Cgroups, Desired, File, Stage};
use spec::features::login::LoginLimits;
use spec::{Cluster, Machine, Role};

use crate::identity::directory;
use crate::part::Part;
use crate::resources::unit_file;
use crate::site::software;
use crate::slurm::maintenance;
use crate::{Inputs, Limitation, script};

const AT_LOGIN: &str = "/etc/slurmyard/at-login";

pub(crate) const PART: Part = Part {
    add,
    limitations,
    ..Part::EMPTY
};

pub(crate) fn takes_logins(cluster: &Cluster, machine: &Machine<'_>) -> bool {
    machine.has(Role::Login) || machine.name == cluster.login_host()
}

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    maintenance::add(inputs, machine, out);
    if !takes_logins(inputs.cluster, machine) {
        return;
    }
    let lines = [directory::at_login(inputs), software::at_login(inputs)];
    let lines: String = lines.into_iter().flatten().collect();
    if !lines.is_empty() {
        let values = [("@PATH@", host::command::PATH), ("@LINES@\n", &lines)];
        let script = script::program(&script::fill(include_str!("at-login.sh"), &values));
        out.add(Stage::Base, File::executable(AT_LOGIN, script));
        // Optional, and each line has a deadline: whatever goes wrong, the user gets in.
        let hook = format!("session optional pam_exec.so quiet type=open_session {AT_LOGIN}\n");
        out.add(Stage::Base, File::block("/etc/pam.d/sshd", hook));
    }
    if let Some(limits) = &inputs.cluster.login_limits {
        add_limits(inputs, machine, limits, out);
    }
}

fn add_limits(inputs: &Inputs<'_>, machine: &Machine<'_>, limits: &LoginLimits, out: &mut Desired) {
    // pam_systemd puts a session into its user's slice.
    if inputs.platform.sandbox.is_none() {
        let pam = inputs
            .os(machine.name)
            .pick("libpam-systemd", "systemd-pam");
        out.add_packages(Stage::Base, [pam]);
    }
    let lines = [
        limits
            .cpus
            .map(|cpus| format!("CPUQuota={}%\n", cpus * 100)),
        limits
            .memory_mib
            .map(|mib| format!("MemoryMax={mib}M\nMemorySwapMax=0\n")),
        limits.tasks.map(|tasks| format!("TasksMax={tasks}\n")),
    ];
    let lines: String = lines.into_iter().flatten().collect();
    // For root, a file of the same name in the more specific folder takes the place of the other.
    for (slice, lines) in [("user-0", ""), ("user-", &*lines)] {
        let name = format!("{slice}.slice.d/50-slurmyard.conf");
        out.add(Stage::Base, unit_file(&name, &format!("[Slice]\n{lines}")));
    }
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let cluster = inputs.cluster;
    if cluster.login_limits.is_none() {
        return Vec::new();
    }
    let limitation = |machine: Machine<'_>| {
        let why = match &(inputs.facts)(machine.name).cgroups {
            _ if inputs.platform.sandbox.is_some() => "a sandbox's machines run no systemd-logind",
            Cgroups::V2 => return None,
            Cgroups::V1 { mountpoint } if mountpoint == "/sys/fs/cgroup" => return None,
            _ => "the host's systemd has no cgroup controllers",
        };
        Some(Limitation::new(
            format!("login limits are not enforced on {}", machine.name),
            why,
        ))
    };
    let hosts = cluster
        .machines()
        .filter(|machine| takes_logins(cluster, machine));
    hosts.filter_map(limitation).collect()
}

#[cfg(test)]
mod tests {
    use crate::tests::{on_site, server, site};

    #[test]
    fn limits_are_on_login_hosts_only_and_spare_root() {
        let cluster =
            site("[hosts.door]\nroles = ['login']\n[login_limits]\ncpus = 2\nmemory = '1G'");
        let slices = |machine| -> Vec<String> {
            let desired = on_site(&cluster, &server(), machine);
            let files = desired
                .files()
                .filter(|file| file.path.contains(".slice.d/"));
            files
                .map(|file| file.content.text().replace(crate::HEADER, ""))
                .collect()
        };
        let users = "[Slice]\nCPUQuota=200%\nMemoryMax=1024M\nMemorySwapMax=0\n";
        assert_eq!(slices("door"), ["[Slice]\n", users]);
        assert!(slices("head").is_empty() && slices("n1").is_empty());
    }
}

//! Slurm built from source: its prefix, its units, and the commands that make it.

use std::time::Duration;

use host::command::Run;
use host::{Cost, Desired, Resource, Stage, Step};
use spec::features::packages::{Build, Installation, Tarball};
use spec::{Machine, Os};

use super::DAEMONS;
use crate::{HEADER, Inputs, shell};

const ROOT: &str = "/opt/slurm";
const BUILD_TIMEOUT: Duration = Duration::from_secs(4 * 60 * 60);
const PREFIX_SCRIPT: &str = include_str!("prefix.sh");

/// One build, for the machines of one system.
pub struct Recipe<'a> {
    pub build: &'a Build,
    /// Where each of those machines keeps the result.
    pub archive: String,
    prefix: String,
    /// Changes with any input that affects the build.
    id: String,
}

impl<'a> Recipe<'a> {
    pub fn new(build: &'a Build, os: Os) -> Self {
        let inputs = format!(
            "{}\n{}\n{}",
            os.name(),
            build.sha256,
            build.configure.join("\n")
        );
        let id = format!(
            "{}-{:.12}",
            build.version,
            host::disk::digest(inputs.as_bytes())
        );
        Self {
            build,
            archive: format!("{ROOT}/.builds/{id}.tar.gz"),
            prefix: format!("{ROOT}/{}", build.version),
            id,
        }
    }

    /// Where the builder must be given a tarball that has no URL.
    pub fn tarball(&self) -> String {
        format!("{}.source", self.archive)
    }

    /// Makes the archive. It goes on if the operator goes away, and the next run finds the result.
    pub fn command(&self, installation: &Installation) -> Run {
        let Build {
            version, sha256, ..
        } = self.build;
        let url = match &self.build.tarball {
            Tarball::Url(url) => url.as_str(),
            Tarball::File(_) => "",
        };
        let mut run = Run::new([
            "sh",
            "-s",
            "--",
            &self.archive,
            &self.prefix,
            version,
            sha256,
            url,
        ]);
        if let Some(proxy) = &installation.proxy {
            run = run.env("http_proxy", proxy).env("https_proxy", proxy);
        }
        // In braces, so that it is all read before any of it can read the input.
        let script = format!("{{\n{}}} </dev/null\n", include_str!("build.sh"));
        run.args(&self.build.configure)
            .stdin(script.as_bytes())
            .timeout(BUILD_TIMEOUT)
            .uninterrupted()
    }
}

/// How PAM finds pam_slurm_adopt.
pub(crate) fn pam_module(inputs: &Inputs<'_>) -> String {
    match inputs.cluster.installation.build {
        Some(_) => format!("{ROOT}/current/lib/security/pam_slurm_adopt.so"),
        None => "pam_slurm_adopt.so".into(),
    }
}

pub(super) fn add(
    inputs: &Inputs<'_>,
    machine: &Machine<'_>,
    build: &Build,
    later: &mut Desired,
    out: &mut Desired,
) {
    let recipe = Recipe::new(build, inputs.os(machine.name));
    let script = |verb| shell(PREFIX_SCRIPT, &[verb, ROOT, &build.version, &recipe.id]);
    // A job's slurmstepd loads plugins for as long as it runs.
    let cost = match (inputs.facts)(machine.name).slurm_version {
        Some(_) => Cost::Drain,
        None => Cost::Live,
    };
    let switch = Step {
        unless: script("check"),
        undo: script("unlink"),
        purge: script("purge"),
        cost,
        timeout: Duration::from_secs(600),
        // The same for every version, or the last one's would be undone.
        ..Step::new(
            format!("switch of {ROOT}/current to a new build"),
            script("switch"),
        )
    };
    out.add(Stage::Base, switch);

    let has_own: Vec<String> = later.files().map(|file| file.path.clone()).collect();
    for (_, resource) in &mut later.resources {
        if let Resource::Service(service) = resource
            && DAEMONS.contains(&service.name.as_str())
        {
            service.restart_key += &recipe.id;
            let path = format!("/etc/systemd/system/{}.service", service.name);
            if !has_own.contains(&path) {
                out.add_file(Stage::Base, path, unit(inputs, &recipe, &service.name));
            }
        }
    }
}

fn unit(inputs: &Inputs<'_>, recipe: &Recipe<'_>, daemon: &str) -> String {
    let as_slurm = "User=slurm\nGroup=slurm\nLimitNOFILE=65536\n";
    // Where a reconfigure starts a new process, systemd has to be told of it.
    let foreground = match inputs.slurm.reconfigure_restarts_daemons() {
        true => ("notify", " --systemd"),
        false => ("simple", " -D -s"),
    };
    let (after, (kind, options), more) = match daemon {
        "slurmctld" => ("", foreground, as_slurm),
        "slurmdbd" => (" mariadb.service", ("simple", " -D -s"), as_slurm),
        "slurmrestd" => (
            " slurmctld.service",
            ("simple", ""),
            "Environment=SLURM_JWT=daemon\n",
        ),
        // Jobs outlive slurmd, and have cgroups below its own.
        _ => (
            "",
            foreground,
            "KillMode=process\nDelegate=yes\nRuntimeDirectory=slurm\nLimitNOFILE=131072\n\
             LimitMEMLOCK=infinity\nLimitSTACK=infinity\n",
        ),
    };
    let (prefix, variable) = (&recipe.prefix, daemon.to_uppercase());
    format!(
        "{HEADER}[Unit]\nDescription={daemon} of Slurm {}\nWants=network-online.target\n\
         After=network-online.target sssd.service{after}\n\n\
         [Service]\nType={kind}\nEnvironmentFile=-/etc/default/{daemon}\nEnvironmentFile=-/etc/sysconfig/{daemon}\n\
         ExecStart={prefix}/sbin/{daemon}{options} ${variable}_OPTIONS\n\
         ExecReload=/bin/kill -HUP $MAINPID\nTasksMax=infinity\n{more}\n\
         [Install]\nWantedBy=multi-user.target\n",
        recipe.build.version
    )
}

//! Real systemd, Slurm, MariaDB, MPI and sshd, in sandboxes. `scripts/test` runs these as root.

mod changing;
mod defaults;
mod demo;
mod drift;
pub mod elastic;
mod interruptions;
mod lifecycle;
mod scratch;
mod waits;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Child;

use crate::support::{Project, Ran, eventually};

/// Two one-core nodes, n1 and n2, and a user. The controller is the login host too.
const BASE: &str = "
[cluster]
name = 'test'

[users.u1]
uid = 2001
accounts = ['lab']

[nodesets.cpu]
names = 'n[1-2]'
cpus = 1
memory = '1G'
";

fn cluster(more: &str) -> Project {
    let project = Project::with(&format!("{BASE}{more}"));
    project.ok("up --yes");
    project
}

impl Project {
    /// Submits a job that runs until it is released, and gives its id.
    pub fn submit(&self, options: &str) -> String {
        let wait = "until [ -e release-$SLURM_JOB_ID ]; do sleep 0.2; done";
        self.user(&format!("sbatch --parsable {options} --wrap '{wait}'"))
    }

    #[track_caller]
    pub fn start_job(&self, options: &str) -> String {
        let job = self.submit(options);
        eventually("RUNNING", || {
            self.user(&format!("squeue -h -j {job} -o %T"))
        });
        job
    }

    /// Lets the job end, and checks that it ran once and to its end.
    #[track_caller]
    pub fn finish_job(&self, job: &str) {
        self.user(&format!("touch release-{job}"));
        eventually("COMPLETED", || {
            self.user(&format!("sacct -nXPD -j {job} -o state"))
        });
    }

    pub fn node(&self, name: &str, field: &str) -> String {
        let status = self.json("status");
        let node = status["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|node| node["name"] == name);
        node.map_or("absent".into(), |node| {
            node[field].as_str().unwrap_or_default().into()
        })
    }

    pub fn spawn(&self, args: &str) -> Child {
        self.command(args).spawn().unwrap()
    }

    /// The name of its cgroups, as its supervisor has it.
    pub fn mark(&self) -> String {
        let dir = fs::read_dir(self.path("state/sandbox"))
            .unwrap()
            .flatten()
            .find(|entry| entry.path().is_dir());
        providers::sandbox::mark(&dir.unwrap().path())
    }

    /// Its cgroup in version 2.
    pub fn cgroup(&self) -> PathBuf {
        cgroups(&self.mark())
            .into_iter()
            .find(|dir| dir.join("cgroup.events").exists())
            .unwrap()
    }
}

pub fn wait(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

/// The host's cgroups whose names start with this.
fn cgroups(mark: &str) -> Vec<PathBuf> {
    let find = [
        "/sys/fs/cgroup",
        "-type",
        "d",
        "-name",
        &format!("{mark}*"),
        "-prune",
    ];
    let found = std::process::Command::new("find")
        .args(find)
        .output()
        .unwrap();
    Ran::from(found).stdout.lines().map(PathBuf::from).collect()
}

/// Whatever on the host still belongs to the project's sandbox.
fn leftovers(project: &Project, mark: &str) -> Vec<String> {
    let state = project.path("state").display().to_string();
    let mut left: Vec<String> = cgroups(mark)
        .iter()
        .map(|dir| dir.display().to_string())
        .collect();
    for process in fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
    {
        let has = |file: &str, part: &str| {
            fs::read(process.join(file))
                .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(part))
        };
        if has("cgroup", mark) || has("mountinfo", &state) || has("cmdline", &state) {
            let is_dead = has("stat", ") Z ");
            left.extend((!is_dead).then(|| process.display().to_string()));
        }
    }
    left
}

/// Kills all that is in a cgroup at once, as a power cut would.
pub fn cut_power(cgroup: &Path) {
    fs::write(cgroup.join("cgroup.kill"), "1").unwrap();
    let events = || fs::read_to_string(cgroup.join("cgroup.events")).unwrap_or_default();
    eventually("false", || events().contains("populated 1").to_string());
}

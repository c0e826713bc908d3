//! The files of /etc/slurm that the controller reads, and sends to the nodes.

mod general;
mod nodes;
mod settings;

use host::disk::digest;
use host::{Content, File};
use slurm::keys::{self, ConfFile};

pub use nodes::gpu_device;
pub use settings::Settings;

use crate::slurm::containment::Containment;
use crate::{HEADER, Inputs};

/// Holds each job's private /tmp.
pub const JOB_TMP: &str = "/var/spool/slurm-job-tmp";
/// PMIx's server and its clients must see the same directory, which a private /tmp is not.
pub const PMIX_TMP: &str = "/var/spool/slurm-pmix";

/// Unlike the other files, this one exists only if the site has keys for it. Slurm rejects an empty one.
pub const OCI_CONF: &str = "/etc/slurm/oci.conf";

/// Plugins that hold a running job's state, which their successors can't take over.
const UNDER_RUNNING_JOBS: [&str; 5] = [
    "JobAcctGatherType",
    "JobContainerType",
    "ProctrackType",
    "SelectType",
    "SwitchType",
];

pub struct SlurmFiles {
    /// Each with its name and digest. All but [`OCI_CONF`] are written even when empty.
    all: Vec<(&'static str, Content, String)>,
    /// Changes when slurmctld has to restart.
    pub restart_key: String,
    /// Changes when slurmd has to restart.
    pub node_restart_key: String,
    pub drain_key: String,
    pub tracks_by_cgroup: bool,
    /// The first topology.conf, if the daemon keeps it from then on.
    pub topology_seed: Option<Content>,
}

/// What a slurm.conf has that can't change while any job runs.
pub fn drain_key(conf: &str) -> String {
    let plugin = |key| slurm::conf::value(conf, key).filter(|plugin| !plugin.ends_with("/none"));
    UNDER_RUNNING_JOBS
        .map(|key| plugin(key).unwrap_or_default())
        .join(" ")
}

impl SlurmFiles {
    pub fn new(inputs: &Inputs<'_>, containment: &Containment) -> Self {
        let general = general::slurm_conf(inputs, containment);
        let ranges = nodes::ranges(inputs);
        let node_lines = nodes::node_lines(inputs, &ranges);
        let partition_lines = nodes::partition_lines(inputs, &general, &ranges);
        let cgroup = general::cgroup_conf(inputs, containment).file();
        let gather = Settings::new(ConfFile::AcctGather, inputs.slurm);
        let gather = gather
            .with_overrides(&inputs.cluster.slurm.acct_gather)
            .file();

        let settings = general.words().chain([("NodeName", node_lines.clone())]);
        let read_once = settings.filter(|(key, _)| keys::needs_restart(key, inputs.slurm));
        let restart_key = digest(
            read_once
                .map(|(_, word)| word + "\n")
                .collect::<String>()
                .as_bytes(),
        );
        let container = crate::slurm::job_environment::job_container_conf(inputs);
        let theirs = &inputs.cluster.slurm;
        let mut mpi = Settings::new(ConfFile::Mpi, inputs.slurm);
        mpi.set("PMIxCliTmpDirBase", PMIX_TMP);
        let mpi = mpi.with_overrides(&theirs.mpi).file();
        let oci = Settings::new(ConfFile::Oci, inputs.slurm).with_overrides(&theirs.oci);
        let oci = (!theirs.oci.is_empty()).then(|| ("oci.conf", oci.file()));
        // A slurmd that is only reconfigured would hide a mistake in these until its next start.
        let mut node_restart_key = format!("{restart_key}{cgroup}{gather}");
        if !inputs.slurm.reconfigure_restarts_daemons() {
            node_restart_key += &container;
            node_restart_key.extend((!theirs.mpi.is_empty()).then_some(mpi.as_str()));
        }
        let node_restart_key = digest(node_restart_key.as_bytes());

        let topology = match theirs.topology.as_str() {
            "" => nodes::topology_conf(inputs),
            lines => format!("{HEADER}{lines}"),
        };
        let topology_seed =
            crate::fleet::daemon_keeps_topology(inputs).then(|| topology.as_str().into());
        let all = [
            ("cgroup.conf", cgroup),
            ("acct_gather.conf", gather),
            ("gres.conf", nodes::gres_conf(inputs, &ranges)),
            ("topology.conf", topology),
            ("job_container.conf", container),
            ("mpi.conf", mpi),
            (
                "slurm.conf",
                format!("{}\n{node_lines}\n{partition_lines}", general.file()),
            ),
        ];
        Self {
            all: all
                .into_iter()
                .chain(oci)
                .filter(|(name, _)| topology_seed.is_none() || *name != "topology.conf")
                .map(|(name, text)| (name, text.as_str().into(), digest(text.as_bytes())))
                .collect(),
            topology_seed,
            restart_key,
            node_restart_key,
            drain_key: drain_key(&general.file()),
            tracks_by_cgroup: general.get("ProctrackType") == Some("proctrack/cgroup"),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = File> {
        self.all
            .iter()
            .map(|(name, content, _)| File::new(format!("/etc/slurm/{name}"), content.clone()))
    }

    pub fn digests(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.all
            .iter()
            .map(|(name, _, digest)| (*name, digest.clone()))
    }
}

#[cfg(test)]
mod tests {
    use crate::HEADER;
    use crate::tests::{on_site, server, site};

    #[test]
    fn each_file_takes_the_sites_keys_or_lines() {
        let file = |more: &str, name: &str| {
            let desired = on_site(&site(more), &server(), "head");
            let file = desired
                .files()
                .find(|file| file.path == format!("/etc/slurm/{name}"));
            file.map(|file| file.content.text().replace(HEADER, ""))
        };
        let base =
            "AutoBasePath=true\nBasePath=/var/spool/slurm-job-tmp Dirs=/tmp,/var/tmp,/dev/shm";
        for (more, name, text) in [
            (
                "scratch = '/local'",
                "job_container.conf",
                &*format!("{base} Shared=true\n"),
            ),
            (
                "[slurm.job_container]\ninitscript = '/a b'\nShared = false",
                "job_container.conf",
                &format!("{base} Shared=NO InitScript=\"/a b\"\n"),
            ),
            (
                "[slurm.mpi]\nPMIxCliTmpDirBase = '/p'",
                "mpi.conf",
                "PMIxCliTmpDirBase=/p\n",
            ),
            (
                "[slurm.oci]\nSrunArgs = ['-a', '-b']",
                "oci.conf",
                "SrunArgs=-a\nSrunArgs=-b\n",
            ),
            (
                "[slurm.plugstack]\nlines = ['b', 'a', 'b']",
                "plugstack.conf.d/00-slurmyard.conf",
                "b\na\nb\n",
            ),
            (
                "[slurm.topology]\nlines = ['BlockName=b Nodes=n1']",
                "topology.conf",
                "BlockName=b Nodes=n1\n",
            ),
        ] {
            assert_eq!(file(more, name).as_deref(), Some(text));
        }
        assert_eq!(file("", "oci.conf"), None);
    }
}

//! Checks a nodeset's `scratch`, and the settings of job_container.conf that bear on jobs' private folders.

use std::path::Path;

use super::Context;
use crate::report::quoted;
use crate::resolve::system;

pub(crate) fn check(context: &mut Context<'_, '_>) {
    let Context { file, cluster, .. } = *context;
    let of_hosts =
        (file.hosts.iter()).map(|(name, host)| (["hosts", name, "scratch"], &host.hardware));
    let of_nodesets =
        (file.nodesets.iter()).map(|(name, set)| (["nodesets", name, "scratch"], &set.hardware));
    for (path, hardware) in of_hosts.chain(of_nodesets) {
        let Some(scratch) = hardware.scratch.as_deref() else {
            continue;
        };
        // An isolated node deletes its tenant's files there.
        let homes = cluster.users.iter().map(|user| user.home.as_str());
        let mut homes = homes
            .chain(["/home"])
            .chain(file.directory.homes.as_deref());
        let cause = if system::is_system_folder(scratch) {
            "is a system folder"
        } else if homes.any(|home| Path::new(home).starts_with(scratch)) {
            "holds users' homes"
        } else {
            continue;
        };
        let help = "name a folder for temporary files alone, like \"/local\"";
        (context.report).value(&path, format!("{} {cause}", quoted(scratch)), help);
    }
    check_private_folders(context);
}

fn check_private_folders(context: &mut Context<'_, '_>) {
    let Context { file, cluster, .. } = *context;
    let mut keys = file.slurm.job_container.names();
    let written = keys.find(|key| key.eq_ignore_ascii_case("Dirs"));
    let dirs = (cluster.slurm.job_container.iter()).find(|setting| setting.key == "Dirs");
    let Some((written, dirs)) = written.zip(dirs) else {
        return;
    };
    let dirs = Vec::from_iter(dirs.value.split(','));
    let scratches = cluster
        .nodesets
        .iter()
        .filter_map(|set| set.scratch.as_deref());
    let mut stores = scratches.chain(["/var/spool/slurm-job-tmp"]);
    let is_hidden = |store: &&str| dirs.iter().any(|dir| Path::new(store).starts_with(dir));
    let is_isolated = cluster.isolated_partitions().next().is_some();
    let (message, help) = if let Some(dir) = dirs.iter().find(|dir| !dir.starts_with('/')) {
        (
            format!("{} is not an absolute path", quoted(dir)),
            "list the folders, like [\"/tmp\", \"/dev/shm\"]",
        )
    } else if let Some(store) = stores.find(is_hidden) {
        (
            format!(
                "`Dirs` would hide {}, where Slurm keeps these folders",
                quoted(store)
            ),
            "remove that folder from the list",
        )
    } else if is_isolated && !["/tmp", "/dev/shm"].iter().all(|dir| dirs.contains(dir)) {
        (
            "`Dirs` would defeat `isolate`: jobs would share /tmp or /dev/shm".into(),
            "add both to the list",
        )
    } else {
        return;
    };
    context
        .report
        .value(&["slurm", "job_container", written], message, help);
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    #[test]
    fn scratch_holds_nothing_that_must_be_kept() {
        assert_eq!(
            cluster("scratch = '/local/'").nodesets[0]
                .scratch
                .as_deref(),
            Some("/local")
        );
        refused("scratch = '/' #!!", "system folder");
        refused("scratch = '/var/tmp/jobs' #!!", "system folder");
        refused("scratch = '/home' #!!", "holds users' homes");
        refused(
            "scratch = '/data' #!!\n[users.u1]\nhome = '/data/u1'",
            "holds users' homes",
        );
    }

    #[test]
    fn private_folders_hide_no_store_and_keep_tenants_apart() {
        let isolated = "[partitions.p]\nnodesets = 'cpu'\nisolate = 'user'";
        for (more, key, words) in [
            (
                "scratch = '/local'",
                "dirs = ['/tmp', '/local']",
                "would hide `/local`",
            ),
            ("", "Dirs = '/var'", "would hide"),
            ("", "Dirs = 'tmp'", "not an absolute path"),
            (isolated, "Dirs = '/tmp'", "would defeat `isolate`"),
            ("", "BasePath = '/local'", "set `scratch`"),
        ] {
            refused(&format!("{more}\n[slurm.job_container]\n{key} #!!"), words);
        }
    }
}

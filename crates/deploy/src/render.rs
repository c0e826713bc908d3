//! `render`: writes the files that each machine would get, with no cluster and no secrets.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use host::{Facts, Secrecy, disk};
use roles::DesiredCluster;
use roles::Inputs;
use roles::Secrets;
use spec::Loaded;

use host::BadRequest;

/// Marks a folder as ours to replace.
const MARK: &str = ".rendered-by-slurmyard";
/// Every machine's files name every other, so all of a large cluster's would fill a disk.
const MOST_MACHINES: usize = 2000;

/// Writes `out/MACHINE/etc/...` for one machine or all, and returns the machines' folders.
pub fn render(loaded: &Loaded, out: &Path, only: Option<&str>) -> Result<Vec<PathBuf>> {
    let cluster = &loaded.cluster;
    let machines: Vec<_> = cluster
        .machines()
        .filter(|machine| only.is_none_or(|name| name == machine.name))
        .collect();
    if let Some(name) = only.filter(|_| machines.is_empty()) {
        return Err(crate::shell::no_such_machine(
            name,
            cluster.machines().map(|machine| machine.name),
        )
        .into());
    }
    if machines.len() > MOST_MACHINES {
        return Err(BadRequest(format!(
            "the cluster has over {MOST_MACHINES} machines; choose one with --host"
        ))
        .into());
    }
    for dir in machines.iter().map(|machine| out.join(machine.name)) {
        if dir.exists() && !dir.join(MARK).exists() && fs::remove_dir(&dir).is_err() {
            return Err(BadRequest(format!(
                "{} exists, and `render` did not write it",
                dir.display()
            ))
            .into());
        }
    }

    let preview = providers::preview(cluster)?;
    // Of a borrowed machine, only what the file declares is known.
    let guess = |machine: spec::Machine<'_>| {
        let os = machine.os().unwrap_or(preview.os).name().into();
        (
            machine.name.to_owned(),
            Facts {
                os,
                ..roles::guess(machine.nodeset, &preview.new_machine)
            },
        )
    };
    let mut guessed: HashMap<String, Facts> = cluster
        .machines()
        .filter(|_| preview.platform.sandbox.is_none())
        .map(guess)
        .collect();
    guessed.extend(crate::up::cloud_facts(cluster, &preview, None, None));
    let facts = |name: &str| guessed.get(name).unwrap_or(&preview.new_machine);
    let inputs = Inputs {
        cluster,
        id: "ID",
        platform: &preview.platform,
        facts: &facts,
        secrets: &Secrets::masked(),
        inherited: &Default::default(),
        slurm: roles::packages::slurm_version(cluster, facts(cluster.control_host()))
            .map_err(anyhow::Error::msg)?,
    };
    let blueprint = DesiredCluster::new(inputs);
    let write_machine = |machine: &spec::Machine<'_>| -> Result<PathBuf> {
        let dir = out.join(machine.name);
        disk::remove_tree(&dir)?;
        write(&dir.join(MARK), b"")?;
        for file in blueprint.desired(machine).files() {
            let content = match file.secrecy {
                Secrecy::Whole => b"<secret>\n".to_vec(),
                _ => file.standalone(),
            };
            write(&dir.join(file.path.trim_start_matches('/')), &content)?;
        }
        Ok(dir)
    };
    machines.iter().map(write_machine).collect()
}

fn write(path: &Path, content: &[u8]) -> Result<()> {
    disk::make_dir(path.parent().unwrap_or(path), 0o777)?;
    fs::write(path, content).with_context(|| format!("can't write {}", path.display()))
}

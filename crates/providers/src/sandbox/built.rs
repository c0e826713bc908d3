//! The sandbox's machines that boot from a root which `image build` made.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use host::{Action, Change, Cost, Subject};
use spec::features::image::os_of;
use spec::{Cluster, Os};

use super::image;
use super::layout::Layout;
use super::machine::Machine;
use super::nodes::Recipe;

/// The name of the built image at this path. Empty for the sandbox's own image.
pub fn shape(root: &Path) -> &str {
    let name = root.file_name().and_then(|name| name.to_str());
    name.filter(|name| os_of(name).is_some())
        .unwrap_or_default()
}

/// The machine on the root at this path.
pub(super) fn lay(machine: Machine, root: PathBuf) -> Result<Machine> {
    let image_build = image::build_id(&root).ok_or_else(|| missing(&root))?;
    Ok(Machine {
        image: root,
        image_build,
        ..machine
    })
}

/// What a new node of this shape is modelled on.
pub(super) fn like(controller: &Machine, wanted: &str, own_root: Option<&Path>) -> Result<Machine> {
    let root = match wanted {
        _ if shape(&controller.image) == wanted => return Ok(controller.clone()),
        "" => own_root
            .context("the sandbox's own image is unknown; run `slurmyard up`")?
            .into(),
        name => {
            ensure!(os_of(name).is_some(), "{name:.80?} is not a built image");
            controller.image.with_file_name(name)
        }
    };
    lay(controller.clone(), root)
}

fn missing(root: &Path) -> anyhow::Error {
    anyhow::anyhow!(
        "there is no image {} for a sandbox on this computer; `slurmyard image build --format sandbox` \
         makes one, and `slurmyard image list` shows those that are here",
        root.file_name().unwrap_or_default().display()
    )
}

/// Refuses images that the sandbox can't boot from.
pub(super) fn check(cluster: &Cluster, os: Os, cache: &Path) -> Result<()> {
    for name in cluster.image.named() {
        let (root, system) = (image::roots(cache).join(name), os.name());
        image::build_id(&root).ok_or_else(|| missing(&root))?;
        ensure!(
            os_of(name) == Some(os),
            "this cluster's data was made by {system}, which {name} is not"
        );
    }
    Ok(())
}

/// A host whose image has changed is replaced. Nodes are the daemon's to replace, as their jobs end.
pub(super) fn replace_hosts(
    cluster: &Cluster,
    existing: &[Machine],
    changes: &mut Vec<(String, Change)>,
) {
    let hosts = existing.iter();
    for old in hosts.filter(|old| cluster.hosts.iter().any(|host| host.name == old.name)) {
        let wanted = cluster.image.of_hosts.get(&old.name);
        if shape(&old.image) != wanted.map_or("", String::as_str) {
            let image = wanted.map_or("the sandbox's own", String::as_str);
            let change = Change::new(Action::Change, Subject::Machine)
                .cost(Cost::Replace)
                .detail(format!("its image becomes {image}, and its data stays"));
            changes.retain(|(name, _)| *name != old.name);
            changes.push((old.name.clone(), change));
        }
    }
}

/// A cluster that has a machine on this root, or makes its nodes from it.
pub fn cluster_on(state: &Path, root: &Path) -> Result<Option<String>> {
    for state in [state.to_owned(), state.join("rehearsal")] {
        let entries = host::disk::absent_is_fine(std::fs::read_dir(state.join("sandbox")))?;
        for entry in entries.into_iter().flatten() {
            let entry = entry?;
            if !entry.file_type()?.is_dir() {
                continue;
            }
            let layout = Layout::at(entry.path());
            if Machine::all(&layout)?
                .iter()
                .any(|machine| machine.image == root)
                || Recipe::of(&layout)?
                    .images
                    .values()
                    .any(|image| image == shape(root))
            {
                return Ok(Some(entry.file_name().to_string_lossy().into_owned()));
            }
        }
    }
    Ok(None)
}

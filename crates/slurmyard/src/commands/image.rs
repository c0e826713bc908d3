//! `image`: builds, lists, uploads and removes node images.

use std::path::Path;

use anyhow::{Result, bail};
use deploy::image::{self, Built, Format, Listed, Manifest, Recipe, Store};
use host::{BadRequest, Console};
use providers::Places;
use serde_json::json;
use spec::Cluster;

use crate::{
    Exit,
    args::Global,
    console::Terminal,
    places::places,
    privileges,
    show::{counted, table},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build the image that the file describes, unless it has been built already
    Build {
        /// The image's format [default: the format that the cluster's provider boots]
        #[arg(long)]
        format: Option<FormatName>,
    },
    /// Print the name of the image that the file describes; needs no root or network
    Name,
    /// Upload a built image to the cluster's cloud
    Push {
        /// The image's name [default: the image that the file describes]
        name: Option<String>,
    },
    /// Show the images on this computer, newest first
    List,
    /// Print an image's packages and their versions
    Show {
        /// The image's name [default: the image that the file describes]
        name: Option<String>,
        /// The image's format [default: the first format that it was built in]
        #[arg(long)]
        format: Option<FormatName>,
    },
    /// Remove images from this computer, in every format
    Remove {
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Remove old images that the file does not name and no sandbox uses, and their layers
    Prune {
        /// How many of the newest images to keep
        #[arg(long, default_value_t = 3, value_name = "COUNT")]
        keep: usize,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum FormatName {
    /// A root file system for a sandbox's machines
    Sandbox,
    /// A bootable disk with cloud-init, for OpenStack or any hypervisor
    Qcow2,
    /// A tarball of a bootable disk, with Google's guest agent
    Gce,
}

impl From<FormatName> for Format {
    fn from(name: FormatName) -> Self {
        match name {
            FormatName::Sandbox => Self::Sandbox,
            FormatName::Qcow2 => Self::Qcow2,
            FormatName::Gce => Self::Gce,
        }
    }
}

pub fn run(command: Command, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let places = places()?;
    let store = Store::new(&places);
    let load = || crate::cluster::load(global);
    let name_or_files = |given: Option<String>| match given {
        Some(name) => anyhow::Ok(name),
        None => Ok(Recipe::of(&load()?.cluster, &places.cache)?.name),
    };
    match command {
        Command::Build { format } => {
            let cluster = load()?.cluster;
            let recipe = Recipe::of(&cluster, &places.cache)?;
            let format = format.map_or(Format::of(&cluster), Format::from);
            privileges::become_root(&[])?;
            let built = image::build(&recipe, format, &places, terminal)?;
            terminal.result(&built, |built| show_built(built, terminal.seconds()))
        }
        Command::Name => {
            let name = name_or_files(None)?;
            terminal.result(&json!({ "name": name }), |_| name.clone())
        }
        Command::Push { name } => push(&name_or_files(name)?, &places, global, terminal),
        Command::List => {
            let images = store.list()?;
            terminal.result(&json!({ "images": images }), |_| show_list(&images))
        }
        Command::Show { name, format } => {
            let manifest = manifest(&store, &name_or_files(name)?, format.map(Format::from))?;
            let rows = manifest
                .packages
                .iter()
                .map(|(name, version)| [name.clone(), version.clone()]);
            terminal.result(&manifest, |_| table(["PACKAGE", "VERSION"], rows.collect()))
        }
        Command::Remove { names } => {
            privileges::become_root(&[])?;
            store.remove(&names, terminal)?;
            let said = format!("Removed {}.", counted(names.len(), "image"));
            terminal.result(&json!({ "removed": names }), |_| said)
        }
        Command::Prune { keep } => prune(&load()?.cluster, &global.file, keep, &places, terminal),
    }
    .map(|()| Exit::Done)
}

fn push(name: &str, places: &Places, global: &Global, terminal: &Terminal) -> Result<()> {
    let mut loaded = crate::cluster::load(global)?;
    let format = Format::of(&loaded.cluster);
    if !loaded.cluster.nodesets.iter().any(|set| set.is_on_cloud)
        && matches!(
            loaded.cluster.provider,
            spec::Provider::Sandbox { .. } | spec::Provider::Ssh(_)
        )
    {
        let why = "this cluster has no cloud provider to push to; a sandbox boots a built image without a push";
        bail!(BadRequest(why.into()));
    }
    let reached = crate::provider::reach(loaded.identity(), Some(&mut loaded), global, terminal)?;
    let pushed = image::push(reached.context(), places, name, format)?;
    terminal.result(&pushed, |image| {
        format!(
            "The cloud has {}. To boot machines from it, set `image = \"{}\"`.",
            image.name, image.image
        )
    })
}

fn manifest(store: &Store<'_>, name: &str, wanted: Option<Format>) -> Result<Manifest> {
    for format in Format::ALL
        .into_iter()
        .filter(|format| wanted.is_none_or(|wanted| wanted == *format))
    {
        if let Some(manifest) = store.manifest(name, format)? {
            return Ok(manifest);
        }
    }
    let format = wanted.map_or(String::new(), |format| format!(" as {}", format.name()));
    bail!(BadRequest(format!(
        "{name} has not been built{format} on this computer; see `slurmyard image list`"
    )))
}

fn prune(
    cluster: &Cluster,
    file: &Path,
    keep: usize,
    places: &Places,
    terminal: &Terminal,
) -> Result<()> {
    privileges::become_root(&[])?;
    let store = Store::new(places);
    let own = Recipe::of(cluster, &places.cache)
        .ok()
        .map(|recipe| recipe.name);
    // The raw text is searched, so that the images of every environment are kept.
    let text = host::disk::read_text(file)?.replace('\0', "");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c));
    let named = Vec::from_iter(words.chain(cluster.image.named()).chain(own.as_deref()));
    let old = store.old(keep, &named)?;
    if !old.is_empty() {
        terminal.confirm(&format!("Remove {}?", old.join(", ")))?;
    }
    store.remove(&old, terminal)?;
    let layers = store.sweep()?.unwrap_or_else(|| {
        terminal.note("a build is running, so no layer was removed");
        0
    });
    terminal.result(&json!({ "removed": old, "layers": layers }), |_| {
        format!(
            "Removed {} and {}.",
            counted(old.len(), "image"),
            counted(layers, "layer")
        )
    })
}

fn show_built(built: &Built, seconds: f64) -> String {
    let Built { name, packages, .. } = built;
    let how = match built.made.is_empty() {
        true => "is already built".into(),
        false => format!("was built in {seconds:.0} s"),
    };
    let next = match built.format {
        Format::Sandbox => {
            format!("To boot a host or a nodeset from it, set `image = \"{name}\"`.")
        }
        _ => format!(
            "The image is {}; `slurmyard image push` uploads it.",
            built.path.display()
        ),
    };
    format!("{name} {how}, with {packages} packages.\n{next}")
}

fn show_list(images: &[Listed]) -> String {
    if images.is_empty() {
        return "This computer has no images; `slurmyard image build` builds one.".into();
    }
    let row = |image: &Listed| {
        [
            image.name.clone(),
            image.format.name().into(),
            format!("{:.16} UTC", image.built.replace('T', " ")),
            image.packages.to_string(),
            image
                .bytes
                .map_or("-".into(), |bytes| format!("{} MiB", bytes >> 20)),
        ]
    };
    table(
        ["NAME", "FORMAT", "BUILT", "PACKAGES", "SIZE"],
        images.iter().map(row).collect(),
    )
}

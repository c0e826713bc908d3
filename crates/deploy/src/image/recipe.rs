//! An image's layers and its name, from the cluster file alone. Pure.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use host::{Desired, File, Resource, Stage, Step, disk};
use providers::sandbox::image::Image;
use roles::image::Contents;
use spec::{Cluster, Os};

use super::layer::{Layer, script};
use super::{Format, disk_layers, workshop};
use host::BadRequest;

const UPGRADE: &str = "apt-get update -q --error-on=any && SYSTEMD_OFFLINE=1 DEBIAN_FRONTEND=noninteractive \
    apt-get upgrade -qy --with-new-pkgs --no-install-recommends -oDpkg::Options::=--force-confold";
const DISABLE: &str =
    r#"for unit; do SYSTEMCTL_SKIP_SYSV=1 systemctl --quiet disable -- "$unit" || true; done"#;

pub struct Recipe {
    /// The same for every format.
    pub name: String,
    pub os: Os,
    pub(super) system: Image,
    /// In place while a layer is made, and no part of it.
    pub(super) sources: Vec<File>,
    packages: Layer,
    boot: Layer,
    cloud_init: Layer,
    google: Layer,
    /// Last, since it changes most often.
    pub(super) site: Layer,
}

impl Recipe {
    pub fn of(cluster: &Cluster, cache: &Path) -> Result<Self> {
        let os = cluster.os.unwrap_or_default();
        if !matches!(os, Os::Debian12 | Os::Debian13) {
            let why = format!("only Debian's images can be built, not {}'s", os.name());
            bail!(BadRequest(why));
        }
        if cluster.installation.build.is_some() {
            let why = "an image can't have a Slurm that is built from source; install it from a repository";
            bail!(BadRequest(why.into()));
        }
        let contents = Contents::of(cluster, os);
        let mut recipe = Self {
            name: String::new(),
            os,
            system: Image::beneath(cluster, os, &contents.bootstrap, cache)?,
            packages: packages(&contents, cluster.image.revision.as_deref()),
            boot: disk_layers::boot(&contents.packages),
            cloud_init: disk_layers::cloud_init(&contents.packages),
            google: disk_layers::google(&contents.packages),
            sources: contents.sources,
            site: Layer {
                title: "files and hooks",
                desired: contents.site,
            },
        };
        let mut inputs = String::from(disk_layers::PACK);
        for format in Format::ALL {
            let below = recipe.keyed(format)?.pop().map(|(key, _)| key);
            inputs += &recipe.key(&below.unwrap_or_default(), &recipe.site)?;
        }
        recipe.name = spec::features::image::name(os, &disk::digest(inputs.as_bytes()));
        Ok(recipe)
    }

    /// The layers between the system and the site's own, lowest first, each with what it is cached under.
    pub(super) fn keyed(&self, format: Format) -> Result<Vec<(String, &Layer)>> {
        let layers = match format {
            Format::Sandbox => vec![&self.packages],
            Format::Qcow2 => vec![&self.packages, &self.boot, &self.cloud_init],
            Format::Gce => vec![&self.packages, &self.boot, &self.google],
        };
        let system = self.system.path.file_name().unwrap_or_default();
        let mut below = format!("{} {}", system.display(), std::env::consts::ARCH);
        let mut all = Vec::new();
        for layer in layers {
            below = self.key(&below, layer)?;
            all.push((below.clone(), layer));
        }
        Ok(all)
    }

    fn key(&self, below: &str, layer: &Layer) -> Result<String> {
        let mut desired = layer.desired.clone();
        // How long a step may take changes nothing that it makes.
        for (_, resource) in &mut desired.resources {
            if let Resource::Step(step) = resource {
                step.timeout = Duration::ZERO;
            }
        }
        let inputs = (below, &self.sources, desired, workshop::SEAL);
        Ok(disk::digest(&serde_json::to_vec(&inputs)?))
    }
}

fn packages(contents: &Contents, revision: Option<&str>) -> Layer {
    let mut desired = Desired::default();
    // The system beneath may have been cached long ago.
    let upgrade = Step {
        inputs: revision.unwrap_or_default().into(),
        timeout: Duration::from_secs(30 * 60),
        ..script("upgrade of the system", UPGRADE, [])
    };
    desired.add(Stage::Prerequisites, upgrade);
    desired.add(Stage::Base, contents.packages.clone());
    // Enabling ssh adds an alias, and systemd may then lose track of the sshd that already runs.
    let services =
        (contents.services.iter().map(String::as_str)).filter(|service| *service != "ssh");
    let disable = script("switch-off of the roles' services", DISABLE, services);
    desired.add(Stage::Base, disable);
    Layer {
        title: "packages",
        desired,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "cluster.name = 'c'\nnodesets.a.static = 1\nimage.packages = ['bc']\n\
        image.files.motd = { path = '/etc/motd', content = 'one' }\nimage.hooks.h.run = 'true'\n";

    fn recipe(text: &str, env: Option<&str>) -> Recipe {
        let loaded = spec::parse(text, "cluster.toml".as_ref(), env).unwrap();
        Recipe::of(&loaded.cluster, "/cache".as_ref()).unwrap()
    }

    #[test]
    fn the_name_is_the_same_in_every_environment_and_on_every_provider() {
        let name = recipe(FILE, None).name;
        let file = format!(
            "{}[env.production]\nnodesets.a = {{ static = 30, burst = 500, image = '{name}' }}\n\
             providers.g = {{ kind = 'gce', project = 'my-project', region = 'us-central1' }}\n\
             hosts.front.roles = ['login']\nusers.u1.uid = 2001\nimage.hooks.h.timeout = '1h'\n\
             packages.proxy = 'http://proxy.example.org:3128'\n\
             files.site = {{ path = '/etc/site', content = 'production' }}",
            FILE.replace("'c'", "'other'")
        );
        assert_eq!(recipe(&file, Some("production")).name, name);
    }

    #[test]
    fn a_mirrors_password_is_kept_out() {
        let file = format!(
            "{FILE}providers.s = {{ kind = 'sandbox', mirror = 'http://me:hunter2@example.org/debian' }}"
        );
        let cluster = spec::parse(&file, "cluster.toml".as_ref(), None)
            .unwrap()
            .cluster;
        let said = Recipe::of(&cluster, "/cache".as_ref())
            .err()
            .unwrap()
            .to_string();
        assert!(said.contains("has a login") && !said.contains("hunter2"));
    }

    #[test]
    fn every_input_changes_the_name_and_only_packages_change_the_layers_beneath() {
        let keys = |recipe: &Recipe| {
            Vec::from_iter(
                recipe
                    .keyed(Format::Qcow2)
                    .unwrap()
                    .into_iter()
                    .map(|keyed| keyed.0),
            )
        };
        let first = recipe(FILE, None);
        for (old, new, keeps_layers) in [
            ("'one'", "'two'", true),
            ("'one'", "'one', mode = '0755'", true),
            ("'true'", "'false'", true),
            ("'bc'", "'dc'", false),
            (
                "static = 1",
                "static = 1\nnodesets.a.packages = ['dc']",
                false,
            ),
            ("'c'", "'c'\nimage.revision = 'may'", false),
            ("'c'", "'c'\ncluster.os = 'debian-12'", false),
        ] {
            let next = recipe(&FILE.replacen(old, new, 1), None);
            assert_ne!(next.name, first.name, "{new}");
            assert_eq!(keys(&next) == keys(&first), keeps_layers, "{new}");
        }
    }
}

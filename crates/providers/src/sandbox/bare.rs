//! Machines with nothing but systemd and sshd, on which the `ssh` provider is tested and measured.
//!
//! They share a folder, `/shared`, as a site's machines share its storage.

use anyhow::{Context, Result};
use host::disk;
use spec::Os;

use super::image::Image;
use super::machine::Machine;
use super::{Sandbox, boot, prerequisites, supervisor, teardown};
use host::Console;

impl Sandbox {
    /// Makes these the sandbox's machines, and returns an SSH configuration that reaches them as anyone.
    pub fn start_bare(
        &self,
        names: &[String],
        os: Os,
        packages: &[String],
        console: &dyn Console,
    ) -> Result<String> {
        let (layout, tree) = (&self.layout, self.tree()?);
        prerequisites::check_inotify(names.len())?;
        prerequisites::install(
            &[&prerequisites::TO_RUN[..], &prerequisites::TO_BUILD].concat(),
            console,
        )?;
        let image = Image::bare(os, packages, &self.places.cache)?;
        let image_build = image.ensure(console)?;
        disk::make_dir(layout.dir(), 0o700)?;
        boot::install_binary(layout, &self.places.binary, &image.path)?;

        let (mut machines, unwanted): (Vec<_>, Vec<_>) = Machine::all(layout)?
            .into_iter()
            .partition(|old| names.contains(&old.name));
        teardown::remove(
            layout,
            &tree,
            &Vec::from_iter(unwanted.into_iter().map(|old| old.name)),
            console,
        )?;
        for name in names {
            if !machines.iter().any(|old| old.name == *name) {
                let number =
                    (1..u16::MAX).find(|free| machines.iter().all(|old| old.number != *free));
                machines.push(Machine {
                    name: name.clone(),
                    number: number.context("too many machines")?,
                    image: image.path.clone(),
                    image_build: image_build.clone(),
                    volumes: Vec::new(),
                    controls: false,
                    is_bare: true,
                    script: None,
                });
            }
        }
        boot::make_data(layout, os, &machines)?;
        supervisor::ensure_running(layout, console)?;
        machines.retain(|machine| tree.booted_leader(&machine.name).is_none());
        supervisor::start_machines(layout, machines)?;

        let mut config = String::new();
        for name in names {
            config += &format!(
                "Host {name}\n  Port {}\n",
                supervisor::relay(layout, name, &[super::SSH])?
            );
        }
        let keys = layout.keys().display().to_string();
        Ok(format!(
            "{config}Host *\n  HostName 127.0.0.1\n  HostKeyAlias sandbox\n  UserKnownHostsFile {keys}/known_hosts\n  \
             IdentityFile {keys}/operator\n  IdentitiesOnly yes\n  IdentityAgent none\n  UpdateHostKeys no\n"
        ))
    }
}

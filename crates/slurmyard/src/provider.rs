//! Opens the provider that a cluster file names.

use anyhow::Result;
use host::Console;
use providers::{Bootstrap, Provider, gce, openstack, sandbox::Sandbox, ssh::Ssh};
use simcloud::rehearsal;
use spec::{Cluster, Identity, Loaded, Os};

use crate::{args::Global, places::places, privileges};

/// A cluster whose provider has been opened.
pub struct OpenCluster<'a> {
    pub identity: Identity,
    provider: Box<dyn Provider>,
    console: &'a dyn Console,
    operator: String,
}

impl OpenCluster<'_> {
    pub fn context(&self) -> deploy::Context<'_> {
        deploy::Context {
            name: &self.identity.name,
            provider: &*self.provider,
            console: self.console,
            operator: &self.operator,
            protected: self.identity.protected,
        }
    }
}

/// With `--rehearse`, removes every reference to real resources from `loaded`.
pub fn reach<'a>(
    identity: Identity,
    loaded: Option<&mut Loaded>,
    global: &Global,
    console: &'a dyn Console,
) -> Result<OpenCluster<'a>> {
    Ok(OpenCluster {
        provider: open(&identity, loaded, global, console)?,
        identity,
        console,
        operator: privileges::operator(),
    })
}

/// Only a sandbox can be opened without a complete cluster file.
fn open(
    identity: &Identity,
    loaded: Option<&mut Loaded>,
    global: &Global,
    console: &dyn Console,
) -> Result<Box<dyn Provider>> {
    if global.rehearse {
        let cluster = &mut loaded.ok_or_else(rehearsal::no_cloud)?.cluster;
        let setup = rehearsal_setup(cluster)?;
        return rehearsal::open(cluster, setup, console);
    }
    let cluster = loaded.map(|loaded| &loaded.cluster);
    match cluster.map(|cluster| (cluster, &cluster.provider)) {
        Some((cluster, spec::Provider::Ssh(access)))
            if cluster.gce.is_none() && cluster.openstack.is_none() =>
        {
            Ok(Box::new(Ssh::new(cluster, access, places()?.binary)?))
        }
        Some((_, spec::Provider::Sandbox { .. })) | None => {
            privileges::become_root(cluster.map_or(&[], |cluster| &cluster.secrets))?;
            let bootstrap = cluster.map(bootstrap).unwrap_or_default();
            let sandbox = Sandbox::new(&identity.name, places()?)?;
            Ok(Box::new(sandbox.with_bootstrap(bootstrap)))
        }
        Some((cluster, _)) if cluster.openstack.is_some() => {
            openstack::provider(cluster, places()?, None)
        }
        Some((cluster, _)) => gce::provider(cluster, places()?, &bootstrap(cluster), None),
    }
}

pub fn rehearsal_setup(cluster: &Cluster) -> Result<rehearsal::Setup> {
    Ok(rehearsal::Setup {
        places: places()?,
        bootstrap: bootstrap(cluster),
        become_root: privileges::become_root,
    })
}

fn bootstrap(cluster: &Cluster) -> Bootstrap {
    let packages = |os| roles::packages::for_image(cluster, os).map(String::from);
    Bootstrap {
        packages: Os::ALL.map(|os| (os, packages(os).collect())).into(),
        gce_startup_line: roles::google_startup_line(cluster),
    }
}

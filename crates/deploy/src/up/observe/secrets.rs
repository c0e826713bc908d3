//! Generates the keys, certificates and tokens that a cluster comes to need as its file grows.

use anyhow::{Context, Result};
use host::disk;
use net::tls::Authority;
use roles::Generated;
use roles::Secrets;
use spec::Cluster;

/// Generates the secrets that the cluster still lacks.
pub fn generate_missing(cluster: &Cluster, secrets: &mut Secrets) -> Result<()> {
    let generated = &mut secrets.generated;
    if !generated.contains_key(Secrets::CA_KEY) {
        let (certificate, key) = Authority::generate()?;
        generated.extend([
            (Secrets::CA_CERTIFICATE.into(), certificate.into()),
            (Secrets::CA_KEY.into(), key.into()),
        ]);
    }
    if cluster.nodesets.iter().any(|set| set.is_on_cloud)
        && !generated.contains_key(Secrets::NODE_KEY)
    {
        let dir = crate::private_folder()?;
        let key = dir.path().join("key");
        host::random::ssh_key(&key, "").context("can't make a host key for the nodes")?;
        generated.insert(
            Secrets::NODE_PUBLIC_KEY.into(),
            disk::read_text(key.with_extension("pub"))?.trim().into(),
        );
        generated.insert(Secrets::NODE_KEY.into(), disk::read_text(key)?.into());
    }
    for (key, kind) in roles::generated_secrets(cluster) {
        if secrets.generated.contains_key(&key) {
            continue;
        }
        let value = match kind {
            Generated::Token => host::random::hex(32)?,
            Generated::Certificate(name) => {
                let [certificate, private] =
                    [Secrets::CA_CERTIFICATE, Secrets::CA_KEY].map(|name| secrets.get(name));
                let (certificate, private) =
                    Authority::open(&certificate.text(), &private.text())?.certify(&name)?;
                secrets
                    .generated
                    .insert(Secrets::key_of(&key), private.into());
                certificate
            }
        };
        secrets.generated.insert(key, value.into());
    }
    Ok(())
}

//! The cluster's certificate authority, and both ends of mutual TLS.

use std::sync::Arc;

use anyhow::Result;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use proto::agent::Identity;

pub use proto::DAEMON_NAME;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
}

impl Authority {
    /// The certificate and key of a new authority, in PEM.
    pub fn generate() -> Result<(String, String)> {
        let key = KeyPair::generate()?;
        Ok((
            authority_parameters().self_signed(&key)?.pem(),
            key.serialize_pem(),
        ))
    }

    pub fn open(certificate: &str, key: &str) -> Result<Self> {
        Ok(Self {
            issuer: Issuer::new(authority_parameters(), KeyPair::from_pem(key)?),
            certificate: certificate.into(),
        })
    }

    /// Issues a client certificate that is valid only for this machine of this node.
    pub fn admit(&self, node: &str, machine: &str) -> Result<Identity> {
        let (certificate, key) = self.issue(name_of(node, machine), &[ClientAuth])?;
        Ok(Identity {
            node: node.into(),
            machine: machine.into(),
            certificate,
            key,
        })
    }

    /// The daemon's TLS settings. A client without a certificate is accepted too, so that a new machine can join.
    pub fn server(&self) -> Result<Arc<ServerConfig>> {
        let (certificate, key) = self.issue(DAEMON_NAME.into(), &[ServerAuth])?;
        server(&self.certificate, &certificate, &key)
    }

    /// TLS settings for third-party clients, which reach the server by one of these names or addresses.
    pub fn server_for_callers(&self, names: &[String]) -> Result<Arc<ServerConfig>> {
        let names = [names, &[DAEMON_NAME.into()]].concat();
        let (key, mut parameters) = (KeyPair::generate()?, CertificateParams::new(names)?);
        parameters.extended_key_usages = vec![ServerAuth];
        // Python's `ssl` module requires this extension.
        parameters.use_authority_key_identifier_extension = true;
        let certificate = parameters.signed_by(&key, &self.issuer)?.pem();
        web_server(&certificate, &key.serialize_pem())
    }

    /// A certificate and its key, in PEM, for a service that is a client, a server or both.
    pub fn certify(&self, name: &str) -> Result<(String, String)> {
        self.issue(name.into(), &[ClientAuth, ServerAuth])
    }

    fn issue(
        &self,
        name: String,
        purposes: &[ExtendedKeyUsagePurpose],
    ) -> Result<(String, String)> {
        let (key, mut parameters) = (KeyPair::generate()?, CertificateParams::new([name])?);
        parameters.extended_key_usages = purposes.into();
        Ok((
            parameters.signed_by(&key, &self.issuer)?.pem(),
            key.serialize_pem(),
        ))
    }
}

/// TLS settings that verify a client's certificate, but also accept a client that has none.
pub fn server(authority: &str, certificate: &str, key: &str) -> Result<Arc<ServerConfig>> {
    let clients = WebPkiClientVerifier::builder_with_provider(roots(authority)?, provider().into());
    let builder = ServerConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(clients.allow_unauthenticated().build()?);
    let (chain, key) = parse(certificate, key)?;
    let mut config = builder.with_single_cert(chain, key)?;
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

pub fn client(authority: &str, identity: Option<&Identity>) -> Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots(authority)?);
    Ok(Arc::new(match identity {
        Some(identity) => {
            let (chain, key) = parse(&identity.certificate, &identity.key)?;
            builder.with_client_auth_cert(chain, key)?
        }
        None => builder.with_no_client_auth(),
    }))
}

/// For a server that browsers reach. The certificate may be followed by its chain.
pub fn web_server(certificate: &str, key: &str) -> Result<Arc<ServerConfig>> {
    let (chain, key) = parse(certificate, key)?;
    let builder = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    Ok(Arc::new(builder.with_single_cert(chain, key)?))
}

/// Whether a certificate, which the handshake has checked, was given to this machine of this node.
pub fn belongs_to(certificate: &CertificateDer<'_>, node: &str, machine: &str) -> bool {
    has_name(certificate, &name_of(node, machine))
}

/// Whether a certificate, which the handshake has checked, is for this name.
pub fn has_name(certificate: &CertificateDer<'_>, name: &str) -> bool {
    let parsed = ParsedCertificate::try_from(certificate).ok();
    let name = ServerName::try_from(name).ok();
    parsed
        .zip(name)
        .is_some_and(|(parsed, name)| rustls::client::verify_server_name(&parsed, &name).is_ok())
}

/// The name in a node's certificate: a digest, since neither part need be valid in a DNS name.
fn name_of(node: &str, machine: &str) -> String {
    let digest = host::disk::digest(format!("{node} {machine}").as_bytes());
    format!("n{digest:.40}.node.slurmyard.internal")
}

fn authority_parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters
        .distinguished_name
        .push(DnType::CommonName, "slurmyard cluster authority");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

// ring has no post-quantum key exchange, but is a far smaller build than the provider that has.
#[allow(deprecated)]
pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn roots(certificate: &str) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(certificate.as_bytes())?)?;
    Ok(Arc::new(roots))
}

fn parse(
    certificate: &str,
    key: &str,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    Ok((
        CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<_, _>>()?,
        PrivateKeyDer::from_pem_slice(key.as_bytes())?,
    ))
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConnection, Connection, ServerConnection};

    use super::*;

    fn authority() -> Authority {
        let (certificate, key) = Authority::generate().unwrap();
        Authority::open(&certificate, &key).unwrap()
    }

    /// The certificate that the server accepted.
    fn handshake(
        server: &Authority,
        trusts: &Authority,
        identity: &Identity,
    ) -> Result<CertificateDer<'static>> {
        let config = client(&trusts.certificate, Some(identity))?;
        let mut from = Connection::from(ClientConnection::new(config, DAEMON_NAME.try_into()?)?);
        let mut to = Connection::from(ServerConnection::new(server.server()?)?);
        for _ in 0..3 {
            let mut wire = Vec::new();
            while from.wants_write() {
                from.write_tls(&mut wire)?;
            }
            to.read_tls(&mut &wire[..])?;
            to.process_new_packets()?;
            std::mem::swap(&mut from, &mut to);
        }
        Ok(from.peer_certificates().unwrap()[0].clone().into_owned())
    }

    #[test]
    fn a_certificate_names_one_machine_of_one_cluster() {
        let (ours, theirs) = (authority(), authority());
        let shown = handshake(&ours, &ours, &ours.admit("n1", "7").unwrap()).unwrap();
        assert!(belongs_to(&shown, "n1", "7"));
        assert!(!belongs_to(&shown, "n1", "8") && !belongs_to(&shown, "n2", "7"));
        assert!(handshake(&ours, &ours, &theirs.admit("n1", "7").unwrap()).is_err());
        assert!(handshake(&theirs, &ours, &theirs.admit("n1", "7").unwrap()).is_err());
    }
}

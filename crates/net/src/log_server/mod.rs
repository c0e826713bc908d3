//! A client of OpenSearch and Elasticsearch.

pub mod client;
pub mod indices;
mod search;

pub use search::{path as search_path, search};

/// ring has no post-quantum key exchange, but is a far smaller build than the provider that has.
#[allow(deprecated)]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

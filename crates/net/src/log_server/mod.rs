//! The log server, OpenSearch or Elasticsearch: a client, the indices, searches, and the gate that checks logins.

pub mod client;
pub mod gate;
pub mod indices;
mod search;

pub use search::search;

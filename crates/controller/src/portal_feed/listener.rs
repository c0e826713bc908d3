//! The TLS connection to one portal.

use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use host::parallel::locked;
use proto::portal::Update;
use rustls::{ServerConnection, StreamOwned};

pub type Stream = StreamOwned<ServerConnection, TcpStream>;

/// One portal's connection, which two threads write to.
pub struct Listener {
    pub stream: Mutex<Stream>,
    /// A job has left the queue, so accounting is about to have news.
    pub expects_history: AtomicBool,
    pub is_gone: AtomicBool,
}

impl Listener {
    pub fn send(&self, update: &Update) -> Result<()> {
        let mut stream = locked(&self.stream);
        proto::send(&mut *stream, update)
    }
}

//! A client of the controller daemon's Unix socket.

use std::io::BufReader;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow};
use proto::daemon::{REPLY_TIMEOUT, Request, SOCKET};
use serde::de::DeserializeOwned;

pub fn ask<T: DeserializeOwned>(request: &Request) -> Result<T> {
    let mut stream = UnixStream::connect(SOCKET).context("slurmyard's daemon is not running")?;
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
    proto::send(&mut stream, request)?;
    let line = proto::read_line(&mut BufReader::new(stream), 1 << 30)
        .context("slurmyard's daemon did not answer")?;
    proto::decode::<Result<T, String>>(&line)?.map_err(|why| anyhow!(why))
}

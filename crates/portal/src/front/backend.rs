//! Calls to the broker and to its workers. A user can tamper with their own worker, so a worker's replies are untrusted.

use anyhow::{Context, Result};
use proto::portal::BROKER_SOCKET;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::http::within;
use super::login::Session;
use crate::messages::{ApiResult, Request, Task};

const MAX_REPLY_BYTES: u64 = 16 << 20;

pub type Connection = BufReader<UnixStream>;

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    let mut line = Vec::new();
    proto::send(&mut line, message)?;
    Ok(stream.write_all(&line).await?)
}

pub async fn receive<T: DeserializeOwned>(connection: &mut Connection) -> ApiResult<T> {
    let (mut line, mut limited) = (Vec::new(), connection.take(MAX_REPLY_BYTES));
    within(
        120,
        "your task to end",
        limited.read_until(b'\n', &mut line),
    )
    .await??;
    proto::decode(&line)
        .ok()
        .context("The portal's worker exited without a reply.")?
}

async fn open<T: DeserializeOwned>(request: &Request) -> ApiResult<(T, Connection)> {
    let stream = UnixStream::connect(BROKER_SOCKET).await;
    let mut connection = BufReader::new(stream.context("The portal's broker is not running")?);
    send(&mut connection, request).await?;
    Ok((receive(&mut connection).await?, connection))
}

pub async fn ask_broker<T: DeserializeOwned>(request: &Request) -> ApiResult<T> {
    Ok(open(request).await?.0)
}

impl Session {
    /// Has a task done as this session's user.
    pub async fn ask<T: DeserializeOwned>(&self, task: &Task) -> ApiResult<T> {
        Ok(self.begin(task).await?.0)
    }

    /// Likewise, for a task that goes on after its answer.
    pub async fn begin<T: DeserializeOwned>(&self, task: &Task) -> ApiResult<(T, Connection)> {
        let request = Request::Work {
            session: self.secret.clone(),
            runs_profile: matches!(task, Task::Terminal | Task::Submit(_)),
        };
        let ((), mut connection) = open(&request).await?;
        within(60, "your task to start", send(&mut connection, task)).await??;
        Ok((receive(&mut connection).await?, connection))
    }
}

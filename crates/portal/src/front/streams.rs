//! Downloads, uploads and the terminal: bytes between a browser and a worker.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{SinkExt, StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Message, Role, WebSocketConfig};

use super::Portal;
use super::backend::{self, Connection};
use super::http::{self, Finish, Request, Response, within};
use super::login::Session;
use crate::messages::{ApiError, ApiResult, Keystroke, MAX_MESSAGE_BYTES, Opened, Task, Upload};

/// What is escaped in a download's name. A percent sign in a path starts an escape already.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'%')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');
/// RFC 6455 appends this to the browser's key.
const WEBSOCKET: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

async fn read_chunk(from: &mut (impl AsyncRead + Unpin)) -> std::io::Result<Option<Bytes>> {
    let mut bytes = Vec::with_capacity(64 << 10);
    Ok((from.read_buf(&mut bytes).await? > 0).then(|| bytes.into()))
}

/// Always an attachment of no known type, so that no user's file becomes a page of the portal's.
pub async fn download(session: &Session, request: &Request) -> ApiResult<Response> {
    let path = http::required(request, "path")?;
    let (Opened { size, version }, connection) =
        session.begin(&Task::Download(path.clone())).await?;
    let pieces = stream::try_unfold(connection.take(size), |mut from| async {
        Ok(read_chunk(&mut from)
            .await?
            .map(|bytes| (Frame::data(bytes), from)))
    });
    let name = utf8_percent_encode(path.rsplit('/').next().unwrap_or_default(), ESCAPED);
    Ok(Response::new(StreamBody::new(pieces).boxed_unsync())
        .with("content-type", "application/octet-stream")
        .with("content-length", &size.to_string())
        .with(
            "content-disposition",
            &format!("attachment; filename*=UTF-8''{name}"),
        )
        .with("x-version", &version))
}

/// Gives the file's new version.
pub async fn upload(session: &Session, request: Request) -> ApiResult<Value> {
    let size =
        http::text(request.headers(), "content-length").and_then(|length| length.parse().ok());
    let upload = Upload {
        path: http::required(&request, "path")?,
        size: size
            .ok_or_else(|| ApiError::bad_request("An upload needs a Content-Length header."))?,
        replaces: http::parameter(&request, "replaces"),
    };
    let ((), mut worker) = session.begin(&Task::Upload(upload)).await?;
    let mut body = request.into_body();
    while let Some(frame) = within(120, "more of the upload", body.frame()).await? {
        let bytes = frame
            .context("The upload was cut short")?
            .into_data()
            .unwrap_or_default();
        // If the worker has stopped reading, its answer says why.
        if within(120, "the disk", worker.write_all(&bytes))
            .await?
            .is_err()
        {
            break;
        }
    }
    backend::receive(&mut worker).await
}

pub async fn terminal(
    portal: &Arc<Portal>,
    session: Session,
    mut request: Request,
) -> ApiResult<Response> {
    let key = http::text(request.headers(), "sec-websocket-key");
    let key = key.filter(|_| request.headers().contains_key("upgrade"));
    let key =
        key.ok_or_else(|| ApiError::bad_request("The terminal needs a WebSocket connection."))?;
    let accept = STANDARD.encode(digest(
        &SHA1_FOR_LEGACY_USE_ONLY,
        format!("{key}{WEBSOCKET}").as_bytes(),
    ));
    let ((), shell) = session.begin(&Task::Terminal).await?;
    let (portal, browser) = (portal.clone(), hyper::upgrade::on(&mut request));
    tokio::spawn(async move {
        tokio::select! {
            _ = relay_terminal(browser, shell) => {}
            () = portal.logins.until_ended(&session) => {}
        }
    });
    let response = http::empty(101)
        .with("connection", "upgrade")
        .with("upgrade", "websocket");
    Ok(response.with("sec-websocket-accept", &accept))
}

async fn relay_terminal(browser: OnUpgrade, shell: Connection) -> Result<()> {
    let most = Some(MAX_MESSAGE_BYTES as usize);
    let limits = WebSocketConfig::default()
        .max_message_size(most)
        .max_frame_size(most);
    let socket =
        WebSocketStream::from_raw_socket(TokioIo::new(browser.await?), Role::Server, Some(limits));
    let ((mut screen, mut keys), (mut output, mut input)) =
        (socket.await.split(), tokio::io::split(shell));
    let show = async {
        loop {
            // A ping keeps proxies from closing it, and finds a browser that has vanished.
            match within(30, "output", read_chunk(&mut output)).await {
                Err(_) => screen.send(Message::Ping(Bytes::new())).await?,
                Ok(Ok(Some(bytes))) => screen.send(Message::Binary(bytes)).await?,
                Ok(_) => return Ok(screen.close().await?),
            }
        }
    };
    let pass_on = async {
        while let Some(message) = keys.next().await {
            if let Message::Text(text) = message? {
                backend::send(&mut input, &serde_json::from_str::<Keystroke>(&text)?).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        outcome = show => outcome,
        outcome = pass_on => outcome,
    }
}

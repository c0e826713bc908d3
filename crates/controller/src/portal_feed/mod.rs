//! Sends the portal the nodes, the queue and finished jobs. However many people look, Slurm is asked the same.

mod history;
mod listener;
mod queue;

use std::io::BufReader;
use std::net::TcpStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use host::disk::read_text;
use net::connections::{self, Limits, Slot};
use net::tls::Authority;
use proto::health;
use proto::portal::{Ask, CLIENT_NAME, FEED_CONFIG, FEED_PORT, FeedConfig};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use self::listener::{Listener, Stream};
use crate::poller::Poller;

pub fn start(poller: &Arc<Poller>) -> Result<()> {
    let Some(FeedConfig { history_days }) = crate::storage::settings::load_if_enabled(FEED_CONFIG)?
    else {
        return Ok(());
    };
    let (certificate, key) = (read_text(proto::CA_CERTIFICATE)?, read_text(proto::CA_KEY)?);
    let tls = Authority::open(&certificate, &key)?.server()?;
    let socket = net::listen(FEED_PORT)?;
    let poller = poller.clone();
    let handle = move |stream, slot: &Slot| {
        let stream = admit(stream, tls.clone())?;
        slot.authenticate_machine()?;
        answer(&poller, stream, history_days)
    };
    std::thread::Builder::new()
        .spawn(move || connections::serve(&socket, Limits::USUAL, handle))?;
    Ok(())
}

fn admit(mut stream: TcpStream, tls: Arc<ServerConfig>) -> Result<Stream> {
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.set_write_timeout(Some(Duration::from_secs(60)))?;
    let mut connection = ServerConnection::new(tls)?;
    connection.complete_io(&mut stream)?;
    let shown = connection.peer_certificates().and_then(<[_]>::first);
    ensure!(
        shown.is_some_and(|certificate| net::tls::has_name(certificate, CLIENT_NAME)),
        "only the portal may listen"
    );
    Ok(StreamOwned::new(connection, stream))
}

fn answer(poller: &Arc<Poller>, mut stream: Stream, days: u32) -> Result<()> {
    let runs = Path::new(health::RUNS_DIR);
    match proto::decode(&proto::read_line(&mut BufReader::new(&mut stream), 4096)?)? {
        Ask::Follow => follow(poller, stream, days),
        Ask::Runs => proto::send(&mut stream, &local::verify_runs::saved_runs(runs))?,
        Ask::Report(id) => {
            let path = health::is_run_id(&id).then(|| runs.join(id).join(health::REPORT_FILE));
            proto::send(&mut stream, &path.and_then(|path| read_text(path).ok()))?;
        }
    }
    Ok(())
}

fn follow(poller: &Arc<Poller>, stream: Stream, days: u32) {
    let listener = &Listener {
        stream: Mutex::new(stream),
        expects_history: AtomicBool::new(false),
        is_gone: AtomicBool::new(false),
    };
    let end = |_| listener.is_gone.store(true, Ordering::Relaxed);
    // Apart, so that a stuck slurmdbd never delays the queue.
    std::thread::scope(|scope| {
        scope.spawn(|| end(history::keep_sending(listener, days)));
        end(queue::keep_sending(poller, listener));
        let stream = listener.stream.lock();
        let _ = stream.map(|stream| stream.sock.shutdown(std::net::Shutdown::Both));
    });
}

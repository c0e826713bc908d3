//! Sends the portal the nodes, the queue and finished jobs. However many people look, Slurm is asked the same.

mod history;
mod queue;

use std::io::BufReader;
use std::net::TcpStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use api::connections::{self, Limits, Slot};
use api::health;
use api::portal::{Ask, CLIENT_NAME, FEED_CONFIG, FEED_PORT, FeedConfig, Update};
use api::tls::Authority;
use host::disk::read_text;
use host::parallel::locked;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::Watch;

type Stream = StreamOwned<ServerConnection, TcpStream>;

/// One portal's connection, which two threads write to.
struct Listener {
    stream: Mutex<Stream>,
    /// A job has left the queue, so accounting is about to have news.
    expects_history: AtomicBool,
    is_gone: AtomicBool,
}

impl Listener {
    fn send(&self, update: &Update) -> Result<()> {
        let mut stream = locked(&self.stream);
        api::send(&mut *stream, update)
    }
}

pub fn start(watch: &Arc<Watch>) -> Result<()> {
    let Some(FeedConfig { history_days }) = super::settings(FEED_CONFIG)? else {
        return Ok(());
    };
    let (certificate, key) = (read_text(api::CA_CERTIFICATE)?, read_text(api::CA_KEY)?);
    let tls = Authority::open(&certificate, &key)?.server()?;
    let socket = api::listen(FEED_PORT)?;
    let watch = watch.clone();
    let handle = move |stream, slot: &Slot| {
        let stream = admit(stream, tls.clone())?;
        slot.authenticate_machine()?;
        answer(&watch, stream, history_days)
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
        shown.is_some_and(|it| api::tls::has_name(it, CLIENT_NAME)),
        "only the portal may listen"
    );
    Ok(StreamOwned::new(connection, stream))
}

fn answer(watch: &Arc<Watch>, mut stream: Stream, days: u32) -> Result<()> {
    let runs = Path::new(health::RUNS_DIR);
    match api::decode(&api::read_line(&mut BufReader::new(&mut stream), 4096)?)? {
        Ask::Follow => follow(watch, stream, days),
        Ask::Runs => api::send(&mut stream, &health::kept_runs(runs))?,
        Ask::Report(id) => {
            let path = health::is_run_id(&id).then(|| runs.join(id).join(health::REPORT_FILE));
            api::send(&mut stream, &path.and_then(|path| read_text(path).ok()))?;
        }
    }
    Ok(())
}

fn follow(watch: &Arc<Watch>, stream: Stream, days: u32) {
    let listener = &Listener {
        stream: Mutex::new(stream),
        expects_history: AtomicBool::new(false),
        is_gone: AtomicBool::new(false),
    };
    let end = |_| listener.is_gone.store(true, Ordering::Relaxed);
    // Apart, so that a stuck slurmdbd never delays the queue.
    std::thread::scope(|scope| {
        scope.spawn(|| end(history::keep_sending(listener, days)));
        end(queue::keep_sending(watch, listener));
        let stream = listener.stream.lock();
        let _ = stream.map(|it| it.sock.shutdown(std::net::Shutdown::Both));
    });
}

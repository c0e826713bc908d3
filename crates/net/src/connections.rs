//! The connection limit of every listener that users can reach.
//!
//! A full listener never stops accepting, or idle connections would keep real clients out. It closes an
//! unauthenticated connection instead: the oldest of the largest group. Connections are grouped by address
//! and by whether they have sent anything, since users and the real client often share a machine.
//! An authenticated connection is never closed for another, and counts only against its own client.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use host::parallel::locked;

/// How long a new connection may stay silent.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// The time to authenticate on a full listener is this, divided by the size of the connection's group.
const GRACE: Duration = Duration::from_secs(10);
const MIN_GRACE: Duration = Duration::from_millis(250);
const BACKLOG: i32 = 4096;

#[derive(Clone, Copy)]
pub struct Limits {
    pub unauthenticated: usize,
    pub per_client: usize,
    /// Closes a connection at once unless its source port is below 1024, which only root can bind.
    pub only_privileged_ports: bool,
}

impl Limits {
    pub const USUAL: Self = Self {
        unauthenticated: 256,
        per_client: 256,
        only_privileged_ports: false,
    };
}

/// Whom an authenticated connection counts against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Client {
    Machine(IpAddr),
    User(u32),
}

struct Unauthenticated {
    socket: TcpStream,
    network: IpAddr,
    has_spoken: bool,
    accepted: Instant,
}

#[derive(Default)]
struct Table {
    last_id: u64,
    /// The oldest first.
    unauthenticated: BTreeMap<u64, Unauthenticated>,
    /// Closed connections whose handlers have yet to notice.
    evicted: usize,
    authenticated: HashMap<u64, Client>,
}

struct Limiter {
    limits: Limits,
    table: Mutex<Table>,
    freed: Condvar,
}

/// A connection's place within the limits, until this is dropped.
pub struct Slot {
    limiter: Arc<Limiter>,
    id: u64,
    peer: IpAddr,
}

/// Serves each connection on a thread of its own. Returns when the listener is shut down.
pub fn serve(
    listener: &TcpListener,
    limits: Limits,
    handle: impl Fn(TcpStream, &Slot) -> Result<()> + Send + Sync + 'static,
) {
    let handle = Arc::new(handle);
    accept(listener, limits, |stream, slot| {
        let handle = handle.clone();
        let work = move || {
            stream.set_read_timeout(Some(IDLE_TIMEOUT))?;
            stream.peek(&mut [0])?;
            slot.note_first_byte();
            handle(stream, &slot)
        };
        // The client sees any failure as a closed connection.
        let _ = std::thread::Builder::new().spawn(work);
    });
}

/// Like [`serve`], for a caller with tasks of its own. `start` must not block.
pub fn accept(listener: &TcpListener, limits: Limits, mut start: impl FnMut(TcpStream, Slot)) {
    host::raise_open_file_limit();
    // A shorter queue only makes clients retry sooner.
    let _ = rustix::net::listen(listener, BACKLOG);
    let limiter = Arc::new(Limiter {
        limits,
        table: Mutex::default(),
        freed: Condvar::new(),
    });
    loop {
        let accepted = listener.accept().and_then(|(stream, peer)| {
            if !limits.only_privileged_ports || peer.port() < 1024 {
                let slot = limiter.admit(&stream, peer)?;
                start(stream, slot);
            }
            Ok(())
        });
        match accepted {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::InvalidInput => return,
            // Out of files or memory, which may pass.
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
    }
}

/// One user can have any loopback address, and one machine a whole IPv6 network.
fn network_of(address: IpAddr) -> IpAddr {
    match address {
        _ if address.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        IpAddr::V4(_) => address,
    }
}

impl Table {
    /// The connection to close next, and the earliest time for that.
    fn victim(&self) -> Option<(u64, Instant)> {
        let mut groups = HashMap::new();
        for (id, connection) in &self.unauthenticated {
            let group = groups.entry((connection.network, connection.has_spoken));
            group.or_insert((0, *id, connection.accepted)).0 += 1;
        }
        let groups = groups.into_values();
        let (size, id, accepted) = groups.max_by_key(|&(size, id, _)| (size, u64::MAX - id))?;
        Some((id, accepted + (GRACE / size).max(MIN_GRACE)))
    }
}

impl Limiter {
    fn admit(self: &Arc<Self>, stream: &TcpStream, peer: SocketAddr) -> io::Result<Slot> {
        let (socket, peer) = (stream.try_clone()?, peer.ip().to_canonical());
        let (mut table, limit) = (locked(&self.table), self.limits.unauthenticated);
        while table.unauthenticated.len() >= limit {
            let pause = match table.victim().filter(|_| table.evicted < limit) {
                Some((id, due)) if due <= Instant::now() => {
                    if let Some(victim) = table.unauthenticated.remove(&id) {
                        // The peer may have closed the connection already.
                        let _ = victim.socket.shutdown(Shutdown::Both);
                        table.evicted += 1;
                    }
                    continue;
                }
                Some((_, due)) => due.saturating_duration_since(Instant::now()),
                None => GRACE,
            };
            let waited = self.freed.wait_timeout(table, pause);
            table = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        table.last_id += 1;
        let connection = Unauthenticated {
            socket,
            network: network_of(peer),
            has_spoken: false,
            accepted: Instant::now(),
        };
        let (limiter, id) = (self.clone(), table.last_id);
        table.unauthenticated.insert(id, connection);
        Ok(Slot { limiter, id, peer })
    }
}

impl Slot {
    pub fn peer(&self) -> IpAddr {
        self.peer
    }

    pub fn note_first_byte(&self) {
        let mut table = locked(&self.limiter.table);
        if let Some(connection) = table.unauthenticated.get_mut(&self.id) {
            connection.has_spoken = true;
        }
    }

    /// Notes that the connection has proved a secret. Later calls don't change the client.
    pub fn authenticate(&self, client: Client) -> Result<()> {
        let mut table = locked(&self.limiter.table);
        if table.authenticated.contains_key(&self.id) {
            return Ok(());
        }
        let open = table
            .authenticated
            .values()
            .filter(|other| **other == client);
        let limit = self.limiter.limits.per_client;
        ensure!(
            open.count() < limit,
            "you have {limit} connections open already; close some"
        );
        ensure!(
            table.unauthenticated.remove(&self.id).is_some(),
            "the connection was closed to make room for others"
        );
        table.authenticated.insert(self.id, client);
        self.limiter.freed.notify_one();
        Ok(())
    }

    /// Counts the connection against the peer's address, for a secret that belongs to no single user.
    pub fn authenticate_machine(&self) -> Result<()> {
        self.authenticate(Client::Machine(self.peer))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut table = locked(&self.limiter.table);
        if table.unauthenticated.remove(&self.id).is_none()
            && table.authenticated.remove(&self.id).is_none()
        {
            table.evicted -= 1;
        }
        self.limiter.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    /// Echoes bytes, and takes a digit for the login of that user.
    fn echo_server() -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let limits = Limits {
            unauthenticated: 50,
            per_client: 2,
            ..Limits::USUAL
        };
        let echo = |mut stream: TcpStream, slot: &Slot| loop {
            let mut byte = [0];
            stream.set_read_timeout(None)?;
            stream.read_exact(&mut byte)?;
            if byte[0].is_ascii_digit() {
                slot.authenticate(Client::User(byte[0].into()))?;
            }
            stream.write_all(&byte)?;
        };
        std::thread::spawn(move || serve(&listener, limits, echo));
        address
    }

    fn echoes(mut stream: &TcpStream, byte: u8) -> bool {
        stream.set_read_timeout(Some(3 * IDLE_TIMEOUT)).unwrap();
        stream.write_all(&[byte]).is_ok() && stream.read_exact(&mut [0]).is_ok()
    }

    #[test]
    fn idle_connections_from_the_same_address_close_only_each_other() {
        let address = echo_server();
        let connect = || TcpStream::connect(address).unwrap();
        let (logged_in, slow) = (connect(), connect());
        assert!(echoes(&logged_in, b'1') && echoes(&slow, b'x'));
        let idle = [(); 120].map(|()| connect());
        assert!(echoes(&connect(), b'2'));
        assert!(echoes(&logged_in, b'x') && echoes(&slow, b'3'));
        assert!(!echoes(&idle[0], b'x'));
    }

    #[test]
    fn stalled_connections_make_room_for_a_new_client() {
        let address = echo_server();
        let connect = || TcpStream::connect(address).unwrap();
        let stalled = [(); 120].map(|()| Some(connect()).filter(|stream| echoes(stream, b'x')));
        assert!(echoes(&connect(), b'1'));
        assert!(!echoes(stalled[0].as_ref().unwrap(), b'x'));
    }

    #[test]
    fn a_users_connections_count_only_against_that_user() {
        let address = echo_server();
        let streams = [(); 4].map(|()| TcpStream::connect(address).unwrap());
        let logins = streams.iter().zip(*b"1112");
        let admitted = Vec::from_iter(logins.map(|(stream, user)| echoes(stream, user)));
        assert_eq!(admitted, [true, true, false, true]);
    }

    #[test]
    fn addresses_that_one_user_can_choose_among_count_as_one() {
        let network = |text: &str| network_of(text.parse().unwrap());
        assert_eq!(network("127.9.9.9"), network("::1"));
        assert_eq!(network("2001:db8::1"), network("2001:db8::ffff:2"));
        assert_ne!(network("192.0.2.1"), network("192.0.2.2"));
    }
}

//! The agent's connections to the daemon: one line of JSON each way, over TLS from a privileged port.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use proto::agent::{GET_BINARY, Identity, Reply, Request};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const IO_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 512 << 20;
/// Privileged, and clear of those that NFS clients take.
const PORTS: (u16, u16) = (513, 664);

pub struct Link {
    tls: Arc<ClientConfig>,
    /// The index of the controller that last answered.
    last_active: usize,
    port: u16,
}

impl Link {
    pub fn new(identity: Option<&Identity>) -> Result<Self> {
        Ok(Self {
            tls: net::tls::client(&host::disk::read_text(proto::CA_CERTIFICATE)?, identity)?,
            last_active: 0,
            port: PORTS.0,
        })
    }

    /// The reply of whichever controller is in charge.
    pub fn ask(&mut self, controllers: &[String], request: &Request) -> Result<Reply> {
        let mut failure = anyhow!("no controller is in charge");
        for (index, controller) in controllers
            .iter()
            .enumerate()
            .cycle()
            .skip(self.last_active)
            .take(controllers.len())
        {
            let reply = self.open(controller).and_then(|mut stream| {
                proto::send(stream.get_mut(), request)?;
                proto::decode(&proto::read_line(&mut stream, MAX_REPLY_BYTES)?)
            });
            match reply {
                Ok(Reply::Standby) => {}
                Ok(reply) => {
                    self.last_active = index;
                    return Ok(reply);
                }
                Err(error) => {
                    failure = error.context(format!("can't reach the daemon at {controller}"))
                }
            }
        }
        Err(failure)
    }

    pub fn fetch_binary(&mut self, controllers: &[String]) -> Result<Vec<u8>> {
        let mut stream = self.open(controllers.get(self.last_active).context("no controller")?)?;
        write!(stream.get_mut(), "{GET_BINARY}1.0\r\n\r\n")?;
        for line in (&mut stream).split(b'\n').take(20) {
            if line? == b"\r" {
                break;
            }
        }
        let mut binary = Vec::new();
        stream.take(MAX_REPLY_BYTES).read_to_end(&mut binary)?;
        Ok(binary)
    }

    fn open(
        &mut self,
        controller: &str,
    ) -> Result<BufReader<StreamOwned<ClientConnection, TcpStream>>> {
        let address = (controller, proto::PORT)
            .to_socket_addrs()?
            .next()
            .context("the controller's name resolves to no address")?;
        let stream = self.connect(address)?;
        stream.set_read_timeout(Some(IO_TIMEOUT))?;
        stream.set_write_timeout(Some(IO_TIMEOUT))?;
        stream.set_nodelay(true)?;
        let tls = ClientConnection::new(self.tls.clone(), net::tls::DAEMON_NAME.try_into()?)?;
        Ok(BufReader::new(StreamOwned::new(tls, stream)))
    }

    /// Connects from a privileged port, which proves to the daemon that the client is root.
    fn connect(&mut self, to: SocketAddr) -> Result<TcpStream> {
        let (family, any): (_, IpAddr) = match to {
            SocketAddr::V4(_) => (AddressFamily::INET, Ipv4Addr::UNSPECIFIED.into()),
            SocketAddr::V6(_) => (AddressFamily::INET6, Ipv6Addr::UNSPECIFIED.into()),
        };
        for _ in PORTS.0..=PORTS.1 {
            self.port = if self.port < PORTS.1 {
                self.port + 1
            } else {
                PORTS.0
            };
            // A BMC may intercept all traffic to these two ports.
            if [623, 664].contains(&self.port) {
                continue;
            }
            let socket =
                rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
            rustix::net::sockopt::set_socket_timeout(
                &socket,
                rustix::net::sockopt::Timeout::Send,
                Some(CONNECT_TIMEOUT),
            )?;
            match rustix::net::bind(&socket, &SocketAddr::new(any, self.port))
                .and_then(|()| rustix::net::connect(&socket, &to))
            {
                Ok(()) => return Ok(socket.into()),
                Err(error) => {
                    ensure!(error != Errno::INPROGRESS, "the connection timed out");
                    ensure!(
                        [Errno::ADDRINUSE, Errno::ADDRNOTAVAIL].contains(&error),
                        error
                    );
                }
            }
        }
        Err(anyhow!("no privileged port is free"))
    }
}

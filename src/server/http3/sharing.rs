//! How edges that share a UDP socket find each other: by Unix sockets in Linux's abstract namespace, whose names go
//! when their process does. The edges may be different releases, so the names and the envelope must stay.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;

use quinn::udp::{EcnCodepoint, RecvMeta};
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::UnixDatagram;

use super::ids::Tag;

/// Where an edge gets the datagrams that another has read for it. It is named after its tag.
pub struct Inbox(UnixDatagram);

pub struct Outbox(Socket);

/// A name that the edge which serves holds, to show that somebody reads the UDP socket.
pub struct Beacon {
    name: SockAddr,
    probe: Socket,
}

/// A line of JSON before each datagram in an inbox.
#[derive(Serialize, Deserialize)]
struct Envelope {
    from: SocketAddr,
    to: Option<IpAddr>,
    ecn: u8,
}

impl Inbox {
    pub fn new(tag: Tag) -> io::Result<Self> {
        let socket = unix_socket()?;
        if let Err(error) = socket.bind(&inbox_of(tag)?) {
            tracing::warn!(
                "an upgrade will cut off HTTP/3 responses, since a Unix socket cannot be named: {error}"
            );
        }
        UnixDatagram::from_std(OwnedFd::from(socket).into()).map(Self)
    }

    /// `None` for what is no datagram in an envelope.
    pub async fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<(RecvMeta, &'a [u8])> {
        let length = self.0.recv(buffer).await.ok()?;
        let mut parts = buffer[..length].splitn(2, |byte| *byte == b'\n');
        let Envelope { from, to, ecn } = serde_json::from_slice(parts.next()?).ok()?;
        let meta =
            RecvMeta { addr: from, dst_ip: to, ecn: EcnCodepoint::from_bits(ecn), ..RecvMeta::default() };
        Some((meta, parts.next()?))
    }
}

impl Outbox {
    pub fn new() -> io::Result<Self> {
        unix_socket().map(Self)
    }

    /// It fails if no edge has that tag, or its inbox is full.
    pub fn send(&self, tag: Tag, meta: &RecvMeta, datagram: &[u8]) -> io::Result<usize> {
        let envelope =
            Envelope { from: meta.addr, to: meta.dst_ip, ecn: meta.ecn.map_or(0, |ecn| ecn as u8) };
        self.0.send_to(&[&serde_json::to_vec(&envelope)?, &b"\n"[..], datagram].concat(), &inbox_of(tag)?)
    }
}

impl Beacon {
    pub fn of(socket: &UdpSocket) -> io::Result<Self> {
        let name = SockAddr::unix(format!("\0selvedge-quic-reader-{}", rustix::fs::fstat(socket)?.st_ino))?;
        Ok(Self { name, probe: unix_socket()? })
    }

    /// It is held until the result is dropped.
    pub fn hold(&self) -> io::Result<Socket> {
        let socket = unix_socket()?;
        socket.bind(&self.name).map(|()| socket)
    }

    pub fn is_held(&self) -> bool {
        self.probe.connect(&self.name).is_ok()
    }
}

fn unix_socket() -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn inbox_of(tag: Tag) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0selvedge-quic-{}", hex::encode(tag)))
}

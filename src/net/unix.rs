//! Unix sockets. Once connected, one is driven as a `TcpStream`: both are a descriptor that takes the same calls,
//! and with one type no request pays for the choice. Options of TCP fail on it, and are passed over.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::TcpStream;

/// Whoever connects by a Unix socket is on this host.
pub const PEER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub fn as_stream(connected: impl Into<OwnedFd>) -> io::Result<TcpStream> {
    let stream = std::net::TcpStream::from(connected.into());
    stream.set_nonblocking(true)?;
    TcpStream::from_std(stream)
}

/// The caller sets the time limit.
pub async fn connect(path: &Path) -> io::Result<TcpStream> {
    TcpStream::from_std(connect_unregistered(path).await?)
}

/// The same, for a caller that will hand the socket to the runtime itself. It does not block.
pub async fn connect_unregistered(path: &Path) -> io::Result<std::net::TcpStream> {
    loop {
        match try_connect(path) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                tokio::time::sleep(Duration::from_millis(10)).await
            }
            result => return result,
        }
    }
}

/// A Unix socket connects at once or not at all. `ErrorKind::WouldBlock` means that the server's queue is full, where TCP
/// would wait.
pub fn try_connect(path: &Path) -> io::Result<std::net::TcpStream> {
    let socket = new_socket()?;
    match socket.connect(&SockAddr::unix(path)?) {
        // Servers remove the file when they stop.
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(io::Error::new(io::ErrorKind::ConnectionRefused, error))
        }
        connected => connected.map(|()| socket.into()),
    }
}

#[cfg(target_os = "linux")]
fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)
}

#[cfg(not(target_os = "linux"))]
fn new_socket() -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true).map(|()| socket)
}

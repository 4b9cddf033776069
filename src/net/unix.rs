//! Unix sockets. Once connected, one is driven as a `TcpStream`: both are a descriptor that takes the same calls,
//! and with one type no request pays for the choice. Options of TCP fail on it, and are passed over.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use tokio::net::{TcpStream, UnixStream};

/// Whoever connects by a Unix socket is on this host.
pub const PEER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub fn as_stream(connected: impl Into<OwnedFd>) -> io::Result<TcpStream> {
    let stream = std::net::TcpStream::from(connected.into());
    stream.set_nonblocking(true)?;
    TcpStream::from_std(stream)
}

/// The caller sets the time limit.
pub async fn connect(path: &Path) -> io::Result<TcpStream> {
    loop {
        match UnixStream::connect(path).await {
            // The server's queue is full, where TCP would wait.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                tokio::time::sleep(Duration::from_millis(10)).await
            }
            // Servers remove the file when they stop.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(io::Error::new(io::ErrorKind::ConnectionRefused, error));
            }
            connected => return as_stream(connected?.into_std()?),
        }
    }
}

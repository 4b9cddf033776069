//! Opening a listening socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::Listen;

pub const BACKLOG: i32 = 8192;

/// With `shares_port`, another socket of this user's may have the port, if that shares it too.
pub fn bind(place: &Listen, beside: &[Listen], shares_port: bool) -> io::Result<Socket> {
    let socket = match place {
        Listen::Unix(path) => bind_unix(path)?,
        Listen::Tcp(address) => {
            let socket = Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.set_reuse_port(shares_port)?;
            if address.is_ipv6() {
                // `[::]` takes IPv4 too, unless that is listed by itself.
                let mut others = beside.iter().filter_map(Listen::tcp);
                socket.set_only_v6(others.any(|other| other.is_ipv4() && other.port() == address.port()))?;
            }
            socket.bind(&(*address).into())?;
            socket
        }
    };
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// The UDP socket at a TCP socket's address.
pub fn bind_udp(beside: &Socket, shares_port: bool) -> io::Result<Socket> {
    let address = beside.local_addr()?;
    let socket = Socket::new(address.domain(), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(beside.only_v6()?)?;
    }
    // An edge that only finishes its responses shares its port. This one does not yet.
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shares_port)?;
    socket.bind(&address)?;
    socket.set_reuse_address(false)?;
    Ok(socket)
}

pub fn place_of(socket: &Socket) -> Option<Listen> {
    let address = socket.local_addr().ok()?;
    address.as_socket().map(Listen::Tcp).or_else(|| Some(Listen::Unix(address.as_pathname()?.into())))
}

/// The file outlives its process, so one that nobody listens on is replaced.
fn bind_unix(path: &Path) -> io::Result<Socket> {
    let address = SockAddr::unix(path)?;
    let new = || Socket::new(Domain::UNIX, Type::STREAM, None);
    if let Ok(found) = fs::symlink_metadata(path) {
        found
            .file_type()
            .is_socket()
            .then_some(())
            .ok_or(io::Error::other("a file that is no socket is there"))?;
        let probe = new()?;
        probe.set_nonblocking(true)?;
        if probe.connect(&address).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            fs::remove_file(path)?;
        }
    }
    let socket = new()?;
    socket.bind(&address)?;
    // As with a port, any local user may connect. The folder's permissions can narrow that.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(socket)
}

//! The listening sockets: taken over from an earlier process, from systemd or from before a reload where they match, or else bound.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use super::StartError;
use crate::config::{Config, Listen};
use crate::server;

/// How long a process that has just been told to stop has to let go of a port.
const BIND_TIMEOUT: Duration = Duration::from_secs(1);

/// It goes to the next release in an upgrade, so its names must stay.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Plain,
    Tls,
    /// UDP, at a TLS socket's address.
    Quic,
    /// UDP from systemd that no setting uses. It is kept for an upgrade that turns HTTP/3 on.
    UnusedQuic,
    /// TCP from systemd that no setting uses any more. It is kept for a reload that names it again.
    Unused,
    Admin,
    Compat,
    Peers,
    /// The two ends of the relay, by which earlier processes reach the one that serves.
    RelayIn,
    RelayOut,
}

impl Role {
    /// Those whose ports a reload can open and close.
    pub const SERVING: [Self; 5] = [Self::Plain, Self::Tls, Self::Quic, Self::Compat, Self::Admin];

    /// What is served at `place`, for the log.
    pub fn describe(self, place: &Listen) -> String {
        let (what, scheme) = match self {
            Self::Tls => ("listening", "https"),
            Self::Quic => ("HTTP/3", "udp"),
            Self::Compat => ("compat port", "http"),
            Self::Admin => ("admin API", "http"),
            _ => ("listening", "http"),
        };
        match place {
            Listen::Tcp(address) => format!("{what} on {scheme}://{address}"),
            socket => format!("{what} on {socket} for {scheme}"),
        }
    }

    fn is_udp(self) -> bool {
        matches!(self, Self::Quic | Self::UnusedQuic)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Label {
    pub role: Role,
    /// Its setting has port 0.
    pub is_any_port: bool,
    /// It is systemd's. If no setting names it and it is no UDP socket, it serves plain HTTP.
    pub is_activated: bool,
}

#[derive(Default)]
pub struct Ports(pub Vec<(Label, Socket)>);

impl Ports {
    pub fn open(config: &Config, mut inherited: Self) -> Result<Self, StartError> {
        let compat: Vec<_> = config.compat_ports().iter().map(|port| Listen::Tcp(port.listen)).collect();
        let peers: Vec<_> = config.cluster.iter().map(|cluster| Listen::Tcp(cluster.listen)).collect();
        let settings = [
            (Role::Plain, "server.listen (--listen)", &config.server.listen[..]),
            (Role::Tls, "tls.listen", &config.tls.listen),
            (Role::Admin, "admin.listen (--admin)", &[Listen::Tcp(config.admin.listen)]),
            (Role::Compat, "compat.listen", &compat),
            (Role::Peers, "cluster.listen", &peers),
        ];
        let wanted = settings.iter().flat_map(|(role, setting, places)| {
            places.iter().map(move |place| (*role, *setting, place, *places))
        });
        // Those that stay are taken first, so that `inherited` is left with the ones that are about to close.
        let wanted: Vec<_> = wanted.map(|wanted| (wanted, inherited.take(wanted.0, wanted.2))).collect();
        let all_places: Vec<_> =
            wanted.iter().map(|((_, setting, place, _), _)| (*setting, *place)).collect();
        let mut ports = Self::default();
        for ((role, setting, place, places), kept) in wanted {
            let is_any_port = place.tcp().is_some_and(|address| address.port() == 0);
            let has_quic = role == Role::Tls && config.tls.http3 && place.tcp().is_some();
            let (is_activated, socket) = match kept {
                Some((label, socket)) => (label.is_activated, socket),
                None if has_quic && is_any_port => (false, inherited.bind_pair(setting, place)?),
                None => {
                    let attempt = |shares| server::bind(place, places, shares);
                    let bound = inherited.bind_in_place_of_own(role, setting, place, attempt);
                    (false, bound.map_err(|error| clash_of(setting, place, &all_places).unwrap_or(error))?)
                }
            };
            if has_quic {
                ports.0.push(inherited.quic_beside(&socket, place)?);
            }
            ports.0.push((Label { role, is_any_port, is_activated }, socket));
        }
        for (label, socket) in inherited.0 {
            match label.role {
                Role::RelayIn | Role::RelayOut => ports.0.push((label, socket)),
                Role::Plain if label.is_activated => ports.0.push((label, socket)),
                Role::Quic | Role::UnusedQuic if label.is_activated => {
                    ports.0.push((Label { role: Role::UnusedQuic, ..label }, socket))
                }
                // It was for TLS or for operators, so it must not start to serve visitors in the clear.
                _ if label.is_activated => ports.0.push((Label { role: Role::Unused, ..label }, socket)),
                _ => {}
            }
        }
        if ports.of(Role::RelayIn).next().is_none() {
            let label = |role| Label { role, is_any_port: false, is_activated: false };
            let (relay_in, relay_out) = Socket::pair(Domain::UNIX, Type::DGRAM, None)?;
            ports.0.extend([(label(Role::RelayIn), relay_in), (label(Role::RelayOut), relay_out)]);
        }
        Ok(ports)
    }

    /// In the order of their setting.
    pub fn of(&self, role: Role) -> impl Iterator<Item = &Socket> {
        self.0.iter().filter(move |(label, _)| label.role == role).map(|(_, socket)| socket)
    }

    pub fn places(&self, role: Role) -> Vec<Listen> {
        self.of(role).filter_map(server::place_of).collect()
    }

    /// As `places`, without Unix sockets.
    pub fn addresses(&self, role: Role) -> Vec<SocketAddr> {
        self.places(role).iter().filter_map(Listen::tcp).collect()
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0
            .iter()
            .map(|(label, socket)| Ok((*label, socket.try_clone()?)))
            .collect::<io::Result<_>>()
            .map(Self)
    }

    /// Binds a port that one of these sockets may have at another address, as when `127.0.0.1:80` becomes `0.0.0.0:80`.
    /// Linux allows that only while both say that they share it. `attempt` is told whether to say so.
    fn bind_in_place_of_own(
        &self,
        role: Role,
        setting: &str,
        place: &Listen,
        attempt: impl Fn(bool) -> io::Result<Socket>,
    ) -> Result<Socket, StartError> {
        let port = |place: &Listen| place.tcp().map(|address| address.port());
        let has_the_port = |(label, socket): &&(Label, Socket)| {
            let held = server::place_of(socket).as_ref().and_then(port);
            label.role.is_udp() == role.is_udp() && held.is_some() && held == port(place)
        };
        let holders: Vec<_> = self.0.iter().filter(has_the_port).collect();
        // systemd's stay open whatever the file says.
        let shares = !holders.is_empty() && holders.iter().all(|(label, _)| !label.is_activated);
        let mut changed = vec![];
        for (_, socket) in holders.iter().filter(|_| shares) {
            if !socket.reuse_port()? {
                socket.set_reuse_port(true)?;
                changed.push(socket);
            }
        }
        let bound = bind(setting, place, !holders.is_empty(), || attempt(shares));
        for socket in changed.into_iter().chain(bound.iter().filter(|_| shares)) {
            socket.set_reuse_port(false)?;
        }
        bound
    }

    fn quic_beside(&mut self, tcp: &Socket, setting: &Listen) -> Result<(Label, Socket), StartError> {
        let place = server::place_of(tcp).unwrap_or_else(|| setting.clone());
        let (is_activated, socket) = match self.take(Role::Quic, &place) {
            Some((label, socket)) => (label.is_activated, socket),
            None => {
                let setting = "tls.http3, which needs it for UDP";
                (
                    false,
                    self.bind_in_place_of_own(Role::Quic, setting, &place, |shares| {
                        server::bind_udp(tcp, shares)
                    })?,
                )
            }
        };
        Ok((Label { role: Role::Quic, is_any_port: false, is_activated }, socket))
    }

    /// The kernel chooses a port that is free for TCP, and it may not be for UDP. The UDP socket is kept here.
    fn bind_pair(&mut self, setting: &str, place: &Listen) -> Result<Socket, StartError> {
        let (tcp, udp) = bind(setting, place, false, || {
            let tcp = server::bind(place, &[], false)?;
            server::bind_udp(&tcp, false).map(|udp| (tcp, udp))
        })?;
        self.0.push((Label { role: Role::Quic, is_any_port: false, is_activated: false }, udp));
        Ok(tcp)
    }

    fn take(&mut self, role: Role, wanted: &Listen) -> Option<(Label, Socket)> {
        let matches = |(label, socket): &(Label, Socket)| match (server::place_of(socket), wanted) {
            _ if label.role.is_udp() != role.is_udp() => false,
            (Some(Listen::Tcp(has)), Listen::Tcp(wanted)) if wanted.port() == 0 => {
                label.is_any_port && label.role == role && has.ip() == wanted.ip()
            }
            // `ListenStream=80` gives `[::]:80`, and `:80` here means `0.0.0.0:80`.
            (Some(Listen::Tcp(has)), Listen::Tcp(wanted))
                if label.is_activated && has.ip().is_unspecified() =>
            {
                has.port() == wanted.port() && wanted.ip().is_unspecified()
            }
            (_, Listen::Unix(path)) if !path.exists() => false,
            (has, wanted) => has.as_ref() == Some(wanted),
        };
        Some(self.0.remove(self.0.iter().position(matches)?))
    }
}

/// For a port that could not be bound: another setting that has the same number, which is the likely cause.
fn clash_of(setting: &str, place: &Listen, all: &[(&str, &Listen)]) -> Option<StartError> {
    let address = place.tcp().filter(|address| address.port() != 0)?;
    let overlaps = |other: SocketAddr| {
        other.port() == address.port()
            && (other == address || other.ip().is_unspecified() || address.ip().is_unspecified())
    };
    let (other, _) =
        all.iter().find(|(other, place)| *other != setting && place.tcp().is_some_and(overlaps))?;
    Some(StartError(format!(
        "cannot listen on {place} for {setting}, since {other} has the same port; change one of them"
    )))
}

/// `is_ours` says that the edge itself has the port.
fn bind<T>(
    setting: &str,
    place: &Listen,
    is_ours: bool,
    attempt: impl Fn() -> io::Result<T>,
) -> Result<T, StartError> {
    let started = Instant::now();
    loop {
        let error = match attempt() {
            Ok(socket) => return Ok(socket),
            Err(error) => error,
        };
        let advice = match (error.kind(), place) {
            (io::ErrorKind::AddrInUse, _) if is_ours => {
                "the edge has that port at another address, so restart it to change"
            }
            (io::ErrorKind::AddrInUse, _) if started.elapsed() < BIND_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(5));
                continue;
            }
            (io::ErrorKind::AddrInUse, _) => "stop the program that has the port, or change",
            (io::ErrorKind::PermissionDenied, Listen::Tcp(_)) => {
                "grant CAP_NET_BIND_SERVICE for ports below 1024, or change"
            }
            (io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound, _) => {
                "make its folder, writable by this user, or change"
            }
            _ => "check",
        };
        return Err(StartError(format!("cannot listen on {place}: {error}; {advice} {setting}")));
    }
}

//! Socket activation and readiness, for systemd. Without its variables, none of this does anything.

use std::io;

use listenfd::ListenFd;
use sd_notify::NotifyState;
use socket2::Socket;

use super::ports::{Label, Ports, Role};

/// It edits the environment, so call it before any thread starts.
pub fn activated_ports() -> io::Result<Ports> {
    let mut passed = ListenFd::from_env();
    let mut ports = Ports::default();
    for index in 0..passed.len() {
        let (role, socket) = match passed.take_tcp_listener(index) {
            Ok(listener) => (Role::Plain, listener.map(Socket::from)),
            Err(_) => match passed.take_udp_socket(index) {
                Ok(socket) => (Role::UnusedQuic, socket.map(Socket::from)),
                Err(_) => (Role::Plain, passed.take_unix_listener(index)?.map(Socket::from)),
            },
        };
        let label = Label { role, is_any_port: false, is_activated: true };
        ports.0.extend(socket.map(|socket| (label, socket)));
    }
    Ok(ports)
}

pub fn is_supervising() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

/// Says that the service is ready, and which process it now is.
pub fn announce(process: u32) {
    if let Err(error) = sd_notify::notify(&[NotifyState::MainPid(process), NotifyState::Ready]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

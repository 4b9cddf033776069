//! Starts accepting on the ports, and on the relay that leads to the same ones.

use std::io;
use std::sync::Arc;

use super::ports::{Ports, Role};
use crate::server::{self, Destination, Port, ServerContext, Workers, http3};

pub struct Listening<'a> {
    pub ports: &'a Ports,
    pub server: &'a Arc<ServerContext>,
    pub opened: Vec<(Port, &'a Workers)>,
}

impl<'a> Listening<'a> {
    /// `port` is given each socket's position in its setting, and its name on the relay.
    pub fn open(
        &mut self,
        role: Role,
        workers: &'a Workers,
        port: impl Fn(usize, Destination) -> Port,
    ) -> io::Result<()> {
        for (index, socket) in self.ports.of(role).enumerate() {
            let place = server::place_of(socket).map(|place| place.to_string()).unwrap_or_default();
            let port = port(index, Destination::Private(place));
            port.clone().open(socket.try_clone()?, workers, self.server)?;
            self.opened.push((port, workers));
        }
        Ok(())
    }

    pub fn open_quic(&self, port: &Port, workers: &Workers) -> io::Result<()> {
        self.ports
            .of(Role::Quic)
            .try_for_each(|socket| http3::open(socket.try_clone()?, port, workers, self.server))
    }

    pub fn open_relay(mut self, handover: axum::Router, workers: &'a Workers) -> io::Result<()> {
        self.opened.push((
            Port { beside_visitors: true, ..Port::private(handover, Destination::Handover) },
            workers,
        ));
        let accept = |socket: &socket2::Socket| {
            server::accept_relayed(socket.try_clone()?, &self.opened, workers.first(), self.server)
        };
        self.ports.of(Role::RelayIn).try_for_each(accept)
    }
}

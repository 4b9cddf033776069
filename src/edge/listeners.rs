//! The ports that are open. A reload opens those that its file adds and closes those that it drops. The others are left
//! alone, so they lose no connection.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use http::{StatusCode, header};
use parking_lot::{Mutex, MutexGuard};
use socket2::Socket;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::StartError;
use super::ports::{Ports, Role};
use crate::admin::Admin;
use crate::config::{CompatPort, Config, Listen};
use crate::server::{self, Destination, Port, RelayedPorts, ServerContext, Workers, http3};

pub struct Listeners {
    server: Arc<ServerContext>,
    admin: Arc<Admin>,
    workers: Workers,
    control: Workers,
    acceptor: TlsAcceptor,
    relayed: Arc<RelayedPorts>,
    /// Absent once the edge has let go of its ports.
    open: Mutex<Option<Open>>,
}

#[derive(Default)]
struct Open {
    ports: Ports,
    accepting: Vec<(Listener, CancellationToken)>,
}

/// One socket, and what is served on it.
#[derive(Clone, PartialEq)]
struct Listener {
    role: Role,
    place: Listen,
    /// It tells a socket from another at the same place.
    inode: u64,
    compat: Option<CompatPort>,
}

/// Sockets that are bound, and wait to be put in use. Dropping it changes nothing.
pub struct Bound<'a> {
    listeners: &'a Listeners,
    open: MutexGuard<'a, Option<Open>>,
    ports: Ports,
}

/// What `Bound::switch` has done, in words.
#[derive(Default)]
pub struct Switched {
    pub opened: Vec<String>,
    pub closed: Vec<String>,
}

impl Listeners {
    pub fn new(
        server: &Arc<ServerContext>,
        admin: &Arc<Admin>,
        workers: &Workers,
        control: &Workers,
    ) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            acceptor: server.certificates.acceptor()?,
            server: server.clone(),
            admin: admin.clone(),
            workers: workers.clone(),
            control: control.clone(),
            relayed: Arc::default(),
            open: Mutex::new(Some(Open::default())),
        }))
    }

    /// The port for other nodes. It opens before the rest, and only a restart changes it.
    pub fn open_for_peers(
        &self,
        ports: &Ports,
        router: axum::Router,
        tls: Option<TlsAcceptor>,
    ) -> io::Result<()> {
        for socket in ports.of(Role::Peers) {
            let place = server::place_of(socket).map(|place| place.to_string()).unwrap_or_default();
            let port = Port::private(router.clone(), Destination::Private(place));
            let port = Port { tls: tls.clone(), beside_visitors: true, ..port };
            self.accept(port, socket, &self.workers, &self.server.draining)?;
        }
        Ok(())
    }

    /// Starts accepting on every other port, and then on the relay that leads to the same ones.
    pub fn open_the_rest(&self, ports: &Ports, config: &Config) -> io::Result<()> {
        Bound { listeners: self, open: self.open.lock(), ports: ports.try_clone()? }.switch(config, || ())?;
        let handover = Port::private(self.admin.handover_router(), Destination::Handover);
        self.relayed.add(Port { beside_visitors: true, ..handover }, &self.workers, &self.server.draining);
        ports.of(Role::RelayIn).try_for_each(|socket| {
            server::accept_relayed(
                socket.try_clone()?,
                self.relayed.clone(),
                self.workers.first(),
                &self.server,
            )
        })
    }

    /// Binds what `config` adds. If any port cannot be had, none is changed.
    pub fn bind(&self, config: &Config) -> Result<Bound<'_>, StartError> {
        let open = self.open.lock();
        let ports = Ports::open(config, ports_of(&open)?)?;
        Ok(Bound { listeners: self, open, ports })
    }

    /// The sockets that are open now.
    pub fn ports(&self) -> io::Result<Ports> {
        ports_of(&self.open.lock())
    }

    /// Gives up the sockets, so that each closes when it stops accepting. No later reload changes them.
    pub fn release(&self) -> Ports {
        self.open.lock().take().unwrap_or_default().ports
    }

    fn start(&self, listener: &Listener, socket: &Socket, closing: &CancellationToken) -> io::Result<()> {
        let for_operators = |router| {
            let destination = Destination::Private(listener.place.to_string());
            self.accept(
                Port::private(self.refuse_once(closing, router), destination),
                socket,
                &self.control,
                closing,
            )
        };
        let with_tls = Port {
            is_udp_possible: listener.place.tcp().is_some(),
            ..Port::public(Some(self.acceptor.clone()))
        };
        match (listener.role, listener.compat) {
            (Role::Plain, _) => self.accept(Port::public(None), socket, &self.workers, closing),
            (Role::Tls, _) => self.accept(with_tls, socket, &self.workers, closing),
            (Role::Quic, _) => {
                http3::open(socket.try_clone()?, &with_tls, &self.workers, &self.server, closing)
            }
            (Role::Admin, _) => for_operators(self.admin.router()),
            (Role::Compat, Some(port)) => for_operators(self.admin.compat_router(port)),
            _ => Ok(()),
        }
    }

    /// A connection outlives its port. One for operators must not go on under settings that were meant for another address,
    /// such as an admin API that needs no token now that it is on loopback.
    fn refuse_once(&self, closing: &CancellationToken, router: axum::Router) -> axum::Router {
        let closing = closing.clone();
        let stopping = self.server.draining.clone();
        router.layer(middleware::from_fn(move |request: Request, next: Next| {
            let is_closed = closing.is_cancelled() && !stopping.is_cancelled();
            async move {
                if is_closed {
                    let error = axum::Json(serde_json::json!({ "error": "a reload has closed this port" }));
                    return (StatusCode::SERVICE_UNAVAILABLE, [(header::CONNECTION, "close")], error)
                        .into_response();
                }
                next.run(request).await
            }
        }))
    }

    fn accept(
        &self,
        port: Port,
        socket: &Socket,
        workers: &Workers,
        closing: &CancellationToken,
    ) -> io::Result<()> {
        self.relayed.add(port.clone(), workers, closing);
        port.open(socket.try_clone()?, workers, &self.server, closing)
    }
}

impl Bound<'_> {
    /// Closes the ports that `config` drops, calls `put_in_force`, and opens those that it adds. So no port ever serves
    /// under settings that were not written for it. Meanwhile the kernel queues the new ports' connections.
    pub fn switch(mut self, config: &Config, put_in_force: impl FnOnce()) -> io::Result<Switched> {
        let wanted = listeners_of(&self.ports, config);
        let mut accepting = self.open.take().unwrap_or_default().accepting;
        let mut switched = Switched::default();
        for (listener, closing) in
            accepting.extract_if(.., |(old, _)| wanted.iter().all(|(new, _)| new != old))
        {
            closing.cancel();
            switched.closed.push(listener.role.describe(&listener.place));
        }
        self.tell_where_visitors_connect(config);
        put_in_force();
        let mut started = Ok(());
        for (listener, socket) in wanted {
            if accepting.iter().all(|(open, _)| *open != listener) {
                let closing = self.listeners.server.draining.child_token();
                match self.listeners.start(&listener, socket, &closing) {
                    Ok(()) => {
                        switched.opened.push(listener.role.describe(&listener.place));
                        accepting.push((listener, closing));
                    }
                    Err(error) => {
                        closing.cancel();
                        started =
                            Err(io::Error::other(format!("cannot accept on {}: {error}", listener.place)));
                    }
                }
            }
        }
        *self.open = Some(Open { ports: self.ports, accepting });
        started.map(|()| switched)
    }

    fn tell_where_visitors_connect(&self, config: &Config) {
        let Listeners { server, admin, .. } = self.listeners;
        let first = |role| self.ports.addresses(role).first().copied();
        server.proxy.https_port.store(first(Role::Tls).as_ref().map_or(443, SocketAddr::port), Relaxed);
        let public = [Role::Plain, Role::Tls, Role::Admin].into_iter().find_map(first);
        *admin.public_address.lock() = public.unwrap_or(config.admin.listen);
    }
}

fn ports_of(open: &Option<Open>) -> io::Result<Ports> {
    open.as_ref().ok_or_else(|| io::Error::other("this process is stopping"))?.ports.try_clone()
}

fn listeners_of<'a>(ports: &'a Ports, config: &Config) -> Vec<(Listener, &'a Socket)> {
    let mut all = vec![];
    for role in Role::SERVING {
        let mut compat = config.compat_ports().into_iter().filter(|_| role == Role::Compat);
        for socket in ports.of(role) {
            // systemd can pass a Unix socket that has no path.
            let place = server::place_of(socket).unwrap_or_else(|| Listen::Unix("".into()));
            let inode = rustix::fs::fstat(socket).map_or(0, |file| file.st_ino);
            all.push((Listener { role, place, inode, compat: compat.next() }, socket));
        }
    }
    all
}

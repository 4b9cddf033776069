//! Reads a UDP socket, and hands each datagram to the thread whose connection it is.
//!
//! Only the edge that serves reads the socket. An edge that is finishing its responses still sends on it, and gets its
//! datagrams in an inbox: a Unix socket, in Linux's abstract namespace, that is named after its tag.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use quinn::udp::{EcnCodepoint, RecvMeta};
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::net::{UdpSocket, UnixDatagram};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::coop::consume_budget;

use super::ids::{Owner, Tag};
use super::socket::{Datagram, Udp};
use crate::server::Front;

/// How many reads one system call makes. The kernel may join one sender's datagrams up to `LONGEST`.
const BATCH: usize = 16;
const LONGEST: usize = 64 << 10;
/// No datagram that we take is longer, with its envelope.
const LONGEST_TAKEN: usize = 2 << 10;

pub struct Dispatcher {
    udp: Arc<Udp>,
    tag: Option<Tag>,
    threads: Vec<mpsc::Sender<Datagram>>,
    outbox: Socket,
}

/// A line of JSON before a datagram in an inbox. The two processes may be different releases.
#[derive(Serialize, Deserialize)]
struct Envelope {
    from: SocketAddr,
    to: Option<IpAddr>,
    ecn: u8,
}

/// For a socket that no setting uses any more, on which an earlier process may still have clients.
pub fn forward_only(socket: Socket, runtime: &Handle, front: &Front) -> io::Result<()> {
    let _context = runtime.enter();
    let dispatcher = Dispatcher::new(Udp::new(socket)?, None, vec![])?;
    let readable = dispatcher.readable()?;
    tokio::spawn(
        front
            .draining
            .clone()
            .run_until_cancelled_owned(async move { dispatcher.read_socket(readable).await }),
    );
    Ok(())
}

impl Dispatcher {
    pub fn new(udp: Arc<Udp>, tag: Option<Tag>, threads: Vec<mpsc::Sender<Datagram>>) -> io::Result<Self> {
        Ok(Self { udp, tag, threads, outbox: unix_socket()? })
    }

    /// It runs for as long as the runtime does.
    pub fn start(self, runtime: &Handle, front: Arc<Front>) -> io::Result<()> {
        let _context = runtime.enter();
        let (readable, inbox) = (self.readable()?, unix_socket()?);
        if let Some(Err(error)) = self.tag.map(|tag| inbox.bind(&inbox_of(tag)?)) {
            tracing::warn!(
                "an upgrade will cut off HTTP/3 responses, since a Unix socket cannot be named: {error}"
            );
        }
        let inbox = UnixDatagram::from_std(std::os::fd::OwnedFd::from(inbox).into())?;
        tokio::spawn(async move {
            let mut reading = Box::pin(self.read_socket(readable));
            front.draining.run_until_cancelled(&mut reading).await;
            if front.successor.get().is_some() {
                drop(reading);
                self.read_inbox(inbox).await;
            } else {
                // A process that is started meanwhile may now bind the port too, and the kernel then favours that one.
                SockRef::from(&self.udp.socket).set_reuse_address(true).ok();
                tokio::join!(reading, self.read_inbox(inbox));
            }
        });
        Ok(())
    }

    fn readable(&self) -> io::Result<UdpSocket> {
        UdpSocket::from_std(self.udp.socket.try_clone()?)
    }

    async fn read_socket(&self, socket: UdpSocket) {
        let (mut space, mut metas) = (vec![0; BATCH * LONGEST], [RecvMeta::default(); BATCH]);
        let mut buffers: Vec<_> = space.chunks_mut(LONGEST).map(IoSliceMut::new).collect();
        loop {
            let read = || self.udp.state.recv((&socket).into(), &mut buffers, &mut metas);
            // An error is that of one datagram.
            let count = socket.async_io(Interest::READABLE, read).await.unwrap_or(0);
            for (meta, buffer) in metas[..count].iter().zip(&buffers) {
                for datagram in buffer[..meta.len].chunks(meta.stride.max(1)) {
                    self.route(meta, datagram);
                    // This thread's own endpoint gets its turn before its queue is full.
                    consume_budget().await;
                }
            }
            consume_budget().await;
        }
    }

    async fn read_inbox(&self, inbox: UnixDatagram) {
        let mut buffer = [0; LONGEST_TAKEN];
        while let Ok(length) = inbox.recv(&mut buffer).await {
            let mut parts = buffer[..length].splitn(2, |byte| *byte == b'\n');
            if let (Some(Ok(Envelope { from, to, ecn })), Some(datagram)) =
                (parts.next().map(serde_json::from_slice), parts.next())
                && let Some(owner) = Owner::of(datagram)
            {
                let meta = RecvMeta {
                    addr: from,
                    dst_ip: to,
                    ecn: EcnCodepoint::from_bits(ecn),
                    ..RecvMeta::default()
                };
                self.hand_to_thread(owner, &meta, datagram);
            }
        }
    }

    fn route(&self, meta: &RecvMeta, datagram: &[u8]) {
        let Some(owner) = Owner::of(datagram).filter(|_| datagram.len() < LONGEST_TAKEN) else { return };
        // A tag that no inbox has is that of a new connection.
        if Some(owner.tag) == self.tag
            || self
                .forward(owner.tag, meta, datagram)
                .is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock)
        {
            self.hand_to_thread(owner, meta, datagram);
        }
    }

    fn hand_to_thread(&self, owner: Owner, meta: &RecvMeta, datagram: &[u8]) {
        if let Some(thread) = usize::from(owner.thread).checked_rem(self.threads.len()) {
            self.threads[thread].try_send(Datagram { meta: *meta, bytes: datagram.into() }).ok();
        }
    }

    fn forward(&self, tag: Tag, meta: &RecvMeta, datagram: &[u8]) -> io::Result<usize> {
        let envelope =
            Envelope { from: meta.addr, to: meta.dst_ip, ecn: meta.ecn.map_or(0, |ecn| ecn as u8) };
        self.outbox
            .send_to(&[&serde_json::to_vec(&envelope)?, &b"\n"[..], datagram].concat(), &inbox_of(tag)?)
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

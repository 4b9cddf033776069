//! Reads a UDP socket, and hands each datagram to the thread, or the edge, whose connection it is.
//!
//! The edge that serves reads the socket. One that has retired still sends on it, and gets its datagrams in its inbox.
//! It reads the socket itself only while no edge serves on it.

use std::future::pending;
use std::io::{self, IoSliceMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use quinn::udp::RecvMeta;
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout_at};

use super::ids::{Owner, Tag};
use super::sharing::{Beacon, Inbox, Outbox};
use super::socket::{Datagram, Udp};
use crate::server::ServerContext;

/// How many reads one system call makes. The kernel may join one sender's datagrams up to `LONGEST`.
const BATCH: usize = 16;
const LONGEST: usize = 64 << 10;
/// No datagram that we take is longer, with its envelope.
const LONGEST_TAKEN: usize = 2 << 10;
/// How often a retired edge looks for one that serves.
const LOOKING: Duration = Duration::from_millis(200);

pub struct Dispatcher {
    udp: Arc<Udp>,
    readable: UdpSocket,
    tag: Tag,
    threads: Vec<mpsc::Sender<Datagram>>,
    inbox: Inbox,
    outbox: Outbox,
    beacon: Beacon,
}

impl Dispatcher {
    /// Call it within the runtime that will run it.
    pub fn new(udp: Arc<Udp>, tag: Tag, threads: Vec<mpsc::Sender<Datagram>>) -> io::Result<Self> {
        let readable = UdpSocket::from_std(udp.socket.try_clone()?)?;
        let beacon = Beacon::of(&udp.socket)?;
        Ok(Self { udp, readable, tag, threads, inbox: Inbox::new(tag)?, outbox: Outbox::new()?, beacon })
    }

    /// It runs for as long as the runtime does.
    pub async fn run(self, server: Arc<ServerContext>) {
        let reading = async {
            let mut space = vec![0; BATCH * LONGEST];
            let serving = async {
                tokio::join!(self.hold_beacon(), async {
                    loop {
                        self.read_socket(&mut space).await;
                    }
                })
            };
            server.draining.run_until_cancelled(serving).await;
            if server.successor.get().is_some() {
                sleep(LOOKING).await;
            }
            self.read_while_nobody_serves(&mut space).await;
        };
        tokio::join!(reading, self.read_inbox(&server));
    }

    /// The edge before this one may not have let go of it yet.
    async fn hold_beacon(&self) {
        loop {
            if let Ok(_held) = self.beacon.hold() {
                // That edge may have ended while it took the socket for unread.
                SockRef::from(&self.udp.socket).set_reuse_address(false).ok();
                pending::<()>().await;
            }
            sleep(LOOKING).await;
        }
    }

    /// Meanwhile a process that is started may bind the port too, and the kernel then favours that one.
    async fn read_while_nobody_serves(&self, space: &mut [u8]) {
        loop {
            let is_alone = !self.beacon.is_held();
            let until = Instant::now() + LOOKING;
            SockRef::from(&self.udp.socket).set_reuse_address(is_alone).ok();
            if !is_alone {
                sleep(LOOKING).await;
            }
            while Instant::now() < until {
                timeout_at(until, self.read_socket(space)).await.ok();
            }
        }
    }

    /// Reads one batch.
    async fn read_socket(&self, space: &mut [u8]) {
        let (mut metas, mut parts) = ([RecvMeta::default(); BATCH], space.chunks_mut(LONGEST));
        let mut buffers: [_; BATCH] =
            std::array::from_fn(|_| IoSliceMut::new(parts.next().unwrap_or_default()));
        let read = || self.udp.state.recv((&self.readable).into(), &mut buffers, &mut metas);
        // An error is that of one datagram.
        let count = self.readable.async_io(Interest::READABLE, read).await.unwrap_or(0);
        for (meta, buffer) in metas[..count].iter().zip(&buffers) {
            for datagram in buffer[..meta.len].chunks(meta.stride.max(1)) {
                self.route(meta, datagram);
                // This thread's own endpoint gets its turn before its queue is full.
                consume_budget().await;
            }
        }
        consume_budget().await;
    }

    /// Until the edge retires, what comes here is discarded. Left unread, it would fill its sender's buffer.
    async fn read_inbox(&self, server: &ServerContext) {
        let mut buffer = [0; LONGEST_TAKEN];
        loop {
            if let Some((meta, datagram)) = self.inbox.receive(&mut buffer).await
                && let Some(owner) = Owner::of(datagram)
                && server.is_draining.load(Relaxed)
            {
                self.hand_to_thread(owner, &meta, datagram);
            }
            consume_budget().await;
        }
    }

    fn route(&self, meta: &RecvMeta, datagram: &[u8]) {
        let Some(owner) = Owner::of(datagram).filter(|_| datagram.len() < LONGEST_TAKEN) else { return };
        // A tag that no inbox has is that of a new connection.
        if owner.tag == self.tag || self.outbox.send(owner.tag, meta, datagram).is_err() {
            self.hand_to_thread(owner, meta, datagram);
        }
    }

    fn hand_to_thread(&self, owner: Owner, meta: &RecvMeta, datagram: &[u8]) {
        let thread = &self.threads[usize::from(owner.thread) % self.threads.len()];
        thread.try_send(Datagram { meta: *meta, bytes: datagram.into() }).ok();
    }
}

//! Who reads a UDP port.
//!
//! The edge that serves reads it on every thread. Its first thread has the socket that passes from one process to the
//! next. The others open their own beside that, and the kernel spreads clients over them by their addresses.
//!
//! An edge that has retired still sends on the first socket, and gets its datagrams in its inbox. It reads that socket
//! itself only while no edge serves on it. A port that a reload has dropped does the same, until it is closed.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::runtime::Handle;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::ids::Owner;
use super::reader::{LONGEST_TAKEN, Reader, Routes};
use super::sharing::{Beacon, Inbox};
use super::socket::Udp;
use crate::server::ServerContext;

/// How often a retired edge looks for one that serves.
const LOOKING: Duration = Duration::from_millis(200);

struct Dispatcher {
    udp: Arc<Udp>,
    routes: Arc<Routes>,
    inbox: Inbox,
    beacon: Beacon,
    closing: CancellationToken,
}

/// `runtimes` are those of the threads in `routes`. The port serves until `closing`, and is read until `closed`.
pub fn start(
    udp: Arc<Udp>,
    routes: Routes,
    runtimes: &[Handle],
    server: &Arc<ServerContext>,
    closing: &CancellationToken,
    closed: CancellationToken,
) -> io::Result<()> {
    let routes = Arc::new(routes);
    let others = (1..).zip(runtimes.iter().skip(1)).map(|(thread, runtime)| {
        let _context = runtime.enter();
        Ok((runtime, Reader::new(udp.open_beside()?, routes.clone(), Some(thread as u8))?))
    });
    let others = others.collect::<io::Result<Vec<_>>>().unwrap_or_else(|error| {
        tracing::info!("one thread reads all of HTTP/3, since the others cannot open its UDP port: {error}");
        vec![]
    });
    let home = (!others.is_empty()).then_some(0);
    for (runtime, mut reader) in others {
        runtime.spawn(closing.clone().run_until_cancelled_owned(async move { reader.read_forever().await }));
    }
    let _context = runtimes.first().map(Handle::enter);
    let reader = Reader::new(udp.clone(), routes.clone(), home)?;
    let dispatcher = Dispatcher {
        beacon: Beacon::of(&udp.socket)?,
        inbox: Inbox::new(routes.tag)?,
        udp,
        routes,
        closing: closing.clone(),
    };
    tokio::spawn(closed.run_until_cancelled_owned(dispatcher.run(reader, server.clone())));
    Ok(())
}

impl Dispatcher {
    async fn run(self, mut reader: Reader, server: Arc<ServerContext>) {
        let reading = async {
            let serving = async { tokio::join!(self.hold_beacon(), reader.read_forever()) };
            self.closing.run_until_cancelled(serving).await;
            if server.successor.get().is_some() {
                sleep(LOOKING).await;
            }
            self.read_while_nobody_serves(&mut reader).await;
        };
        tokio::join!(reading, self.read_inbox());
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
    async fn read_while_nobody_serves(&self, reader: &mut Reader) {
        loop {
            let is_alone = !self.beacon.is_held();
            let until = Instant::now() + LOOKING;
            SockRef::from(&self.udp.socket).set_reuse_address(is_alone).ok();
            if !is_alone {
                sleep(LOOKING).await;
            }
            while Instant::now() < until {
                timeout_at(until, reader.read_batch()).await.ok();
            }
        }
    }

    /// Until the edge retires, what comes here is discarded. Left unread, it would fill its sender's buffer.
    async fn read_inbox(&self) {
        let mut buffer = [0; LONGEST_TAKEN];
        loop {
            if let Some((meta, datagram)) = self.inbox.receive(&mut buffer).await
                && let Some(owner) = Owner::of(datagram)
                && self.closing.is_cancelled()
            {
                self.routes.hand_to_thread(owner.thread, &meta, datagram);
            }
            consume_budget().await;
        }
    }
}

//! The socket by which the copies in memory go from an edge that has retired to the one that serves.
//!
//! ```text
//!   old: the summary ─►  new
//!                    ◄─  UNDERSTOOD, and ACCEPTING just before it can hear of a purge
//!   old: the copies  ─►  once the new one serves
//! ```
//!
//! A release that knows nothing of this closes the socket, or offers none. Whatever goes wrong, the cost is misses.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;

use crate::config::Lineage;
use crate::origin::ConfigSnapshot;
use crate::purge::journal::Bookmark;
use crate::store::Store;
use crate::store::disk::Leftover;
use crate::store::handover::{self, Intake};

/// It changes only if a release must refuse what earlier ones send.
pub const FORMAT: u32 = 1;
const UNDERSTOOD: u8 = b'U';
const ACCEPTING: u8 = b'A';
const MAX_SUMMARY: u32 = 64 << 20;
const SUMMARY_TIMEOUT: Duration = Duration::from_secs(5);
/// Either side gives up if the other does nothing for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// What the copies were stored under. It goes to the next release, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub format: u32,
    pub routes: Vec<Lineage>,
    /// In a cluster, how far the log has been applied to them.
    pub bookmark: Option<Bookmark>,
    /// The identity of the disk's journal, if a disk was in use.
    pub journal: Option<u128>,
    pub leftovers: Vec<Leftover>,
    /// How far their times are ahead of the wall clock.
    pub lead: Duration,
}

/// The old edge's end.
pub struct Offer(tokio::net::UnixStream);

/// The new edge's end.
pub struct Incoming {
    pub summary: Summary,
    stream: UnixStream,
}

/// Ends a sender that is no longer waited for.
struct ShutOnDrop(Arc<UnixStream>);

impl Offer {
    /// Also gives the other end.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        Ok((Self(tokio::net::UnixStream::from_std(ours)?), theirs.into()))
    }

    /// Writes the summary while `starting` runs, which is what has it read.
    pub async fn introduce<T>(&mut self, summary: &Summary, starting: impl Future<Output = T>) -> T {
        let text = serde_json::to_vec(summary).unwrap_or_default();
        let writing = async {
            self.0.write_all(&[&(text.len() as u32).to_le_bytes(), &text[..]].concat()).await.ok();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = writing => never,
            started = starting => started,
        }
    }

    /// Whether a process that has been killed is known to have heard of no purge, which would have died with it.
    pub fn was_left_unused(self) -> bool {
        let mut said = [0; 2];
        let length = self.0.into_std().and_then(|mut stream| stream.read(&mut said));
        length.is_ok_and(|length| said[..length] == [UNDERSTOOD])
    }

    /// Resolves once the copies are sent, or cannot be. `give_back` returns freed memory to the system.
    pub async fn send(self, store: Arc<Store>, give_back: impl Fn() + Send + 'static) -> io::Result<()> {
        let stream = ShutOnDrop(Arc::new(blocking(self.0)?));
        let out = stream.0.clone();
        let (done, sent) = oneshot::channel();
        let send = move || {
            // Closing a socket with bytes unread would make the other end's last read fail.
            let answered = (&*out).read_exact(&mut [0; 2]);
            done.send(answered.and_then(|()| handover::send(&store, &*out, &give_back))).ok();
        };
        std::thread::Builder::new().name("selvedge-send".into()).spawn(send)?;
        sent.await.map_err(io::Error::other)?
    }
}

impl Incoming {
    pub async fn open(socket: OwnedFd) -> Option<Self> {
        let opened = tokio::time::timeout(SUMMARY_TIMEOUT, Self::read_summary(socket.into())).await;
        let opened = opened.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        opened.inspect_err(|error| tracing::warn!("the copies in memory are not kept: {error}")).ok()
    }

    async fn read_summary(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let mut stream = tokio::net::UnixStream::from_std(stream)?;
        let length = stream.read_u32_le().await?;
        let mut text = vec![];
        (&mut stream).take(length.min(MAX_SUMMARY).into()).read_to_end(&mut text).await?;
        let summary: Summary = serde_json::from_slice(&text)?;
        if summary.format != FORMAT {
            return Err(io::Error::other(format!("they have format {}", summary.format)));
        }
        stream.write_u8(UNDERSTOOD).await?;
        Ok(Self { summary, stream: blocking(stream)? })
    }

    /// From now on the old edge cannot keep its copies, should this one fail. With no `intake`, they are refused.
    pub fn accept(
        mut self,
        intake: Option<Intake>,
        snapshot: Arc<ArcSwap<ConfigSnapshot>>,
    ) -> io::Result<()> {
        // It fails only if the old process has died.
        self.stream.write_all(&[ACCEPTING]).ok();
        let Some(mut intake) = intake else { return Ok(()) };
        let stream = self.stream;
        let receive = move || {
            let received = intake.receive(stream, |meta| snapshot.load().learn_stored_path(meta));
            let Intake { taken, offered, .. } = intake;
            drop(intake);
            match received {
                Ok(()) => tracing::info!("memory took over {taken} of {offered} copies"),
                Err(error) => tracing::warn!("memory took over {taken} copies, and no more: {error}"),
            }
        };
        std::thread::Builder::new().name("selvedge-receive".into()).spawn(receive).map(drop)
    }
}

impl Drop for ShutOnDrop {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Both).ok();
    }
}

fn blocking(stream: tokio::net::UnixStream) -> io::Result<UnixStream> {
    let stream = stream.into_std()?;
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(STALL_TIMEOUT))?;
    stream.set_write_timeout(Some(STALL_TIMEOUT))?;
    Ok(stream)
}

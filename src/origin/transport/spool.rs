//! A request body that is kept in a temporary file until all of it has arrived. The file has no name, so nothing is left
//! behind.

use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use crate::net::descriptors::{self, Descriptor, is_our_shortage};
use crate::observe::Reason;

/// The most for one body, and for all of them together.
pub const MAX_SPOOLED: u64 = 512 << 20;
const MAX_IN_ALL: u64 = 2 << 30;
const PIECE: usize = 64 << 10;

static IN_ALL: AtomicU64 = AtomicU64::new(0);

pub struct Spool {
    file: tokio::fs::File,
    written: u64,
    /// How much is still to be read.
    pub left: u64,
    _descriptor: Descriptor,
}

impl Spool {
    pub async fn new() -> Result<Self, Reason> {
        let _descriptor = descriptors::for_file().map_err(failed)?;
        let file = tokio::task::spawn_blocking(tempfile::tempfile).await.map_err(|_| Reason::Overloaded)?;
        Ok(Self { file: tokio::fs::File::from_std(file.map_err(failed)?), written: 0, left: 0, _descriptor })
    }

    pub async fn write(&mut self, data: &[u8]) -> Result<(), Reason> {
        let length = data.len() as u64;
        self.written += length;
        let in_all = IN_ALL.fetch_add(length, Relaxed) + length;
        if self.written > MAX_SPOOLED {
            return Err(Reason::BodyTooLarge);
        }
        if in_all > MAX_IN_ALL {
            tracing::warn!(
                "an upload is refused, since others for PHP already fill 2 GiB of temporary files"
            );
            return Err(Reason::Overloaded);
        }
        self.file.write_all(data).await.map_err(failed)
    }

    /// Ends the writing.
    pub async fn rewind(&mut self) -> Result<(), Reason> {
        self.left = self.written;
        self.file.flush().await.map_err(failed)?;
        self.file.rewind().await.map(drop).map_err(failed)
    }

    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if self.left == 0 {
            return Poll::Ready(Ok(None));
        }
        let mut piece = BytesMut::with_capacity(PIECE);
        // The file keeps a read that is under way, so this may be begun again.
        if ready!(Pin::new(&mut pin!(self.file.read_buf(&mut piece))).poll(context))? == 0 {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        self.left = self.left.saturating_sub(piece.len() as u64);
        Poll::Ready(Ok(Some(piece.freeze())))
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        IN_ALL.fetch_sub(self.written, Relaxed);
    }
}

fn failed(error: io::Error) -> Reason {
    let advice = if is_our_shortage(&error) {
        "raise the limit on open files"
    } else {
        "set TMPDIR to a folder with room"
    };
    tracing::warn!("cannot keep an upload for PHP in {}: {error}; {advice}", std::env::temp_dir().display());
    Reason::Overloaded
}

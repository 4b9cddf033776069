//! A temporary file that holds a body between PHP and a visitor who is slower. It has no name, so nothing is left behind.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::net::descriptors::{self, Descriptor};

/// The most for one body.
pub const MAX_SPOOLED: u64 = 512 << 20;
const PIECE: u64 = 64 << 10;

/// The bytes in all spools.
static IN_ALL: AtomicU64 = AtomicU64::new(0);

pub struct Spool {
    file: File,
    length: AtomicU64,
    /// It takes no more once all spools together have this much.
    max_in_all: u64,
    _descriptor: Descriptor,
}

#[derive(Debug, thiserror::Error)]
pub enum Full {
    #[error("it has over 512 MiB")]
    TooLarge,
    #[error("the temporary files of others have reached their limit")]
    NoRoom,
    #[error("{0}; check TMPDIR, which is {folder}", folder = std::env::temp_dir().display())]
    Failed(#[from] io::Error),
}

/// A part of a spool, to be read once.
pub struct Spooled {
    spool: Arc<Spool>,
    left: Range<u64>,
    reading: Option<JoinHandle<io::Result<Vec<u8>>>>,
}

impl Spool {
    pub async fn for_upload() -> Result<Arc<Self>, Full> {
        Self::new(2 << 30).await
    }

    /// An answer can do without one, so answers leave half of the room to uploads.
    pub async fn for_answer() -> Result<Arc<Self>, Full> {
        Self::new(1 << 30).await
    }

    async fn new(max_in_all: u64) -> Result<Arc<Self>, Full> {
        let _descriptor = descriptors::for_file()?;
        let file = spawn_blocking(tempfile::tempfile).await.map_err(io::Error::other)??;
        Ok(Arc::new(Self { file, length: 0.into(), max_in_all, _descriptor }))
    }

    pub async fn append(self: &Arc<Self>, data: Bytes) -> Result<Spooled, Full> {
        let added = data.len() as u64;
        let start = self.length.load(Relaxed);
        if start + added > MAX_SPOOLED {
            return Err(Full::TooLarge);
        }
        let grown = |in_all: u64| Some(in_all + added).filter(|grown| *grown <= self.max_in_all);
        IN_ALL.fetch_update(Relaxed, Relaxed, grown).map_err(|_| Full::NoRoom)?;
        self.length.store(start + added, Relaxed);
        let this = self.clone();
        spawn_blocking(move || this.file.write_all_at(&data, start)).await.map_err(io::Error::other)??;
        Ok(Spooled { spool: self.clone(), left: start..start + added, reading: None })
    }

    pub fn whole(self: Arc<Self>) -> Spooled {
        Spooled { left: 0..self.length.load(Relaxed), spool: self, reading: None }
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        IN_ALL.fetch_sub(*self.length.get_mut(), Relaxed);
    }
}

impl Spooled {
    pub fn left(&self) -> u64 {
        self.left.end - self.left.start
    }

    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        let length = self.left().min(PIECE);
        if length == 0 {
            return Poll::Ready(Ok(None));
        }
        let reading = self.reading.get_or_insert_with(|| {
            let spool = self.spool.clone();
            let start = self.left.start;
            spawn_blocking(move || {
                let mut piece = vec![0; length as usize];
                spool.file.read_exact_at(&mut piece, start).map(|()| piece)
            })
        });
        let piece = ready!(std::pin::Pin::new(reading).poll(context));
        self.reading = None;
        self.left.start += length;
        Poll::Ready(Ok(Some(piece.map_err(io::Error::other)??.into())))
    }
}

//! A body that memory has no room for, read from its open file a little at a time. The file never
//! changes, and outlives its deletion while it is open.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::net::BlockingCalls;
use crate::net::descriptors::{self, Descriptor};

pub const CHUNK: u64 = 32 << 10;
/// It is too late for a miss, and a response that is broken off is worse than one that pauses.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub struct FileBody {
    pub length: u64,
    file: File,
    start: u64,
    /// The disk's reads, and this file's subject among them.
    reads: (Arc<BlockingCalls>, u64),
    _descriptor: Descriptor,
}

impl FileBody {
    /// The body at `start`, if it has the checksum `sum`. It blocks.
    pub fn verified(
        file: File,
        start: u64,
        length: u64,
        sum: u32,
        reads: (Arc<BlockingCalls>, u64),
    ) -> io::Result<Option<Self>> {
        let this = Self { length, file, start, reads, _descriptor: descriptors::for_file()? };
        let mut hasher = crc32fast::Hasher::new();
        for offset in (0..length).step_by(CHUNK as usize) {
            hasher.update(&this.read_blocking(offset..length)?);
        }
        Ok((hasher.finalize() == sum).then_some(this))
    }

    /// The start of `range`.
    pub async fn read(self: Arc<Self>, range: Range<u64>) -> io::Result<Bytes> {
        let (reads, subject) = self.reads.clone();
        let read = reads.run(subject, reads.clock.now() + READ_TIMEOUT, move || self.read_blocking(range));
        read.await.ok_or(io::ErrorKind::TimedOut)?
    }

    fn read_blocking(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut chunk = vec![0; CHUNK.min(range.end - range.start) as usize];
        self.file.read_exact_at(&mut chunk, self.start + range.start)?;
        Ok(chunk.into())
    }
}

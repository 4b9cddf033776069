//! A body that memory has no room for, read from its open file a little at a time. The file never
//! changes, and outlives its deletion while it is open.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use crate::net::descriptors::{self, Descriptor};

pub const CHUNK: u64 = 32 << 10;

pub struct FileBody {
    pub length: u64,
    file: File,
    start: u64,
    _descriptor: Descriptor,
}

impl FileBody {
    /// The body at `start`, if it has the checksum `sum`. It blocks.
    pub fn verified(file: File, start: u64, length: u64, sum: u32) -> io::Result<Option<Self>> {
        let this = Self { length, file, start, _descriptor: descriptors::for_file()? };
        let mut hasher = crc32fast::Hasher::new();
        for offset in (0..length).step_by(CHUNK as usize) {
            hasher.update(&this.read_blocking(offset..length)?);
        }
        Ok((hasher.finalize() == sum).then_some(this))
    }

    /// The start of `range`.
    pub async fn read(self: Arc<Self>, range: Range<u64>) -> io::Result<Bytes> {
        tokio::task::spawn_blocking(move || self.read_blocking(range)).await?
    }

    fn read_blocking(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut chunk = vec![0; CHUNK.min(range.end - range.start) as usize];
        self.file.read_exact_at(&mut chunk, self.start + range.start)?;
        Ok(chunk.into())
    }
}

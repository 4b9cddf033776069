//! One file in memory that holds many runs of bytes, so that together they take one descriptor.
//!
//! A socket refers to the file's pages until its client has them. So a place is never written twice, and freeing
//! it only takes its pages out of the file.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

/// The largest huge page that Linux may use for the file. Freeing only part of one would zero bytes in place.
/// The gaps take no memory.
const ALIGNMENT: u64 = 512 << 20;

#[derive(Default)]
pub struct MemoryFile {
    file: Option<Arc<File>>,
    end: u64,
}

/// Its pages are freed when it is dropped.
pub struct Extent {
    pub file: Arc<File>,
    pub start: u64,
    /// The memory that it takes, which may be a whole huge page for a few bytes.
    pub weight: usize,
    length: u64,
}

impl MemoryFile {
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        // Once it is empty it is begun again, since a limit on the size of files may leave few places.
        if self.file.take_if(|file| Arc::strong_count(file) == 1).is_some() {
            self.end = 0;
        }
        let start = self.end;
        let length = (bytes.len() as u64).next_multiple_of(ALIGNMENT);
        // Writing past this limit raises a signal, which would end a program that embeds us.
        if start + length > rlimit::getrlimit(rlimit::Resource::FSIZE)?.0.min(i64::MAX as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(create()?)),
        };
        self.end += length;
        let allocated = || file.metadata().map(|metadata| metadata.blocks() as usize * 512);
        let mut extent = Extent { file: file.clone(), start, weight: 0, length };
        let before = allocated()?;
        file.write_all_at(bytes, start)?;
        extent.weight = allocated()?.saturating_sub(before).max(bytes.len());
        Ok(extent)
    }
}

#[cfg(target_os = "linux")]
impl Drop for Extent {
    fn drop(&mut self) {
        use rustix::fs::{FallocateFlags, fallocate};
        fallocate(
            &self.file,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            self.start,
            self.length,
        )
        .ok();
    }
}

#[cfg(target_os = "linux")]
fn create() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("selvedge-mirror", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn create() -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(target_os = "linux")]
#[test]
fn bytes_that_are_on_their_way_outlast_their_extent() {
    use std::io::Read;

    let mut memory = MemoryFile::default();
    let (sender, mut receiver) = std::os::unix::net::UnixStream::pair().unwrap();
    let first = memory.append(&[1; 40_000]).unwrap();
    assert!(first.weight > 40_000);
    let file = first.file.clone();
    assert_eq!(rustix::fs::sendfile(&sender, &file, Some(&mut { first.start }), 40_000), Ok(40_000));
    drop((first, sender));
    assert_eq!(file.metadata().unwrap().blocks(), 0);
    assert_eq!(memory.append(&[2; 40_000]).unwrap().start, ALIGNMENT);
    drop(file);
    assert_eq!(memory.append(&[3; 40_000]).unwrap().start, 0);
    let mut received = vec![];
    receiver.read_to_end(&mut received).unwrap();
    assert!(received == [1; 40_000]);
}

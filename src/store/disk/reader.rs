//! Reads a file from its start, either as usual or only as far as the kernel has it in memory. The
//! second kind never waits for the disk, so it may run on a request's thread, which spares two thread switches.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub struct Reader {
    pub file: File,
    pub may_block: bool,
}

impl Reader {
    pub fn blocking(file: File) -> Self {
        Self { file, may_block: true }
    }

    #[cfg(target_os = "linux")]
    pub fn if_cached(path: &Path) -> Option<Self> {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
        // Noting the time of access would be a write. Opening can wait too, as for another program's lease.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOATIME | OFlags::NONBLOCK;
        let file = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED).ok()?;
        Some(Self { file: file.into(), may_block: false })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn if_cached(_: &Path) -> Option<Self> {
        None
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(target_os = "linux")]
        if !self.may_block {
            use rustix::io::{ReadWriteFlags, preadv2};
            // This offset means the file's own position.
            return Ok(preadv2(
                &self.file,
                &mut [io::IoSliceMut::new(buffer)],
                u64::MAX,
                ReadWriteFlags::NOWAIT,
            )?);
        }
        self.file.read(buffer)
    }
}

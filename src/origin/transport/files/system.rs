//! Linux's calls that refuse symbolic links, or that fail rather than wait for the disk. Where one is lacking, it fails
//! with `ErrorKind::Unsupported`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::OFlags;

/// With `Never`, a call fails with `ErrorKind::WouldBlock` if it would have to wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Never,
    ForDisk,
}

#[cfg(target_os = "linux")]
pub const ONLY_PATH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
pub const ONLY_PATH: OFlags = OFlags::empty();

#[cfg(target_os = "linux")]
pub fn open(path: &Path, flags: OFlags, follows_links: bool, wait: Wait) -> io::Result<File> {
    use rustix::fs::{CWD, Mode, ResolveFlags, openat2};
    let mut resolve = ResolveFlags::empty();
    resolve.set(ResolveFlags::NO_SYMLINKS, !follows_links);
    resolve.set(ResolveFlags::CACHED, wait == Wait::Never);
    openat2(CWD, path, flags, Mode::empty(), resolve).map(File::from).map_err(as_error)
}

#[cfg(target_os = "linux")]
pub fn read_cached(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    use rustix::io::{ReadWriteFlags, preadv2};
    preadv2(file, &mut [io::IoSliceMut::new(bytes)], offset, ReadWriteFlags::NOWAIT).map_err(as_error)
}

/// An old kernel, a sandbox and a file system each have their own way to say that they lack a call or a flag.
#[cfg(target_os = "linux")]
fn as_error(errno: rustix::io::Errno) -> io::Error {
    use rustix::io::Errno;
    match errno {
        Errno::NOSYS | Errno::PERM | Errno::INVAL | Errno::OPNOTSUPP => ErrorKind::Unsupported.into(),
        other => other.into(),
    }
}

#[cfg(not(target_os = "linux"))]
pub fn open(_: &Path, _: OFlags, _: bool, _: Wait) -> io::Result<File> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub fn read_cached(_: &File, _: &mut [u8], _: u64) -> io::Result<usize> {
    Err(ErrorKind::Unsupported.into())
}

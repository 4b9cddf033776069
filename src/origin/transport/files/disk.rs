//! Looking at paths in a root, and opening what was found. Each call can be made in two ways: at once, as far as the
//! kernel has the answer in memory, or on a thread that may wait for the disk.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::system::{self, Wait};
use crate::config::account;
use crate::net::descriptors::is_our_shortage;
use crate::policy::request::try_files::{Entry, Target};

/// What tells one content of a file from another. The time of change cannot be set by a program, so this differs even
/// after a deployment that keeps sizes and dates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version {
    pub length: u64,
    /// Seconds and nanoseconds, as is `changed`.
    pub modified: (i64, i64),
    pub changed: (i64, i64),
    pub inode: u64,
}

#[derive(Debug)]
pub struct Found {
    /// It has no symbolic link in it.
    pub real_path: PathBuf,
    pub version: Version,
}

/// The looks for one request.
pub struct Lookup {
    /// The root. It is without symbolic links once a file has been found.
    pub folder: PathBuf,
    is_real: bool,
    wait: Wait,
}

impl Version {
    pub fn of(file: &Metadata) -> Self {
        Self {
            length: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
            inode: file.ino(),
        }
    }
}

impl Lookup {
    pub fn new(folder: &Path, wait: Wait) -> Self {
        Self { folder: folder.to_owned(), is_real: false, wait }
    }

    /// `path` starts with a slash, and has no `..`.
    pub fn look(&mut self, path: &[u8]) -> io::Result<Entry<Found>> {
        match self.stat(path) {
            Ok((_, found, _)) if found.is_dir() => Ok(Entry::Folder),
            Ok((real_path, found, target)) if found.is_file() => {
                Ok(Entry::File(Found { real_path, version: Version::of(&found) }, target))
            }
            Ok(_) => Ok(Entry::Missing),
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::LOOP | Errno::ILSEQ) => {
                    Ok(Entry::Missing)
                }
                Some(Errno::ACCESS) => Ok(Entry::Unreadable),
                _ => Err(error),
            },
        }
    }

    /// Tells a file that is missing from a root that is.
    pub fn check_root(&self) -> io::Result<()> {
        match self.wait {
            Wait::Never => {
                cached(&self.folder.join("."), true).map(drop).map_err(|_| ErrorKind::WouldBlock.into())
            }
            Wait::ForDisk => account::enter_folder(&self.folder),
        }
    }

    fn stat(&mut self, path: &[u8]) -> io::Result<(PathBuf, Metadata, Target)> {
        let whole = PathBuf::from(OsStr::from_bytes(&[self.folder.as_os_str().as_bytes(), path].concat()));
        if self.wait == Wait::Never {
            match cached(&whole, false) {
                Ok(opened) => return Ok((whole, opened.metadata()?, Target::Itself)),
                // Once this has passed, the kernel has every name on the way in memory.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
                    drop(cached(&whole, true)?)
                }
                Err(error) => return Err(error),
            }
        }
        if !self.is_real {
            // It may be a link to the current release, which a deployment moves.
            self.folder = fs::canonicalize(&self.folder)?;
            self.is_real = true;
            return self.stat(path);
        }
        let real_path = fs::canonicalize(&whole)?;
        let from_root = |inside: &Path| Path::new("/").join(inside).into_os_string().into_vec();
        let target = match real_path.strip_prefix(&self.folder) {
            _ if real_path == whole => Target::Itself,
            Ok(inside) => Target::Inside(from_root(inside)),
            Err(_) => {
                let rest = self.folder.ancestors().find_map(|shared| real_path.strip_prefix(shared).ok());
                Target::Outside(from_root(rest.unwrap_or(&real_path)))
            }
        };
        let found = fs::symlink_metadata(&real_path)?;
        Ok((real_path, found, target))
    }
}

/// Opens what `Lookup` has found. It fails if a symbolic link has since been put in its path.
pub fn open(real_path: &Path, wait: Wait) -> io::Result<File> {
    // Opening a pipe would wait for its writer.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOFOLLOW;
    match system::open(real_path, flags, false, wait) {
        Err(error) if error.kind() == ErrorKind::Unsupported && wait == Wait::ForDisk => {
            Ok(rustix::fs::open(real_path, flags, Mode::empty())?.into())
        }
        opened => opened.map_err(or_would_block),
    }
}

/// Up to `length` bytes from `offset` on. There are none only at the file's end.
pub fn read(file: &File, offset: u64, length: usize, wait: Wait) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let count = match wait {
        Wait::Never => system::read_cached(file, &mut bytes, offset).map_err(or_would_block)?,
        Wait::ForDisk => std::os::unix::fs::FileExt::read_at(file, &mut bytes, offset)?,
    };
    bytes.truncate(count);
    Ok(bytes)
}

/// A handle that is good only for its metadata.
fn cached(path: &Path, follows_links: bool) -> io::Result<File> {
    match system::open(path, system::ONLY_PATH | OFlags::CLOEXEC, follows_links, Wait::Never) {
        Err(error) if is_our_shortage(&error) => Err(ErrorKind::WouldBlock.into()),
        opened => opened.map_err(or_would_block),
    }
}

/// A system that cannot promise not to wait is asked on another thread.
fn or_would_block(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::Unsupported { ErrorKind::WouldBlock.into() } else { error }
}

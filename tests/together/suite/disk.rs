//! A disk that is slow or fails, made by changing the files under a running edge.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, RenameFlags, mknodat, renameat_with};
use rustix::process::Pid;

use super::steps::DiskFault;

/// A file must fit in a pipe, with room to spare.
const LARGEST_SLOW_FILE: usize = 3000;

/// A FIFO that stands in for an object's file. A read of it waits until `release`.
pub struct SlowFile {
    path: PathBuf,
    /// Where the real file is meanwhile.
    aside: PathBuf,
    bytes: Vec<u8>,
    /// While this is open, the edge can open the FIFO without waiting, as it could a file.
    fifo: File,
}

impl SlowFile {
    /// Replaces every small object's file in a disk's folder.
    pub fn replace_all(folder: &Path) -> Vec<Self> {
        object_files(folder).into_iter().filter_map(|path| Self::replace(folder, path)).collect()
    }

    /// `None` if the file is large, or the edge has deleted it meanwhile.
    fn replace(folder: &Path, path: PathBuf) -> Option<Self> {
        let bytes = fs::read(&path).ok().filter(|bytes| bytes.len() <= LARGEST_SLOW_FILE)?;
        let aside = folder.with_file_name(format!("aside-{}", fastrand::u64(..)));
        mknodat(CWD, &aside, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
        let fifo =
            File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&aside).unwrap();
        exchange(&aside, &path).then_some(Self { path, aside, bytes, fifo })
    }

    pub fn is_any_open_in(files: &[Self], process: Pid) -> bool {
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        let fifos: Vec<_> = files.iter().map(|file| identity(file.fifo.metadata().unwrap())).collect();
        let descriptors = fs::read_dir(format!("/proc/{}/fd", process.as_raw_nonzero())).unwrap().flatten();
        descriptors
            .filter_map(|entry| fs::metadata(entry.path()).ok())
            .any(|open| fifos.contains(&identity(open)))
    }

    /// Puts the real file back. The first reader that waits gets its bytes. Any other gets zeros, as from a damaged
    /// file, for as long as the result is kept.
    pub fn release(mut self) -> File {
        exchange(&self.aside, &self.path);
        self.bytes.resize(4096, 0);
        self.fifo.write_all(&self.bytes).unwrap();
        self.fifo
    }
}

/// The edge goes on changing its folder, so a file that has gone meanwhile is no error here.
pub fn cause(fault: DiskFault, folder: &Path) {
    match fault {
        DiskFault::DamagedFiles => {
            for (index, path) in object_files(folder).iter().enumerate() {
                damage(path, index).ok();
            }
        }
        DiskFault::FailingWrites => {
            // Every object is first written under this name, which a folder now takes.
            let draft = folder.join("selvedge-draft");
            crate::support::until("the draft's name is taken", || {
                fs::create_dir(&draft).ok();
                draft.is_dir() || !folder.exists()
            });
        }
        DiskFault::DeletedFolder => {
            crate::support::until("the folder is deleted", || {
                fs::remove_dir_all(folder).is_ok() || !folder.exists()
            });
        }
    }
}

fn damage(path: &Path, index: usize) -> std::io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    let length = file.metadata()?.len();
    let flip = |offset: u64| {
        let mut byte = [0];
        file.read_exact_at(&mut byte, offset)?;
        file.write_all_at(&[byte[0] ^ 1], offset)
    };
    match index % 5 {
        0 => flip(length.saturating_sub(1)),
        1 => flip(length / 2),
        2 => file.set_len(length / 2),
        3 => fs::remove_file(path),
        _ => fs::remove_dir_all(path.parent().unwrap()),
    }
}

/// Swaps two files at once. It fails if one has gone, so a file that the edge has deleted never comes back.
fn exchange(first: &Path, second: &Path) -> bool {
    renameat_with(CWD, first, CWD, second, RenameFlags::EXCHANGE).is_ok()
}

fn object_files(folder: &Path) -> Vec<PathBuf> {
    let pattern = format!("{}/objects/*/*.selvedge", glob::Pattern::escape(folder.to_str().unwrap()));
    glob::glob(&pattern).unwrap().flatten().collect()
}

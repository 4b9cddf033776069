//! `serve --watch`: notices that the configuration, or a file that it names, has changed.
//!
//! It polls, since Kubernetes changes a mounted file by moving a link to its folder, which no watch on the file shows.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::{Config, Overrides};

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Watch {
    file: PathBuf,
    overrides: Overrides,
    named_paths: BTreeSet<PathBuf>,
    /// The files as they were just before they were last read.
    read: Versions,
}

#[derive(PartialEq)]
struct Versions {
    /// The digest of the file and of those that it includes, or why they cannot be read.
    settings: Result<String, String>,
    named: BTreeMap<PathBuf, FileVersion>,
}

#[derive(PartialEq)]
struct FileVersion {
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

impl Watch {
    /// Call it before the file is read, so that no change can come between the two unnoticed.
    pub fn new(file: PathBuf, overrides: Overrides) -> Self {
        // Taken first, for the same reason.
        let settings = digest(&file);
        let named_paths = Config::paths_named_in(&file, overrides.clone());
        let read = Versions { settings, named: file_versions(&named_paths) };
        Self { file, overrides, named_paths, read }
    }

    /// Resolves when the files should be read again. They must first stay the same for an interval, since one
    /// that is half written may be valid and yet lack a guard. That is no help if its writer pauses for longer.
    pub async fn changed(&mut self) {
        let mut before = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            let now = Versions { settings: digest(&self.file), named: file_versions(&self.named_paths) };
            if now != self.read && before.as_ref() == Some(&now) {
                *self = Self::new(self.file.clone(), self.overrides.clone());
                return;
            }
            before = Some(now);
        }
    }
}

fn digest(file: &Path) -> Result<String, String> {
    Config::digest_of(file).map_err(|error| error.to_string())
}

/// Folders are left out, since the disk's and ACME's change by the edge's own work.
fn file_versions(paths: &BTreeSet<PathBuf>) -> BTreeMap<PathBuf, FileVersion> {
    let version = |path: &PathBuf| {
        let file = path.metadata().ok().filter(|found| found.is_file())?;
        let changed = (file.ctime(), file.ctime_nsec());
        Some((path.clone(), FileVersion { inode: file.ino(), length: file.len(), changed }))
    };
    paths.iter().filter_map(version).collect()
}

//! The cache's folder, and the names of its files. A name says all that the index needs, so loading
//! the index opens no file; and a file with any other kind of name is not ours and is never touched.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::config::Lineage;
use crate::policy::Key;

pub const SHARDS: usize = 256;
const FORMAT: u32 = 1;
const MARKER: &str = "selvedge-format";
const SUFFIX: &str = ".selvedge";
const ROUTES: &str = "selvedge-routes.json";
const COOKIE_NAMES: &str = "selvedge-cookies.json";
const DRAFT: &str = "selvedge-draft";
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Folder {
    pub root: PathBuf,
    /// Locked for as long as this process uses the folder.
    marker: File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub key: Key,
    pub order: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Name {
    pub id: Id,
    /// Equal for objects that take each other's place.
    pub variant: u32,
    pub size: u32,
}

impl Folder {
    /// Waits for a process that is stopping to let go of it.
    pub fn open(root: &Path) -> Result<Self, String> {
        let marker = Self::unlocked(root)?.marker;
        let started = Instant::now();
        while let Err(error) = marker.try_lock() {
            match error {
                TryLockError::WouldBlock if started.elapsed() < LOCK_TIMEOUT => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                TryLockError::WouldBlock => {
                    return Err(format!(
                        "another selvedge is using {}; give each its own `disk.path`",
                        root.display()
                    ));
                }
                TryLockError::Error(error) => return Err(unusable(root, &error)),
            }
        }
        let folder = Self { root: root.into(), marker };
        if folder.format()?.is_none() {
            // New or damaged. Each file states its own format too, so a full disk need not stop us here.
            let mut marker = &folder.marker;
            _ = marker
                .set_len(0)
                .and_then(|()| writeln!(marker, "{FORMAT}"))
                .and_then(|()| marker.sync_all());
        }
        Ok(folder)
    }

    /// Finds what would stop `open`, other than the lock.
    pub fn unlocked(root: &Path) -> Result<Self, String> {
        let marker = fs::create_dir_all(root)
            .and_then(|()| File::options().append(true).create(true).open(root.join(MARKER)));
        let folder = Self { root: root.into(), marker: marker.map_err(|error| unusable(root, &error))? };
        folder.format().map(|_| folder)
    }

    fn format(&self) -> Result<Option<u32>, String> {
        let stated = fs::read(self.root.join(MARKER)).map_err(|error| unusable(&self.root, &error))?;
        match String::from_utf8_lossy(&stated).trim().parse().ok() {
            Some(newer) if newer > FORMAT => Err(format!(
                "{} has disk format {newer}, and this version reads up to {FORMAT}; it is left untouched: run a newer selvedge, or change `disk.path`",
                self.root.display()
            )),
            format => Ok(format),
        }
    }

    pub fn journal(&self) -> PathBuf {
        self.root.join("selvedge-journal.redb")
    }

    /// The routes of the last run. A missing or damaged list only means that keys follow from the file.
    pub fn read_routes(&self) -> Vec<Lineage> {
        serde_json::from_slice(&fs::read(self.root.join(ROUTES)).unwrap_or_default()).unwrap_or_default()
    }

    pub fn write_routes(&self, routes: &[Lineage]) -> io::Result<()> {
        self.replace(ROUTES, &serde_json::to_vec(routes)?)
    }

    pub fn read_cookie_names(&self) -> Vec<u8> {
        fs::read(self.root.join(COOKIE_NAMES)).unwrap_or_default()
    }

    pub fn write_cookie_names(&self, json: &[u8]) -> io::Result<()> {
        self.replace(COOKIE_NAMES, json)
    }

    fn replace(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let path = self.root.join(name);
        let draft = path.with_extension("new");
        fs::write(&draft, content)?;
        fs::rename(draft, path)
    }

    pub fn path(&self, name: Name) -> PathBuf {
        self.shard(name.id.shard()).join(name.text())
    }

    pub fn list(&self, shard: usize) -> io::Result<Vec<Name>> {
        let entries = match fs::read_dir(self.shard(shard)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(vec![]),
            entries => entries?,
        };
        let name = |entry: fs::DirEntry| {
            Name::parse(entry.file_name().to_str()?).filter(|name| name.id.shard() == shard)
        };
        entries.filter_map(|entry| entry.map(name).transpose()).collect()
    }

    /// Writes the next file under a name that no reader looks at. It is not synced: its checksums show if a power cut tore it.
    pub fn write_draft(&self, parts: &[&[u8]]) -> io::Result<()> {
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(self.root.join(DRAFT))?;
        parts.iter().try_for_each(|part| file.write_all(part))
    }

    /// Gives the draft its name, so that the file appears whole or not at all.
    pub fn publish_draft(&self, name: Name) -> io::Result<()> {
        let draft = self.root.join(DRAFT);
        fs::rename(&draft, self.path(name)).or_else(|_| {
            fs::create_dir_all(self.shard(name.id.shard()))?;
            fs::rename(&draft, self.path(name))
        })
    }

    pub fn discard_draft(&self) {
        fs::remove_file(self.root.join(DRAFT)).ok();
    }

    pub fn delete(&self, name: Name) -> io::Result<()> {
        unless_gone(fs::remove_file(self.path(name)))
    }

    /// Makes the deletions in a shard durable.
    pub fn sync(&self, shard: usize) -> io::Result<()> {
        unless_gone(File::open(self.shard(shard)).and_then(|folder| folder.sync_all()))
    }

    pub fn is_gone(&self) -> bool {
        self.marker.metadata().is_ok_and(|marker| marker.nlink() == 0)
    }

    pub fn unlock(&self) {
        self.marker.unlock().ok();
    }

    fn shard(&self, shard: usize) -> PathBuf {
        self.root.join(format!("objects/{shard:02x}"))
    }
}

impl Id {
    pub fn shard(self) -> usize {
        self.key.0[0].into()
    }
}

impl Name {
    fn text(self) -> String {
        format!("{}-{:x}-{:x}-{:x}{SUFFIX}", self.id.key, self.id.order, self.variant, self.size)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.strip_suffix(SUFFIX)?.split('-');
        let mut key = Key([0; 16]);
        hex::decode_to_slice(parts.next()?, &mut key.0).ok()?;
        let mut number = || u64::from_str_radix(parts.next()?, 16).ok();
        let order = number()?;
        let variant = number()?.try_into().ok()?;
        let size = number()?.try_into().ok()?;
        Some(Self { id: Id { key, order }, variant, size }).filter(|name| name.text() == text)
    }
}

fn unusable(root: &Path, error: &io::Error) -> String {
    format!("cannot use the cache folder {}: {error}", root.display())
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

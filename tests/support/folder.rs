//! A folder to serve, with room beside it for what must stay out of reach.

use std::path::PathBuf;

use super::{Origin, Rig, status};

pub struct Folder {
    parent: tempfile::TempDir,
}

impl Folder {
    /// Each file holds its own path.
    pub fn with(files: &[&str]) -> Self {
        let folder = Self { parent: tempfile::tempdir().unwrap() };
        std::fs::create_dir(folder.root()).unwrap();
        files.iter().for_each(|path| folder.write(path, path));
        folder
    }

    pub fn root(&self) -> PathBuf {
        self.parent.path().canonicalize().unwrap().join("root")
    }

    /// `path` starts with a slash, and may lead out by `..`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(&path[1..])
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), content).unwrap();
    }

    pub fn remove(&self, path: &str) {
        std::fs::remove_file(self.path(path)).unwrap();
    }

    pub fn link(&self, path: &str, to: impl AsRef<std::path::Path>) {
        std::os::unix::fs::symlink(to, self.path(path)).unwrap();
    }

    /// The start of a site that serves it.
    pub fn site(&self, settings: &str) -> String {
        format!("root = '{}'\n{settings}", self.root().display())
    }

    pub fn serve(&self, settings: &str) -> Rig {
        Rig::configured("", &self.site(settings), Origin::new(|_| status(500)))
    }
}

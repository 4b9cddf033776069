//! `include`: edge.toml together with the files that it names.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::table::{Parsed, Result, SourceFile, Table};

/// The lists that an included file may add to.
pub const LISTS: [&str; 3] = ["site", "webhook", "compat"];

pub struct Files {
    pub main: SourceFile,
    included: Vec<SourceFile>,
}

/// The top-level table of edge.toml, and the tables of each of `LISTS` from all the files.
pub struct Roots<'a> {
    pub main: Table<'a>,
    pub lists: [Vec<Table<'a>>; 3],
}

impl Files {
    pub fn read(main: SourceFile) -> Result<Self> {
        let paths = main.with_root(|mut root| root.list("include", |text| matching(&main.folder, text)))?;
        let mut seen: HashSet<_> = Path::new(&main.name).canonicalize().into_iter().collect();
        let is_new = |path: &PathBuf| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone()));
        let paths = paths.into_iter().flatten().flatten().filter(is_new);
        let included = paths.map(|path| SourceFile::read(&path)).collect::<Result<_>>()?;
        Ok(Self { main, included })
    }

    /// Identifies the text of all the files.
    pub fn digest(&self) -> String {
        let texts: Vec<_> = self.all().map(|file| &*file.text).collect();
        hex::encode(&Sha256::digest(texts.join("\0"))[..8])
    }

    /// The paths in the values that have been read so far.
    pub fn named_paths(&self) -> BTreeSet<PathBuf> {
        self.all().flat_map(|file| file.named_paths.borrow().clone()).collect()
    }

    /// The environment variables in the values that have been read so far.
    pub fn named_variables(&self) -> BTreeSet<String> {
        self.all().flat_map(|file| file.named_variables.borrow().clone()).collect()
    }

    /// The files themselves, and all that they name but pages: secrets, keys, and the folders for state.
    pub fn private_paths(&self) -> BTreeSet<PathBuf> {
        let pages = self.all().flat_map(|file| file.page_paths.borrow().clone()).collect();
        let sources = self.all().map(|file| PathBuf::from(&file.name)).filter(|path| path.is_file());
        self.named_paths().difference(&pages).cloned().chain(sources).collect()
    }

    fn all(&self) -> impl Iterator<Item = &SourceFile> {
        [&self.main].into_iter().chain(&self.included)
    }

    pub fn with_roots<T>(&self, read: impl FnOnce(Roots<'_>) -> Result<T>) -> Result<T> {
        let parsed = self.included.iter().map(SourceFile::parse).collect::<Result<Vec<_>>>()?;
        let entries = self.main.parse()?;
        let mut main = self.main.root(&entries);
        let mut lists = LISTS.map(|_| vec![]);
        main.list("include", |_| Ok(()))?;
        take_lists(&mut main, &mut lists)?;
        for (source, entries) in self.included.iter().zip(&parsed) {
            let mut root = source.root(entries);
            take_lists(&mut root, &mut lists)?;
            root.finish_with("an included file holds only [[site]], [[webhook]] and [[compat]]")?;
        }
        read(Roots { main, lists })
    }
}

fn take_lists<'a>(root: &mut Table<'a>, lists: &mut [Vec<Table<'a>>; 3]) -> Result<()> {
    LISTS.into_iter().zip(lists).try_for_each(|(name, list)| root.tables(name).map(|more| list.extend(more)))
}

/// The files that a pattern names, in alphabetical order. It may name none, as long as its folder is there.
fn matching(folder: &Path, pattern: &str) -> Parsed<Vec<PathBuf>> {
    let whole = folder.join(pattern);
    let is_literal = |path: &Path| !path.to_string_lossy().contains(['*', '?', '[']);
    let fixed = folder.join(Path::new(pattern).ancestors().find(|path| is_literal(path)).unwrap_or(folder));
    if let Err(error) = Path::new(".").join(&fixed).metadata() {
        return Err(format!("cannot read {}: {error}", fixed.display()));
    }
    if whole.is_dir() {
        let example = Path::new(pattern).join("*.toml");
        return Err(format!("{pattern:?} is a folder; write {example:?}"));
    }
    let escaped = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    // Editors keep their locks and drafts in hidden files.
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(&escaped.to_string_lossy(), options)
        .map_err(|error| format!(r#"{pattern:?} is not a pattern such as "sites/*.toml": {}"#, error.msg))?;
    let files = found.filter(|path| !path.as_ref().is_ok_and(|path| path.is_dir()));
    files.collect::<std::result::Result<_, _>>().map_err(|error| error.to_string())
}

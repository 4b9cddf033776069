//! `root`: a folder whose files a route serves, and whose scripts php-fpm runs.

use std::ffi::{OsStr, OsString};
use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use crate::config::OriginUrl;
use crate::config::read::account;
use crate::config::read::table::{Parsed, Result, Table};
use crate::config::read::values::{self, Glob};

const PLACEHOLDER: &str = "{path}";
/// No script runs from these, unless `deny_scripts = []` says so.
const UPLOAD_FOLDERS: [&str; 2] = ["*/uploads/*", "*/upload/*"];
/// The keys that mean nothing without a root.
pub const KEYS: [&str; 7] =
    ["php_fpm", "php_root", "try_files", "follow_symlinks", "deny_files", "deny_scripts", "subsite_paths"];

/// A site's keys hold for every root of that site, so a route may have these settings and yet no `folder`.
#[derive(Clone, Debug)]
pub struct Root {
    /// An absolute path.
    pub folder: PathBuf,
    /// The same without links, as they were when the settings were read. It serves only to compare two roots.
    pub real_folder: PathBuf,
    /// When it is empty, no script runs.
    pub php_fpm: Vec<OriginUrl>,
    /// Where php-fpm sees `folder`.
    pub php_root: Option<PathBuf>,
    /// When it is not written, `try_files()` gives the default.
    try_files: Option<Vec<TryFile>>,
    pub follow_symlinks: bool,
    /// Paths that are neither served nor run. These two lists are in lower case.
    pub deny_files: Vec<Glob>,
    /// Paths that are not run.
    pub deny_scripts: Vec<Glob>,
    /// What the site calls a rule's own folder, in lower case and with no final slash: its place in the site's root, and the
    /// prefixes that `rewrite = "/*"` takes off. The two lists are matched with a file's path under each of these too.
    pub outer_paths: Vec<String>,
    /// Where the site's root is in a rule's own folder, if that holds it, in the same form. The two lists are matched with
    /// the rest of a path that starts so.
    pub sites_places: Vec<String>,
    /// Paths that are also found under the folder of a subsite, as `/shop/login.php` for `/login.php`.
    pub subsite_paths: Vec<Glob>,
    /// The first folders that had an application of their own when the settings were read, sorted. They are no subsites.
    pub installations: Vec<OsString>,
    /// The real paths of the edge's own settings, secrets and state. A root may happen to hold them.
    pub own_paths: Arc<[PathBuf]>,
}

/// An entry of `try_files`.
#[derive(Clone, Debug, PartialEq)]
pub enum TryFile {
    /// The request's path, between these two texts.
    Around(String, String),
    Fixed(String),
}

impl Default for Root {
    fn default() -> Self {
        Self {
            folder: PathBuf::new(),
            real_folder: PathBuf::new(),
            php_fpm: vec![],
            php_root: None,
            try_files: None,
            follow_symlinks: false,
            deny_files: vec![],
            deny_scripts: UPLOAD_FOLDERS.map(Glob::new).into(),
            outer_paths: vec![],
            sites_places: vec![],
            subsite_paths: vec![],
            installations: vec![],
            own_paths: Arc::default(),
        }
    }
}

impl Root {
    /// Whether `table` has a key that `read` takes.
    pub fn is_in(table: &Table<'_>) -> bool {
        table.has("root") || Self::first_key_in(table).is_some()
    }

    /// One of the keys that need a root.
    pub fn first_key_in(table: &Table<'_>) -> Option<&'static str> {
        KEYS.into_iter().find(|key| table.has(key))
    }

    pub fn read(&mut self, table: &mut Table<'_>) -> Result<()> {
        let folder = table.folder();
        if table.has("root") {
            // These describe one folder. A rule's folder of downloads must not run scripts because its site does.
            (self.php_fpm, self.php_root, self.try_files) = Default::default();
        }
        if let Some(own) = table.get("root", |text| existing_folder(text, folder))? {
            let sites = self.clone();
            self.real_folder = real_path(&own).unwrap_or(own.clone());
            self.folder = own;
            let as_listed = |place: &Path| format!("/{}", place.display()).to_ascii_lowercase();
            self.outer_paths = self.places_in(&sites).map(as_listed).collect();
            self.sites_places = sites.places_in(self).map(as_listed).collect();
        }
        if table.is_off("php_fpm") {
            self.php_fpm.clear();
        } else {
            table.set_list("php_fpm", &mut self.php_fpm, |text| OriginUrl::of_php_fpm(text, folder))?;
        }
        table.set("php_root", &mut self.php_root, absolute_path)?;
        if table.has("php_root") && self.php_fpm.is_empty() {
            return Err(table.error("php_root", "has no effect without `php_fpm`"));
        }
        self.try_files = table.list("try_files", TryFile::parse)?.or(self.try_files.take());
        if self.try_files.as_ref().is_some_and(Vec::is_empty) {
            return Err(table.error("try_files", r#"is empty, so nothing would be found; write ["{path}"]"#));
        }
        table.set("follow_symlinks", &mut self.follow_symlinks, values::flag)?;
        for (key, list) in [("deny_files", &mut self.deny_files), ("deny_scripts", &mut self.deny_scripts)] {
            match table.list(key, |text| denied_paths(text, &self.folder))? {
                Some(added) if added.is_empty() => list.clear(),
                added => list.extend(added.into_iter().flatten().flatten()),
            }
        }
        table.set_list("subsite_paths", &mut self.subsite_paths, file_glob)?;
        if table.has("root") || table.has("subsite_paths") {
            self.installations = installations(&self.folder, &self.subsite_paths);
        }
        Ok(())
    }

    /// Its path from the folder of `outer`, as the two are written and as they really are. None unless it lies below that.
    pub fn places_in<'a>(&'a self, outer: &'a Self) -> impl Iterator<Item = &'a Path> {
        let written = self.folder.strip_prefix(&outer.folder).ok();
        let real = self.real_folder.strip_prefix(&outer.real_folder).ok();
        // The two are mostly the same, and each place costs a pass over the lists of denials for every file.
        [written, real.filter(|_| real != written)]
            .into_iter()
            .flatten()
            // Every path starts with the empty one of a site that has no root.
            .filter(|place| place.is_relative() && !place.as_os_str().is_empty())
    }

    pub fn add_outer_path(&mut self, path: &str) {
        let path = path.trim_end_matches('/').to_ascii_lowercase();
        if !path.is_empty() && !self.outer_paths.contains(&path) {
            self.outer_paths.push(path);
        }
    }

    pub fn runs_scripts(&self) -> bool {
        !self.php_fpm.is_empty()
    }

    pub fn try_files(&self) -> &[TryFile] {
        static WITH_PHP: LazyLock<[TryFile; 2]> = LazyLock::new(|| {
            [TryFile::Around(String::new(), String::new()), TryFile::Fixed("/index.php".into())]
        });
        match &self.try_files {
            Some(written) => written,
            None if self.runs_scripts() => &WITH_PHP[..],
            None => &WITH_PHP[..1],
        }
    }

    /// Each php-fpm, and then the folder.
    pub fn origins(&self) -> Vec<OriginUrl> {
        self.php_fpm.iter().cloned().chain([OriginUrl::of_folder(&self.folder)]).collect()
    }

    /// The settings that choose which script answers a URL. A copy of a file needs none, since it is compared with the
    /// folder at each use.
    pub fn fingerprint_part(&self) -> String {
        let patterns = |globs: &[Glob]| globs.iter().map(Glob::pattern).collect::<Vec<_>>().join("\n");
        let try_files: Vec<_> = self.try_files().iter().map(TryFile::text).collect();
        [
            format!("root {}", self.folder.display()),
            self.php_root.as_deref().unwrap_or(Path::new("")).display().to_string(),
            try_files.join("\n"),
            self.follow_symlinks.to_string(),
            patterns(&self.deny_files),
            patterns(&self.deny_scripts),
            patterns(&self.subsite_paths),
            self.installations.join(OsStr::new("/")).display().to_string(),
        ]
        .join("\n\n")
    }
}

impl TryFile {
    fn parse(text: &str) -> Parsed<Self> {
        if text.starts_with('=') {
            return Err(format!("leave out {text:?}; when no entry is found, the answer is 404"));
        }
        if let Some((path, _)) = text.split_once(['?', '$']).filter(|(path, _)| path.ends_with(".php")) {
            return Err(format!("write {path:?}; a script always gets the request's query"));
        }
        if text.contains("$uri") {
            return Err(format!("write {:?}", text.replace("$uri", PLACEHOLDER)));
        }
        let entry = match text.split_once(PLACEHOLDER) {
            Some((before, after)) => Self::Around(before.trim_end_matches('/').into(), after.into()),
            None => Self::Fixed(text.into()),
        };
        let example = text.replacen(PLACEHOLDER, "/a", 1);
        if !example.starts_with('/')
            || example.contains(['{', '}', '?', '$', '\0'])
            || example.split('/').any(|name| matches!(name, "." | ".."))
        {
            return Err(format!(
                r#"{text:?} is not a path in the root; write "{{path}}", "{{path}}.html" or "/index.html""#
            ));
        }
        Ok(entry)
    }

    fn text(&self) -> String {
        match self {
            Self::Around(before, after) => [before, PLACEHOLDER, after].concat(),
            Self::Fixed(path) => path.clone(),
        }
    }
}

/// The absolute path of a folder that the edge may enter. `text` is relative to `base`.
pub fn existing_folder(text: &str, base: &Path) -> Parsed<PathBuf> {
    if text.is_empty() {
        return Err(r#"the path is empty; write one such as "/var/www/site""#.into());
    }
    let path = std::path::absolute(base.join(text)).map_err(|error| format!("{text:?}: {error}"))?;
    // Rebuilding it drops a final slash.
    let path: PathBuf = path.components().collect();
    account::enter_folder(&path).map_err(|error| error.to_string())?;
    // A later link is left as it is, since a deployment may move it.
    let Some(up) = path.ancestors().find(|start| start.ends_with("..")) else { return Ok(path) };
    let real = up.canonicalize().map_err(|error| format!("{}: {error}", up.display()))?;
    Ok(with_start_replaced(&path, up, &real))
}

/// The folders in `root` that have the first of `subsite_paths` themselves, as `wp` does where `wp/wp-admin` exists.
/// A link to the root's own does not count, since the guards on that must still hold.
fn installations(root: &Path, subsite_paths: &[Glob]) -> Vec<OsString> {
    let Some(pattern) = subsite_paths.first().map(Glob::pattern) else { return vec![] };
    let sign = pattern.trim_matches(['/', '*']);
    if sign.is_empty() {
        return vec![];
    }
    let roots_own = root.join(sign).canonicalize().ok();
    let is_installation =
        |entry: &DirEntry| entry.path().join(sign).canonicalize().is_ok_and(|real| Some(real) != roots_own);
    // The edge needs no permission to list a root. Without it, any first folder may be a subsite's.
    let entries = std::fs::read_dir(root).into_iter().flatten().flatten();
    let mut found: Vec<_> = entries.filter(is_installation).map(|entry| entry.file_name()).collect();
    found.sort();
    found
}

/// It is without links as far as it exists.
pub fn real_path(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let (start, real) = path.ancestors().find_map(|start| Some((start, start.canonicalize().ok()?)))?;
    Some(with_start_replaced(&path, start, &real))
}

/// `start` is one of the ancestors of `path`.
fn with_start_replaced(path: &Path, start: &Path, replacement: &Path) -> PathBuf {
    replacement.components().chain(path.components().skip(start.components().count())).collect()
}

fn absolute_path(text: &str) -> Parsed<PathBuf> {
    let is_absolute = text.starts_with('/') && !text.contains('\0');
    is_absolute
        .then(|| Path::new(text).components().collect())
        .ok_or_else(|| format!(r#"{text:?} is not an absolute path, such as "/app""#))
}

/// The name of a folder stands for all that is in it, and an escape for its character.
fn denied_paths(text: &str, root: &Path) -> Parsed<Vec<Glob>> {
    // A root such as `/app` may well have a folder of its own name.
    if let Ok(inside) = Path::new(text).strip_prefix(root)
        && root.iter().count() > 2
    {
        let inside = Path::new("/").join(inside);
        return Err(format!("{text:?} is a path on the disk; write it from the root, as {inside:?}"));
    }
    let path = percent_encoding::percent_decode_str(text).decode_utf8_lossy().to_ascii_lowercase();
    let name = path.trim_end_matches('/');
    let mut globs = vec![file_glob(&path)?];
    if !path.ends_with('*') && (path.ends_with('/') || !path.starts_with("*.")) {
        globs.push(Glob::new(&format!("{name}/*")));
    }
    Ok(globs)
}

/// It is compared with the names of files, so nothing in it is escaped.
fn file_glob(text: &str) -> Parsed<Glob> {
    if !text.starts_with(['/', '*']) {
        return Err(format!(r#"{text:?} never matches a path; start it with / or *, as in "/vendor/*""#));
    }
    if text.contains("//") || text.split('/').any(|name| matches!(name, "." | "..")) {
        return Err(format!("{text:?} never matches a path; write it without //, /./ and /../"));
    }
    values::glob(text)
}

//! Which file or script in a `root` answers a path. The disk is looked at only through the function that is handed in.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::file_names;
use crate::config::{Root, TryFile, values};
use crate::observe::Reason;

/// How many names in one path may be taken for a script that a path of its own follows. Each costs a look at the disk
/// and at every guard.
const MAX_SCRIPTS_IN_PATH: usize = 4;

/// What a path in the root is. `F` is whatever the caller needs to know of a file.
pub enum Entry<F> {
    /// Devices, sockets and pipes count as missing.
    Missing,
    /// A folder on the way may not be entered.
    Unreadable,
    Folder,
    File(F, Target),
}

/// Where a file really is, once symbolic links have been followed.
pub enum Target {
    /// No link is on the way.
    Itself,
    /// At this path in the root.
    Inside(Vec<u8>),
    /// Out of the root. This is the part of its path that it does not share with the root's.
    Outside(Vec<u8>),
}

/// Each path is in the root, is decoded, and starts with a slash.
#[derive(Debug, PartialEq)]
pub enum Answer<F> {
    File {
        file: F,
        path: Vec<u8>,
    },
    Script {
        path: Vec<u8>,
        path_info: Vec<u8>,
    },
    /// The path names a folder that has an index, and lacks its final slash.
    AddSlash,
    Refused(Reason),
}

struct Finder<'a, L> {
    root: &'a Root,
    index: Option<&'a str>,
    look: L,
}

/// `index` is the setting of that name.
pub fn find<F, E>(
    root: &Root,
    index: Option<&str>,
    asked: &str,
    look: impl FnMut(&[u8]) -> Result<Entry<F>, E>,
) -> Result<Answer<F>, E> {
    let path = match decoded(asked) {
        Ok(path) => path,
        Err(reason) => return Ok(Answer::Refused(reason)),
    };
    let mut finder = Finder { root, index, look };
    for entry in root.try_files() {
        let found = match entry {
            TryFile::Fixed(fixed) => finder.at(fixed.as_bytes())?,
            TryFile::Around(before, after) if before.is_empty() && after.is_empty() => {
                finder.as_asked(&path)?
            }
            TryFile::Around(before, after) => finder.at(&around(before, &path, after))?,
        };
        match found {
            // `{path}/` has found a folder's index, whose relative links need the slash in the visitor's URL too.
            Some(Answer::File { .. } | Answer::Script { .. })
                if matches!(entry, TryFile::Around(_, after) if after == "/") && !path.ends_with(b"/") =>
            {
                return Ok(Answer::AddSlash);
            }
            Some(Answer::AddSlash) if matches!(entry, TryFile::Fixed(_)) || path.ends_with(b"/") => {}
            Some(answer) => return Ok(answer),
            None => {}
        }
    }
    Ok(Answer::Refused(Reason::NoFile))
}

/// Whether a file may be sent in place of another, as a compressed one is.
pub fn may_serve(root: &Root, path: &[u8], target: &Target) -> bool {
    check(root, path, target, |path| file_names::may_serve(root, path)).is_ok()
}

/// The one spelling of a path: decoded once, and with no empty or `.` segment.
pub(super) fn decoded(path: &str) -> Result<Cow<'_, [u8]>, Reason> {
    let bytes: Cow<'_, [u8]> = percent_decode_str(path).into();
    if !bytes.starts_with(b"/") {
        return Err(Reason::FileMethod);
    }
    if bytes.contains(&0) {
        return Err(Reason::BadRequest);
    }
    if !bytes.windows(2).any(|pair| matches!(pair, b"//" | b"/.")) {
        return Ok(bytes);
    }
    let mut plain = Vec::with_capacity(bytes.len());
    for name in bytes.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")) {
        // Even one that stays in the root could leave the paths of the rule that has the root.
        if name == b".." {
            return Err(Reason::OutsidePrefix);
        }
        plain.push(b'/');
        plain.extend_from_slice(name);
    }
    if bytes.ends_with(b"/") || bytes.ends_with(b"/.") {
        plain.push(b'/');
    }
    Ok(plain.into())
}

/// `{path}.html` for `/about/` is `/about.html`.
pub(super) fn around(before: &str, path: &[u8], after: &str) -> Vec<u8> {
    let path = if after.is_empty() { path } else { path.strip_suffix(b"/").unwrap_or(path) };
    let joined = [before.as_bytes(), path, after.as_bytes()].concat();
    if joined.starts_with(b"/") { joined } else { [b"/", &joined[..]].concat() }
}

/// The starts of a path that may name a script, shortest first, as `/index.php` does in `/index.php/about`.
pub(super) fn leading_scripts<'p>(root: &Root, path: &'p [u8]) -> impl Iterator<Item = &'p [u8]> + use<'p> {
    let most = if root.runs_scripts() { MAX_SCRIPTS_IN_PATH } else { 0 };
    let starts = memchr::memchr_iter(b'/', path).map(|slash| &path[..slash]);
    starts.filter(|start| start.ends_with(b".php")).take(most)
}

pub(super) fn without_subsite<'p>(root: &Root, path: &'p [u8]) -> Option<&'p [u8]> {
    if root.subsite_paths.is_empty() {
        return None;
    }
    let (first, rest) = path[1..].split_at(memchr::memchr(b'/', &path[1..])?);
    let is_shared = values::is_any(&root.subsite_paths, &String::from_utf8_lossy(rest));
    (is_shared && !root.installations.iter().any(|own| own.as_encoded_bytes() == first)).then_some(rest)
}

pub(super) fn index_names<'a>(root: &Root, index: Option<&'a str>) -> impl Iterator<Item = &'a str> {
    let usual: &[&str] = match index {
        Some(_) => &[],
        None if root.runs_scripts() => &["index.php", "index.html"],
        None => &["index.html"],
    };
    index.into_iter().chain(usual.iter().copied())
}

/// A link is judged both by its own path and by where it leads.
fn check(root: &Root, path: &[u8], target: &Target, allows: impl Fn(&[u8]) -> bool) -> Result<(), Reason> {
    match target {
        _ if !allows(path) => Err(Reason::HiddenFile),
        Target::Outside(_) if !root.follow_symlinks => Err(Reason::LinkOutOfRoot),
        Target::Inside(real) | Target::Outside(real) if !allows(real) => Err(Reason::HiddenFile),
        _ => Ok(()),
    }
}

impl<F, E, L: FnMut(&[u8]) -> Result<Entry<F>, E>> Finder<'_, L> {
    fn as_asked(&mut self, path: &[u8]) -> Result<Option<Answer<F>>, E> {
        match (self.at(path)?, without_subsite(self.root, path)) {
            (None, Some(shared)) => self.at(shared),
            (found, _) => Ok(found),
        }
    }

    /// `None` if nothing is there.
    fn at(&mut self, path: &[u8]) -> Result<Option<Answer<F>>, E> {
        for script in leading_scripts(self.root, path) {
            match (self.look)(script)? {
                Entry::Folder => {}
                Entry::File(_, target) => {
                    return Ok(Some(self.script(script, &path[script.len()..], &target)));
                }
                Entry::Unreadable => return Ok(Some(Answer::Refused(Reason::FileUnreadable))),
                Entry::Missing => return Ok(None),
            }
        }
        Ok(if path.ends_with(b"/") {
            self.index_of(path)?
        } else {
            match (self.look)(path)? {
                Entry::Folder => self.index_of(&[path, b"/"].concat())?.map(|index| match index {
                    refusal @ Answer::Refused(_) => refusal,
                    _ => Answer::AddSlash,
                }),
                other => self.file(path, other),
            }
        })
    }

    fn index_of(&mut self, folder: &[u8]) -> Result<Option<Answer<F>>, E> {
        for name in index_names(self.root, self.index) {
            let path = [folder, name.as_bytes()].concat();
            let entry = (self.look)(&path)?;
            if let Some(answer) = self.file(&path, entry) {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }

    fn file(&self, path: &[u8], entry: Entry<F>) -> Option<Answer<F>> {
        Some(match entry {
            Entry::Missing | Entry::Folder => return None,
            Entry::Unreadable => Answer::Refused(Reason::FileUnreadable),
            Entry::File(_, target) if self.root.runs_scripts() && path.ends_with(b".php") => {
                self.script(path, b"", &target)
            }
            Entry::File(file, target) => {
                check(self.root, path, &target, |path| file_names::may_serve(self.root, path))
                    .map_or_else(Answer::Refused, |()| Answer::File { file, path: path.to_vec() })
            }
        })
    }

    fn script(&self, path: &[u8], path_info: &[u8], target: &Target) -> Answer<F> {
        check(self.root, path, target, |path| file_names::may_run(self.root, path)).map_or_else(
            Answer::Refused,
            |()| Answer::Script { path: path.to_vec(), path_info: path_info.to_vec() },
        )
    }
}

//! In a `root`, many paths reach one file. A guard or a refusal that names the file must hold for all of them, so these
//! functions give the other paths that a request stands for. Each is written as a browser would send it.

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::try_files::{around, decoded, index_names, leading_scripts, without_subsite};
use crate::config::{Root, TryFile};
use crate::policy::headers::encoding::Coding;

/// What a browser escapes in a path.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'#').add(b'?').add(b'%');

/// The path without its first folder, if `subsite_paths` has what is left.
pub fn in_main_site(root: &Root, path: &str) -> Option<String> {
    if root.subsite_paths.is_empty() {
        return None;
    }
    without_subsite(root, &decoded(path).ok()?).map(escaped)
}

/// The same path, spelled plainly. `None` if it is so already.
pub fn plain_spelling(path: &str) -> Option<String> {
    let plain = decoded(path).ok().filter(|plain| **plain != *path.as_bytes())?;
    Some(escaped(&plain)).filter(|plain| plain != path)
}

/// The scripts that may be run with the rest of the path as their own.
pub fn scripts(root: &Root, path: &str) -> Vec<String> {
    decoded(path).map(|plain| leading_scripts(root, &plain).map(escaped).collect()).unwrap_or_default()
}

/// The files that may answer it by `try_files` or as an index, and the one of which it is a compressed sibling.
/// `index` is the setting of that name.
pub fn files(root: &Root, index: Option<&str>, path: &str) -> Vec<String> {
    let Ok(plain) = decoded(path) else { return vec![] };
    let mut files = vec![];
    for entry in root.try_files() {
        let TryFile::Around(before, after) = entry else { continue };
        files.push(around(before, &plain, after));
        if !before.is_empty() {
            // A guard may know nothing of a folder that stands before the visitor's paths.
            files.push(around("", &plain, after));
        }
    }
    for folder in files.iter().filter(|file| file.ends_with(b"/")).cloned().collect::<Vec<_>>() {
        files.extend(index_names(root, index).map(|name| [&folder, name.as_bytes()].concat()));
    }
    files.iter().map(|file| escaped(file)).chain(uncompressed(path)).filter(|file| file != path).collect()
}

/// The file of which it is a compressed sibling.
pub fn uncompressed(path: &str) -> Option<String> {
    let plain = decoded(path).ok()?;
    Coding::ALL.iter().find_map(|coding| plain.strip_suffix(coding.extension().as_bytes())).map(escaped)
}

/// As `files`, for the path and for the one that it stands for in the main site.
pub fn files_in_any_site(root: &Root, index: Option<&str>, path: &str) -> Vec<String> {
    let mut found = files(root, index, path);
    if let Some(shared) = in_main_site(root, path) {
        found.extend(files(root, index, &shared));
    }
    found
}

fn escaped(path: &[u8]) -> String {
    percent_encode(path, ESCAPED).to_string()
}

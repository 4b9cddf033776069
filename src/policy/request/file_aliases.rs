//! In a `root`, many paths reach one file. A guard or a refusal that names the file must hold for all of them, so these
//! functions give the other paths that a request stands for. Each is written as a browser would send it.

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::try_files::{around, decoded, index_names, leading_scripts, without_subsite};
use crate::config::{Rewrite, Root, TryFile};
use crate::policy::headers::encoding::Coding;

/// What a browser escapes in a path.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'#').add(b'?').add(b'%');

/// How many folders of one name in a path may each be taken for the subsite's.
const MAX_NAMESAKES: usize = 4;

/// A visitor's path that reaches the main site's files from under a subsite's folder.
pub struct UnderSubsite {
    /// The path up to the end of that folder's name.
    pub subsite: String,
    /// The path without that folder.
    pub in_main_site: String,
}

/// A root takes the subsite's folder from the start of the path that it is asked for. Under a `rewrite` that may be
/// further on in the visitor's: `/blog/shop/login.php` stands for `/blog/login.php` where `/blog/*` becomes `/*`.
pub fn under_subsites(root: &Root, rewrite: Option<&Rewrite>, path: &str) -> Vec<UnderSubsite> {
    if root.subsite_paths.is_empty() {
        return vec![];
    }
    let rewritten = rewrite.and_then(|rewrite| rewrite.apply(path));
    let asked = rewritten.as_deref().map_or(path, |target| target.split('?').next().unwrap_or_default());
    let Ok(asked) = decoded(asked) else { return vec![] };
    let Some(rest) = without_subsite(root, &asked) else { return vec![] };
    let Ok(plain) = decoded(path) else { return vec![] };
    let folder = &asked[..asked.len() - rest.len()];
    memchr::memchr_iter(b'/', &plain)
        .filter(|start| plain[*start..].strip_prefix(folder).is_some_and(|rest| rest.starts_with(b"/")))
        .take(if rewrite.is_some() { MAX_NAMESAKES } else { 1 })
        .map(|start| {
            let (subsite, rest) = plain.split_at(start + folder.len());
            UnderSubsite {
                subsite: escaped(subsite),
                in_main_site: escaped(&[&plain[..start], rest].concat()),
            }
        })
        .collect()
}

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

fn escaped(path: &[u8]) -> String {
    percent_encode(path, ESCAPED).to_string()
}

//! A rule is chosen by the path as it was sent, but a `root` reads many paths as one. So a rule that refuses a path, or
//! lets less out of the root, must also hold for `//xmlrpc.php`, `/%78mlrpc.php` and `/xmlrpc.php/a.css`.
//!
//! Such a request is refused, or keeps its own rule. With the other rule it would lose its own one's limits, and be stored
//! where a purge of its URL does not look.

use super::try_files::decoded;
use super::{file_aliases, file_names};
use crate::config::{Root, Route};
use crate::observe::Reason;

/// The rule whose `respond` refuses a request for `path`, if that is not `chosen`. It is an error if another rule keeps
/// back a file that the request may reach. `root` is that of `chosen`, and `rule_for` gives the rule that the same request
/// would have with another path.
#[inline(never)]
pub fn refusal<'a, T>(
    (chosen, root): (&Route, &Root),
    path: &str,
    rule_for: impl Fn(&str) -> (&'a Route, T),
) -> Result<Option<(&'a Route, T)>, Reason> {
    if chosen.refuses() {
        return Ok(None);
    }
    let spellings = file_aliases::spellings(root, path).into_iter().map(|spelling| (spelling, false));
    let shared = file_aliases::in_main_site(root, path).into_iter().flat_map(|shared| {
        let spellings = file_aliases::spellings(root, &shared);
        [shared].into_iter().chain(spellings).map(|spelling| (spelling, true))
    });
    for (spelling, is_in_subsite) in spellings.chain(shared) {
        let (other, found) = rule_for(&spelling);
        // It matches the path as it was sent too, and a rule that was written for just such a path stands before it.
        let has_lost =
            || other.matcher.has_path(path) && (is_in_subsite || chosen.matcher.names_odd_spelling(path));
        if other.id == chosen.id || has_lost() {
            continue;
        }
        if other.refuses() {
            return Ok(Some((other, found)));
        }
        let is_kept_back = match other.upstream.root.as_deref() {
            // Another server has the path, or a root within this one.
            None => !is_in_subsite,
            Some(inner)
                if !is_in_subsite
                    && inner.folder != root.folder
                    && inner.folder.starts_with(&root.folder) =>
            {
                true
            }
            Some(stricter) => keeps_back(stricter, (root, chosen.upstream.index.as_deref()), &spelling),
        };
        if is_kept_back {
            return Err(Reason::HiddenFile);
        }
    }
    Ok(None)
}

/// Whether `stricter` refuses any file that `root` may send or run for `path`.
fn keeps_back(stricter: &Root, (root, index): (&Root, Option<&str>), path: &str) -> bool {
    let files = file_aliases::files(root, index, path);
    let is_kept_back = |file: &str| {
        decoded(file)
            .is_ok_and(|file| file_names::lets_out(root, &file) && !file_names::lets_out(stricter, &file))
    };
    (root.follow_symlinks && !stricter.follow_symlinks)
        || is_kept_back(path)
        || files.iter().any(|file| is_kept_back(file))
}

//! A rule is chosen by the path as it was sent, but a `root` reads many paths as one. So a rule that refuses a path, leads
//! it elsewhere or lets less out of the root must also hold for `//xmlrpc.php`, `/%78mlrpc.php` and `/xmlrpc.php/a.css`.
//!
//! Such a request is refused, or keeps its own rule. With the other rule it would lose its own one's limits, and be stored
//! where a purge of its URL does not look.

use super::try_files::decoded;
use super::{file_aliases, file_names};
use crate::config::{Root, Route, TryFile};
use crate::observe::Reason;

/// How another path stands for a request's own.
#[derive(Clone, Copy)]
enum Alias {
    PlainSpelling,
    /// The request's path goes on after this script.
    Script,
    /// The request has it under a subsite's folder.
    InMainSite,
    /// The request names its compressed sibling.
    Uncompressed,
}

/// The rule whose `respond` refuses a request for `path`, if that is not `chosen`. It is an error if another rule keeps
/// back a file that the request may reach. `root` is that of `chosen`, and `rule_for` gives the rule that the same request
/// would have with another path.
#[inline(never)]
pub fn refusal<'a>(
    (chosen, root): (&Route, &Root),
    path: &str,
    mut rule_for: impl FnMut(&str) -> &'a Route,
) -> Result<Option<&'a Route>, Reason> {
    if chosen.refuses() {
        return Ok(None);
    }
    for (alias, kind) in aliases(root, path) {
        let other = rule_for(&alias);
        // It matches the path as it was sent too, and a rule that was written for just such a path stands before it.
        let has_lost = || other.matcher.has_path(path) && is_written_for(chosen, root, path, (&alias, kind));
        if other.id == chosen.id || has_lost() {
            continue;
        }
        if other.refuses() {
            return Ok(Some(other));
        }
        let is_kept_back = match other.upstream.root.as_deref() {
            // Another server has the path, or a root within this one.
            None => true,
            Some(inner) if inner.folder != root.folder && inner.folder.starts_with(&root.folder) => true,
            Some(stricter) => {
                answers_in_place_of_files(other, chosen)
                    || skips_an_entry(stricter, root)
                    || keeps_back(stricter, (root, chosen.upstream.index.as_deref()), &alias)
            }
        };
        if is_kept_back {
            return Err(Reason::HiddenFile);
        }
    }
    Ok(None)
}

/// The other paths that `root` reads as `path`.
fn aliases(root: &Root, path: &str) -> Vec<(String, Alias)> {
    let mut found = vec![];
    found.extend(file_aliases::plain_spelling(path).map(|plain| (plain, Alias::PlainSpelling)));
    found.extend(file_aliases::scripts(root, path).into_iter().map(|script| (script, Alias::Script)));
    found.extend(file_aliases::uncompressed(path).map(|file| (file, Alias::Uncompressed)));
    if let Some(shared) = file_aliases::in_main_site(root, path) {
        found.extend(file_aliases::uncompressed(&shared).map(|file| (file, Alias::Uncompressed)));
        let scripts = file_aliases::scripts(root, &shared);
        found.extend([shared].into_iter().chain(scripts).map(|alias| (alias, Alias::InMainSite)));
    }
    found
}

/// Whether `rule`, which has `path`, was written for such a path, and does not just happen to match it as `*.css` does.
fn is_written_for(rule: &Route, root: &Root, path: &str, (alias, kind): (&str, Alias)) -> bool {
    match kind {
        Alias::PlainSpelling => {
            ["%", "//"].iter().any(|odd| path.contains(odd) && rule.matcher.spells_out(odd, path))
        }
        Alias::Script => rule.matcher.spells_out(alias, path),
        Alias::InMainSite => file_aliases::scripts(root, path)
            .iter()
            .all(|script| rule.matcher.has_path(script) || rule.matcher.spells_out(script, path)),
        Alias::Uncompressed => true,
    }
}

/// Whether `other` answers its paths with something else than `chosen` would, as a rule that sends a folder through a
/// script does.
fn answers_in_place_of_files(other: &Route, chosen: &Route) -> bool {
    let rewrite_of =
        |route: &Route| route.upstream.rewrite.as_ref().map(|rewrite| rewrite.fingerprint_part());
    other.own_answer.is_some()
        || (other.upstream.maintenance && !chosen.upstream.maintenance)
        || (other.upstream.rewrite.is_some() && rewrite_of(other) != rewrite_of(chosen))
}

/// Whether `root` has a `{path}` entry in `try_files` that `stricter` lacks, or has only behind a fixed one.
fn skips_an_entry(stricter: &Root, root: &Root) -> bool {
    fn before_a_fixed_entry(root: &Root) -> impl Iterator<Item = &TryFile> {
        root.try_files().iter().take_while(|entry| matches!(entry, TryFile::Around(..)))
    }
    before_a_fixed_entry(root).any(|entry| !before_a_fixed_entry(stricter).any(|own| own == entry))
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

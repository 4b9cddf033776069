//! A rule is chosen by the path as it was sent, but a `root` reads many paths as one. So a rule that refuses a path, or
//! lets less out of the root, must also hold for `//xmlrpc.php`, `/%78mlrpc.php` and `/xmlrpc.php/a.css`.

use super::file_aliases;
use crate::config::{Root, Route};
use crate::observe::Reason;

/// The rule that a request for `path` gets in place of `chosen`, if there is one. `root` is that of `chosen`. `rule_for`
/// gives the rule that the same request would have with another path.
#[inline(never)]
pub fn stricter_rule<'a, T>(
    (chosen, root): (&Route, &Root),
    path: &str,
    rule_for: impl Fn(&str) -> Option<(&'a Route, T)>,
) -> Result<Option<(&'a Route, T)>, Reason> {
    let spellings = file_aliases::spellings(root, path).into_iter().map(|spelling| (spelling, false));
    let shared = file_aliases::in_main_site(root, path).into_iter().flat_map(|shared| {
        let spellings = file_aliases::spellings(root, &shared);
        [shared].into_iter().chain(spellings).map(|spelling| (spelling, true))
    });
    let mut stricter: Option<(&Route, T)> = None;
    for (spelling, is_in_subsite) in spellings.chain(shared) {
        let Some((other, found)) = rule_for(&spelling).filter(|(other, _)| other.id != chosen.id) else {
            continue;
        };
        // It matches the path as it was sent, and a rule that was written for just such a path stands before it.
        if other.matcher.has_path(path) && (is_in_subsite || chosen.matcher.names_odd_spelling(path)) {
            continue;
        }
        if other.refuses() {
            return Ok(Some((other, found)));
        }
        if !lets_less_out(other, root, is_in_subsite) {
            continue;
        }
        // Each of two rules may let out what the other keeps in.
        if stricter.replace((other, found)).is_some_and(|(earlier, _)| earlier.id != other.id) {
            return Err(Reason::HiddenFile);
        }
    }
    Ok(stricter)
}

/// Whether `route` keeps back something that `root` would send or run.
fn lets_less_out(route: &Route, root: &Root, is_in_subsite: bool) -> bool {
    match route.upstream.root.as_deref() {
        Some(other) if other.folder == root.folder && route.upstream.rewrite.is_none() => {
            other.denies_more_than(root)
        }
        // Neither another server nor a rewrite would find what lies under a subsite's folder.
        _ if is_in_subsite => false,
        Some(other) => other.folder.starts_with(&root.folder),
        None => true,
    }
}

//! A rule is chosen by the path as it was sent, but a `root` reads many paths as one. So a rule that refuses a path, leads
//! it elsewhere or lets less out of the root must also hold for `//xmlrpc.php`, `/%78mlrpc.php` and `/xmlrpc.php/a.css`.
//!
//! Such a request is refused, or keeps its own rule. With the other rule it would lose its own one's limits, and be stored
//! where a purge of its URL does not look.

use std::collections::BTreeSet;

use percent_encoding::percent_encode_byte;

use super::try_files::decoded;
use super::{file_aliases, file_names};
use crate::config::{Rewrite, Root, Route, TryFile, escapes};

/// How another path stands for a request's own.
#[derive(Clone)]
enum Alias {
    PlainSpelling,
    /// The request's path goes on after this script.
    Script,
    /// The request has it under this folder of a subsite.
    InMainSite(String),
    /// The same before its `rewrite`, which may drop that folder as the root would have.
    InMainSiteAsSent,
    /// The request names its compressed sibling.
    Uncompressed,
}

/// What another rule than a request's own does to it.
pub enum Overruled<'a> {
    /// The rule's `respond` refuses it.
    Refused(&'a Route),
    /// The rule keeps back a file that it may reach.
    KeptBack(&'a Route),
}

/// `root` is that of `chosen`, and `rule_for` gives the rule that the same request would have with another path.
#[inline(never)]
pub fn overruled<'a>(
    (chosen, root): (&Route, &Root),
    path: &str,
    mut rule_for: impl FnMut(&str) -> &'a Route,
) -> Option<Overruled<'a>> {
    if chosen.own_answer.is_some() {
        return None;
    }
    for (alias, kind) in aliases(root, chosen.upstream.rewrite.as_ref(), path) {
        let other = rule_for(&alias);
        // It matches the path as it was sent too, and a rule that was written for just such a path stands before it.
        let has_lost = || {
            other.matcher.has_path(path)
                && is_written_for(chosen, root, path, (&alias, &kind))
                && !has_only_the_subsite(chosen, other, &kind)
        };
        if other.id == chosen.id || has_lost() {
            continue;
        }
        if other.refuses() {
            return Some(Overruled::Refused(other));
        }
        // A root that is mounted at `/blog` is no subsite of what the site has outside that.
        let is_elsewhere = matches!(kind, Alias::InMainSiteAsSent) && !shares_files(other, root);
        if is_elsewhere || are_routes_of_an_application(chosen, other) {
            continue;
        }
        if stands_in_the_way(other, (chosen, root), path, (&alias, &kind)) {
            return Some(Overruled::KeptBack(other));
        }
    }
    None
}

/// Whether `other`, the rule for `alias`, keeps back something that `chosen` may let out of its `root` for `path`.
fn stands_in_the_way(
    other: &Route,
    (chosen, root): (&Route, &Root),
    path: &str,
    (alias, kind): (&str, &Alias),
) -> bool {
    // Another server has the path, or a root within this one.
    let Some(stricter) = other.upstream.root.as_deref() else { return true };
    if stricter.places_in(root).next().is_some() {
        return true;
    }
    let target = target_of(chosen, alias);
    let has_same_target = target.is_some() && target == target_of(other, alias);
    let is_replaced = other.own_answer.is_some()
        || (has_another_rewrite(other, chosen) && !has_same_target)
        || skips_an_entry(stricter, root);
    let is_published = answers_unknown_paths(root, alias) || opens(chosen, other, path, (alias, kind));
    let denies = |path: &str| keeps_back(stricter, (root, chosen.upstream.index.as_deref()), path);
    (is_replaced && !is_published)
        || (other.upstream.maintenance && !chosen.upstream.maintenance)
        || denies(alias)
        || target.is_some_and(|target| denies(target.split('?').next().unwrap_or_default()))
}

fn shares_files(route: &Route, root: &Root) -> bool {
    route.upstream.root.as_deref().is_some_and(|own| {
        own.real_folder == root.real_folder || own.places_in(root).chain(root.places_in(own)).next().is_some()
    })
}

/// The other paths that `root` reads as `path`.
fn aliases(root: &Root, rewrite: Option<&Rewrite>, path: &str) -> Vec<(String, Alias)> {
    let mut found = vec![];
    found.extend(file_aliases::plain_spelling(path).map(|plain| (plain, Alias::PlainSpelling)));
    found.extend(file_aliases::scripts(root, path).into_iter().map(|script| (script, Alias::Script)));
    found.extend(file_of_sibling(path));
    let as_asked = file_aliases::under_subsites(root, rewrite, path)
        .into_iter()
        .map(|under| (under.in_main_site, Alias::InMainSite(under.subsite)));
    let as_sent = rewrite.and_then(|_| file_aliases::in_main_site(root, path));
    for (in_main_site, kind) in as_asked.chain(as_sent.map(|alias| (alias, Alias::InMainSiteAsSent))) {
        found.extend(file_of_sibling(&in_main_site));
        let scripts = file_aliases::scripts(root, &in_main_site);
        found.extend([in_main_site].into_iter().chain(scripts).map(|alias| (alias, kind.clone())));
    }
    found
}

/// A file without an extension has no siblings, so `/dump.gz` does not stand for `/dump`.
fn file_of_sibling(path: &str) -> Option<(String, Alias)> {
    let has_extension = |file: &String| file.rsplit('/').next().is_some_and(|name| name.contains('.'));
    file_aliases::uncompressed(path).filter(has_extension).map(|file| (file, Alias::Uncompressed))
}

/// Whether `chosen` stands before `other` and names its file, as `/api.php/v1/*` does before a redirect of `/api.php`.
/// A rule with a condition may be there to keep some visitors out, so nothing opens that in this way.
fn opens(chosen: &Route, other: &Route, path: &str, (alias, kind): (&str, &Alias)) -> bool {
    matches!(kind, Alias::Script | Alias::Uncompressed)
        && chosen.id < other.id
        && other.matcher.condition.is_empty()
        && chosen.matcher.spells_out(alias, path)
}

/// Whether `rule`, which has `path`, was written for such a path, and does not just happen to match it as `*.css` does.
fn is_written_for(rule: &Route, root: &Root, path: &str, (alias, kind): (&str, &Alias)) -> bool {
    match kind {
        Alias::PlainSpelling => {
            ["%", "//"].iter().any(|odd| path.contains(odd) && rule.matcher.spells_out(odd, path))
                && evasive_escapes(path).iter().all(|escape| rule.matcher.spells_out(escape, path))
        }
        Alias::Script => rule.matcher.spells_out(alias, path),
        Alias::InMainSite(_) | Alias::InMainSiteAsSent => file_aliases::scripts(root, path)
            .iter()
            .all(|script| rule.matcher.has_path(script) || rule.matcher.spells_out(script, path)),
        Alias::Uncompressed => true,
    }
}

/// Whether `chosen` is for anything under a subsite's folder, as `/news/*` is, while `other` names files, as
/// `*/xmlrpc.php` does. Those are the main site's files, which `chosen` was not written to open.
fn has_only_the_subsite(chosen: &Route, other: &Route, kind: &Alias) -> bool {
    let Alias::InMainSite(subsite) = kind else { return false };
    let any_path = format!("{subsite}/x0x");
    chosen.matcher.has_path(&any_path) && !other.matcher.has_path(&any_path)
}

/// The escapes that hide from a pattern what it would look for: a slash, or a character that needs none (RFC 3986, 2.3).
fn evasive_escapes(path: &str) -> BTreeSet<&str> {
    let is_evasive = |byte: &u8| byte.is_ascii_alphanumeric() || b"/-._~".contains(byte);
    escapes::escaped_bytes(path).filter(is_evasive).map(percent_encode_byte).collect()
}

/// Whether `other` has a `rewrite` that `chosen` lacks, as a rule that sends a folder through a script does.
fn has_another_rewrite(other: &Route, chosen: &Route) -> bool {
    let rewrite_of =
        |route: &Route| route.upstream.rewrite.as_ref().map(|rewrite| rewrite.fingerprint_part());
    other.upstream.rewrite.is_some() && rewrite_of(other) != rewrite_of(chosen)
}

/// What the route's `rewrite` makes of `path`, if it has that path.
fn target_of(route: &Route, path: &str) -> Option<String> {
    route.upstream.rewrite.as_ref().filter(|_| route.matcher.has_path(path))?.apply(path)
}

/// Whether each only hands its requests to one script, and `chosen` comes first. Then `other` is no gate before it, and
/// `/band/AC%2FDC` need not stand for `/band/AC/DC`.
fn are_routes_of_an_application(chosen: &Route, other: &Route) -> bool {
    let has_fixed_rewrite = |route: &Route| {
        let path = route.upstream.rewrite.as_ref().and_then(|rewrite| rewrite.to.split('?').next());
        path.is_some_and(|path| !path.contains(['*', '$']))
    };
    chosen.id < other.id
        && has_fixed_rewrite(chosen)
        && has_fixed_rewrite(other)
        && other.matcher.condition.is_empty()
        && other.own_answer.is_none()
        && !other.upstream.maintenance
}

/// Whether `file` is the first fixed entry of `try_files`. Any path reaches that, so a redirect of its own URL does not hide it.
fn answers_unknown_paths(root: &Root, file: &str) -> bool {
    let first = root.try_files().iter().find(|entry| matches!(entry, TryFile::Fixed(_)));
    matches!(first, Some(TryFile::Fixed(fixed)) if fixed == file)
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

//! Paths under `rewrite`, `index` and `s3`: the visitor's as the origin's, and the origin's as the visitor's.

use std::borrow::Cow;

use http::Method;
use http::uri::PathAndQuery;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::config::matching::url_template::with_parameters;
use crate::config::{Rewrite, Route, Site, Sites, Upstream, escapes};
use crate::observe::Reason;
use crate::policy::request::guarded_path::may_climb;
use crate::policy::request::query;

/// Signature Version 4 escapes every other byte of a path.
const ESCAPED_IN_KEYS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[inline]
pub fn origin_target<'a>(
    method: &Method,
    target: &'a PathAndQuery,
    settings: &Upstream,
) -> Result<Cow<'a, PathAndQuery>, Reason> {
    if settings.rewrite.is_none() && settings.index.is_none() && settings.s3.is_none() {
        return Ok(Cow::Borrowed(target));
    }
    changed_target(method, target, settings).map(Cow::Owned)
}

fn changed_target(
    method: &Method,
    target: &PathAndQuery,
    settings: &Upstream,
) -> Result<PathAndQuery, Reason> {
    let mut path = origin_path(target.path(), settings)?;
    if settings.s3.is_some() {
        matches!(*method, Method::GET | Method::HEAD).then_some(()).ok_or(Reason::BucketMethod)?;
        // The query is left out, since it is how a listing or an object's ACL is asked for.
        path = object_path(&path, settings.rewrite.as_ref()).ok_or(Reason::NoObject)?;
    } else if let Some(query) = target.query() {
        path = with_visitors_query(path, query);
    }
    path.try_into().map_err(|_| Reason::UrlTooLong)
}

/// A parameter that `rewrite` has written cannot be given another value by the visitor.
fn with_visitors_query(target: String, visitors: &str) -> String {
    let Some((_, own)) = target.split_once('?') else { return [&target, "?", visitors].concat() };
    // PHP reads `a.b`, `a b` and `a_b` as one name, and `a[]` as `a`.
    let loosely = |parameter: &str| {
        let name = query::name(parameter);
        name.trim_start_matches([' ', '+'])
            .split(['[', '\0'])
            .next()
            .unwrap_or_default()
            .replace(['.', ' ', '+'], "_")
            .to_ascii_lowercase()
    };
    let written: Vec<_> = own.split('&').map(loosely).collect();
    let is_free = |parameter: &&str| {
        !parameter.is_empty() && parameter.split(';').all(|part| !written.contains(&loosely(part)))
    };
    with_parameters(&target, visitors.split('&').filter(is_free))
}

fn origin_path(path: &str, settings: &Upstream) -> Result<String, Reason> {
    let mut path = match &settings.rewrite {
        Some(rewrite) if path != "*" => rewritten(path, rewrite)?,
        _ => path.to_owned(),
    };
    // A root finds its own index, so that a script can answer for a folder that is not there.
    if path.ends_with('/') && !path.contains('?') && settings.root.is_none() {
        path.extend(settings.index.as_deref());
    }
    Ok(path)
}

pub fn rewritten(path: &str, rewrite: &Rewrite) -> Result<String, Reason> {
    let stays_inside = |target: &String| !may_climb(target.split('?').next().unwrap_or_default());
    rewrite.apply(path).filter(stays_inside).ok_or(Reason::OutsidePrefix)
}

/// The one spelling of a path that can only name an object.
fn object_path(path: &str, rewrite: Option<&Rewrite>) -> Option<String> {
    let key = percent_decode_str(path).decode_utf8().ok()?;
    let has_names = key.strip_prefix('/')?.split(['/', '\\']).all(|name| !matches!(name.trim(), "" | "."));
    // MinIO's admin API is there, and takes the same signature.
    let is_admin =
        key.starts_with("/minio/") && rewrite.is_none_or(|rewrite| !rewrite.to.starts_with("/minio/"));
    (has_names && !is_admin && !may_climb(path) && !key.contains(char::is_control))
        .then(|| percent_encode(key.as_bytes(), ESCAPED_IN_KEYS).to_string())
}

/// The visitor's form of one of the origin's targets, if it lies under what `rewrite` leads to. `asked` is the
/// visitor's path, which chooses among several prefixes.
pub fn visitor_target(target: &str, asked: &str, rewrite: &Rewrite) -> Option<String> {
    let (theirs, suffix) = rewrite.to.split_once('*')?;
    let ours = rewrite.prefixes.iter().find(|prefix| escapes::strip_prefix(asked, prefix).is_some())?;
    let (path, query) = target.split_at(target.find(['?', '#']).unwrap_or(target.len()));
    // An application that knows where it is mounted has written the visitor's path already.
    let is_visitors = |prefix: &String| {
        let also_covers_theirs = prefix.len() < theirs.len() && theirs.starts_with(prefix);
        !also_covers_theirs && (escapes::strip_prefix(path, prefix).is_some() || is_folder(path, prefix))
    };
    if rewrite.prefixes.iter().any(is_visitors) {
        return None;
    }
    if is_folder(path, theirs) {
        let folder = ours.strip_suffix('/').filter(|folder| !folder.is_empty()).unwrap_or(ours);
        return Some([folder, query].concat());
    }
    let rest = escapes::strip_prefix(path, theirs)?.strip_suffix(suffix)?;
    // Two slashes would begin a host.
    let rest = if ours.ends_with('/') { rest.trim_start_matches(['/', '\\']) } else { rest };
    Some([ours, rest, query].concat())
}

/// Whether `path` is `prefix` without its final slash.
fn is_folder(path: &str, prefix: &str) -> bool {
    !path.is_empty() && escapes::strip_prefix(prefix, path) == Some("/")
}

/// The other paths of a site for which the same origin is asked for the same thing as for `path` under `route`. A path
/// that leads there only by the groups of a `path_regex` cannot be found.
pub fn aliases(path: &str, route: &Route, site: &Site, sites: &Sites) -> Vec<String> {
    let Ok(wanted) = origin_path(path, &route.upstream) else { return vec![] };
    let routes = || sites.routes_of(site).iter().map(|route| &route.upstream);
    let mut before_index: Vec<&str> =
        routes().filter_map(|settings| wanted.strip_suffix(settings.index.as_deref()?)).collect();
    before_index.push(&wanted);
    before_index.dedup();

    let mut candidates = vec![];
    for asked in before_index {
        candidates.push(asked.to_owned());
        for rewrite in routes().filter_map(|settings| settings.rewrite.as_ref()) {
            candidates.extend(rewrite.undo(asked));
        }
    }
    candidates.sort();
    candidates.dedup();
    let leads_there = |candidate: &String| {
        sites.routes_for(site, candidate).any(|other| {
            origin_path(candidate, &other.upstream).as_ref() == Ok(&wanted)
                && other.upstream.origins.iter().any(|origin| route.upstream.origins.contains(origin))
        })
    };
    candidates.retain(|candidate| candidate != path && leads_there(candidate));
    candidates
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::config::Config;

    const PIECES: [&str; 18] = [
        "/", "/", "a", "..", ".", "%2e", "%2F", "%252e", "\\", "%5C", "?acl", "%3Facl", ";", "%00", "%20",
        "+", "%", "%23",
    ];

    #[test]
    fn a_signed_target_is_always_an_object_under_the_prefix() {
        let text = "[[site]]\norigins = 'a:1'\nrewrite = '/bucket/site/*'\nindex = 'index.html'
            s3 = { region = 'r', access_key = 'a', secret_key = 's' }";
        let settings = Config::from_toml(text).unwrap().sites.routes[0].upstream.clone();
        let config = ProptestConfig {
            cases: 5000,
            rng_seed: RngSeed::Fixed(3),
            failure_persistence: None,
            ..Default::default()
        };
        proptest!(config, |(pieces in prop::collection::vec(select(&PIECES[..]), 0..7))| {
            let sent = format!("/{}", pieces.concat()).parse().unwrap();
            if let Ok(target) = origin_target(&Method::GET, &sent, &settings) {
                let key = percent_decode_str(target.as_str()).decode_utf8().unwrap().replace('?', "").replace('#', "_");
                let read = url::Url::parse(&format!("http://a{key}")).unwrap();
                prop_assert!(read.path().starts_with("/bucket/site/"), "{sent} became {target}");
                prop_assert!(target.query().is_none() && !target.path().ends_with('/'), "{sent} became {target}");
            }
        });
    }
}

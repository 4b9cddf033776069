//! The target that the origin is asked for, by `rewrite`, `index` and `s3`. Keys and purges never see it.

use std::borrow::Cow;

use http::uri::PathAndQuery;
use http::{HeaderMap, Method, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::config::{Rewrite, Upstream};
use crate::observe::Reason;
use crate::policy::Host;
use crate::policy::headers::fields;
use crate::policy::request::guarded_path::may_climb;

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
    let mut path = match &settings.rewrite {
        Some(rewrite) if target.path() != "*" => rewritten(target.path(), rewrite)?,
        _ => target.path().to_owned(),
    };
    if path.ends_with('/') {
        path.extend(settings.index.as_deref());
    }
    if settings.s3.is_some() {
        matches!(*method, Method::GET | Method::HEAD).then_some(()).ok_or(Reason::BucketMethod)?;
        // The query is left out, since it is how a listing or an object's ACL is asked for.
        path = object_path(&path, settings.rewrite.as_ref()).ok_or(Reason::NoObject)?;
    } else if let Some(query) = target.query() {
        path.extend(["?", query]);
    }
    path.try_into().map_err(|_| Reason::UrlTooLong)
}

fn rewritten(path: &str, rewrite: &Rewrite) -> Result<String, Reason> {
    let Some((before, after)) = rewrite.to.split_once('*') else { return Ok(rewrite.to.clone()) };
    let rest = rewrite.prefixes.iter().find_map(|prefix| path.strip_prefix(prefix)).unwrap_or_default();
    let rest = if before.ends_with('/') { rest.trim_start_matches('/') } else { rest };
    let path = [before, rest, after].concat();
    if may_climb(&path) { Err(Reason::OutsidePrefix) } else { Ok(path) }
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

/// Turns a `Location` under the rewritten prefix back into the visitor's path, as for a folder's final slash.
pub fn restore_location(host: &Host, path: &str, rewrite: &Rewrite, response: &mut HeaderMap) -> Option<()> {
    let theirs = rewrite.to.strip_suffix('*')?;
    let location = response.get(header::LOCATION)?.to_str().ok()?;
    let ours = rewrite.prefixes.iter().find(|prefix| path.starts_with(*prefix))?;
    let start = match location.split_once("//") {
        Some((scheme @ ("" | "http:" | "https:"), rest)) => {
            rest.strip_prefix(host.as_str())?;
            scheme.len() + 2 + host.as_str().len()
        }
        _ => 0,
    };
    let (site, target) = location.split_at(start);
    // An application that knows where it is mounted has written the visitor's path already.
    (!target.starts_with(ours) || ours.len() < theirs.len() && theirs.starts_with(ours)).then_some(())?;
    let rest = target.strip_prefix(theirs)?.trim_start_matches(['/', '\\']);
    response.insert(header::LOCATION, fields::text_value([site, ours, rest].concat()));
    Some(())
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

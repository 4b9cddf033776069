//! Copies of the files in a `root`. Such a copy is known by its `ETag`, which changes whenever its file does. It is
//! compared with the folder at each use, so its lifetime decides nothing but how long it is kept.

use std::time::Duration;

use http::{HeaderMap, header};

use crate::config::Route;

pub const LIFETIME: Duration = Duration::from_secs(86_400);
/// Every file's `ETag` starts so.
pub const ETAG_START: &str = "\"root.";

pub fn is_files_etag(etag: &[u8]) -> bool {
    etag.starts_with(ETAG_START.as_bytes())
}

/// Whether a response was read from the route's root.
#[inline]
pub fn is_file(route: &Route, response: &HeaderMap) -> bool {
    route.upstream.root.is_some()
        && response.get(header::ETAG).is_some_and(|etag| is_files_etag(etag.as_bytes()))
}

//! Which request bodies go to PHP as they arrive.

use http::{HeaderMap, HeaderValue, header};
use http_body::Body;

use super::Upload;
use crate::policy::headers::fields;

/// Whether a script may have a body only once all of it has arrived.
///
/// php-fpm needs the length first. And PHP runs a script even if the body breaks off: it marks a file that was cut
/// short, but takes half of a form for the whole.
pub fn must_spool(upload: &Upload, headers: impl Fn() -> HeaderMap) -> bool {
    let media_type = || fields::media_type(headers().get(header::CONTENT_TYPE).map(HeaderValue::as_bytes));
    upload.whole().is_none()
        && (upload.size_hint().exact().is_none() || media_type() == "application/x-www-form-urlencoded")
}

//! The operator's pages in place of the edge's own, and in place of the origin's if that is asked for.

use http::{Response, header};

use crate::body::Body;
use crate::config::{ErrorPages, Page};
use crate::policy::headers::fields;

/// The status stays, and so do fields such as `Retry-After` and `Set-Cookie`.
pub fn replace(response: &mut Response<Body>, pages: &ErrorPages) {
    if let Some(page) = pages.pages.get(response.status()) {
        fields::remove_where(response.headers_mut(), |name| match *name {
            header::CONTENT_RANGE => false,
            header::ETAG | header::LAST_MODIFIED | header::TRAILER | header::ACCEPT_RANGES => true,
            // The origin's `Content-Security-Policy` was written for its own page too.
            _ => name.as_str().starts_with("content-") || name.as_str().ends_with("digest"),
        });
        fill(response, page);
    }
}

pub fn fill(response: &mut Response<Body>, page: &Page) {
    response.headers_mut().insert(header::CONTENT_TYPE, page.content_type.clone());
    *response.body_mut() = Body::bytes(page.body.clone());
}

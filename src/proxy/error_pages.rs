//! The operator's pages in place of the edge's own, and in place of the origin's if that is asked for. Each
//! error page that the edge sends names its request, so that a visitor's report can be found in the log.

use http::{HeaderMap, Response, header};

use crate::body::Body;
use crate::config::{ErrorPages, Page};
use crate::observe::RequestId;
use crate::policy::cache::vary;
use crate::policy::forward::forwarding::REQUEST_ID;
use crate::policy::headers::accept::Shown;
use crate::policy::headers::fields;

/// Marks an error page that the edge sends.
#[derive(Clone, Copy, PartialEq)]
pub enum OwnPage {
    /// Its plain text is the edge's.
    BuiltIn,
    /// Its body is the operator's, or is empty, and stays as it is.
    Given,
}

/// It does nothing to an origin's error.
#[cold]
pub fn add_request_id(response: &mut Response<Body>, id: RequestId) {
    let Some(page) = response.extensions_mut().remove::<OwnPage>() else { return };
    response.headers_mut().insert(&REQUEST_ID, fields::text_value(id.to_string()));
    if page == OwnPage::BuiltIn {
        let text = [response.body().pieces().concat(), format!("Request id: {id}\n").into()].concat();
        *response.body_mut() = Body::bytes(text);
    }
}

/// As `replace`, for an origin's error. One that a program reads, such as an API's JSON, is left as it is.
pub fn replace_if_shown(response: &mut Response<Body>, request: &HeaderMap, pages: &ErrorPages) {
    if pages.pages.get(response.status()).is_none() {
        return;
    }
    let shown = Shown::of(request, response.headers());
    if shown != Shown::Always {
        vary::add(response.headers_mut(), "Accept");
    }
    if shown != Shown::ByAccept(false) {
        replace(response, pages);
    }
}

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
        response.extensions_mut().insert(OwnPage::Given);
    }
}

pub fn fill(response: &mut Response<Body>, page: &Page) {
    response.headers_mut().insert(header::CONTENT_TYPE, page.content_type.clone());
    *response.body_mut() = Body::bytes(page.body.clone());
}

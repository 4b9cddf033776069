//! Answers that a transport writes in its origin's place.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{Response, StatusCode, header};
use http_body::{Frame, SizeHint};

use super::Download;
use crate::body::Polled;
use crate::policy::forward::location;
use crate::policy::headers::fields;

pub struct OwnText(pub Bytes);

impl Download for OwnText {
    fn poll_frame(&mut self, _: &mut Context<'_>) -> Polled {
        Poll::Ready((!self.0.is_empty()).then(|| Ok(Frame::data(std::mem::take(&mut self.0)))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.len() as u64)
    }

    fn buffered(&self, _: u64, _: u64) -> u64 {
        0
    }
}

/// `folder` is a target of the visitor's.
pub fn redirect_to(folder: &PathAndQuery) -> Response<Box<dyn Download>> {
    let mut response: Response<Box<dyn Download>> = Response::new(Box::new(OwnText(Bytes::new())));
    *response.status_mut() = StatusCode::MOVED_PERMANENTLY;
    response.headers_mut().insert(header::LOCATION, fields::text_value(folder.to_string()));
    response.extensions_mut().insert(location::MadeForVisitor);
    response
}

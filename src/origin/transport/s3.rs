//! A bucket: requests are signed on the way there, and what the bucket says of itself is kept from visitors.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body::{Frame, SizeHint};

use super::{Download, Fault, Pinned, Sent, Transport, Try, Upload, signing};
use crate::body::{Bounds, Polled, collect};
use crate::clock::Time;
use crate::config::{self, OriginUrl, S3};
use crate::memory::Part;
use crate::observe::Reason;
use crate::policy::headers::fields;

const MAX_ERROR: usize = 16 << 10;

pub struct Bucket {
    pub origin: Arc<dyn Transport>,
    pub url: OriginUrl,
    pub keys: S3,
}

impl Transport for Bucket {
    fn send<'a>(&'a self, mut request: Request<Upload>, how: &'a Try<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            if let Err(error) = signing::sign(&mut request, &self.keys, &self.url, how.now) {
                tracing::warn!("cannot sign a request for {}: {error}", self.url);
                return Err(Fault::Refused(Reason::OriginUnreachable));
            }
            // Where the host does not name the bucket, the first segment does, and asking for that alone lists it.
            let may_name_bucket = request.uri().path().rfind('/') == Some(0);
            let response = self.origin.send(request, how).await?;
            match response.status() {
                status if status.is_success() && may_name_bucket && is_listing(&response) => {
                    Err(Fault::Refused(Reason::NoObject))
                }
                status if status.is_success() || status == StatusCode::NOT_MODIFIED => Ok(response),
                _ => Ok(with_only_its_code(response, how).await),
            }
        })
    }

    fn check<'a>(
        &'a self,
        mut request: Request<Upload>,
        settings: &'a config::Upstream,
        now: Time,
    ) -> BoxFuture<'a, io::Result<StatusCode>> {
        Box::pin(async move {
            signing::sign(&mut request, &self.keys, &self.url, now).map_err(io::Error::other)?;
            self.origin.check(request, settings, now).await
        })
    }

    fn reach<'a>(&'a self, settings: &'a config::Upstream, now: Time) -> BoxFuture<'a, io::Result<()>> {
        self.origin.reach(settings, now)
    }

    fn has_login(&self, pinned: &Pinned) -> bool {
        self.origin.has_login(pinned)
    }

    fn close_idle(&self) {
        self.origin.close_idle();
    }
}

fn is_listing<B>(response: &Response<B>) -> bool {
    let headers = response.headers();
    !headers.contains_key(header::ETAG)
        && fields::media_type(headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes)).ends_with("/xml")
}

/// A bucket's errors name its access key and quote the signed request, so only their code is passed on.
async fn with_only_its_code(
    response: Response<Box<dyn Download>>,
    how: &Try<'_>,
) -> Response<Box<dyn Download>> {
    let (mut head, mut body) = response.into_parts();
    let bounds = Bounds { limit: MAX_ERROR, timeout: how.settings.timeout };
    let mut room = how.budget.charge(Part::Downloads, 0);
    let document = collect(&mut body, bounds, &mut room).await.take_bytes();
    let code = error_code(&document).map(|code| format!("The bucket answered {code}.\n")).unwrap_or_default();
    fields::remove_where(&mut head.headers, |name| {
        matches!(*name, header::CONTENT_LENGTH | header::CONTENT_ENCODING | header::LOCATION)
            || name.as_str().starts_with("x-minio-error")
    });
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    let page = ErrorText(format!("{}\n{code}", head.status).into());
    Response::from_parts(head, Box::new(page))
}

fn error_code(document: &[u8]) -> Option<String> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Error {
        code: String,
    }
    quick_xml::de::from_reader::<_, Error>(document).ok().map(|error| error.code)
}

struct ErrorText(Bytes);

impl Download for ErrorText {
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

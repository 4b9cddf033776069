//! Keeps what a bucket says of itself from visitors.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};

use super::OriginBody;
use crate::memory::Budget;
use crate::observe::Reason;
use crate::policy::headers::fields;

const MAX_ERROR: usize = 16 << 10;

/// A bucket's errors name its access key and quote the signed request, so only their code is passed on.
pub async fn screen(
    response: Response<OriginBody>,
    path: &str,
    budget: &Arc<Budget>,
) -> Result<Response<OriginBody>, Reason> {
    let status = response.status();
    let headers = response.headers();
    // Where the host does not name the bucket, the first segment does, and asking for that alone lists it.
    let is_listing = path.rfind('/') == Some(0)
        && !headers.contains_key(header::ETAG)
        && fields::media_type(headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes)).ends_with("/xml");
    if status.is_success() || status == StatusCode::NOT_MODIFIED {
        return if is_listing && status.is_success() { Err(Reason::NoObject) } else { Ok(response) };
    }
    let (mut head, body) = response.into_parts();
    let text = Limited::new(body, MAX_ERROR).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let code = error_code(&text).map(|code| format!("The bucket answered {code}.\n")).unwrap_or_default();
    fields::remove_where(&mut head.headers, |name| {
        matches!(*name, header::CONTENT_LENGTH | header::CONTENT_ENCODING | header::LOCATION)
            || name.as_str().starts_with("x-minio-error")
    });
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    let page = Bytes::from(format!("{status}\n{code}"));
    let length = Some(page.len() as u64);
    Ok(Response::from_parts(
        head,
        OriginBody::relayed(Box::pin(futures_util::stream::iter([Ok(page)])), length, budget),
    ))
}

fn error_code(document: &[u8]) -> Option<String> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Error {
        code: String,
    }
    quick_xml::de::from_reader::<_, Error>(document).ok().map(|error| error.code)
}

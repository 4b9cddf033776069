//! Signing a request to a bucket, and keeping what the bucket says of itself from visitors.

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode,
};
use aws_sigv4::sign::v4;
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};

use super::OriginBody;
use crate::clock::Time;
use crate::config::{OriginUrl, S3};
use crate::net::BoxError;
use crate::observe::Reason;
use crate::policy::fields;
use crate::store::Budget;

const MAX_ERROR: usize = 16 << 10;

/// The request loses its body and every field of the visitor's that could make it more than a read.
pub fn sign<B: Default>(
    request: &mut Request<B>,
    keys: &S3,
    bucket: &OriginUrl,
    now: Time,
) -> Result<(), BoxError> {
    *request.body_mut() = B::default();
    let headers = request.headers_mut();
    fields::remove_where(headers, |name| !is_for_reading(name) && keys.edits.iter().all(|set| set != name));
    headers.entry(header::HOST).or_insert_with(|| fields::text_value(bucket.authority()));

    let token = keys.session_token.as_ref().map(|token| token.expose().to_owned());
    let identity =
        Credentials::new(keys.access_key.expose(), keys.secret_key.expose(), token, None, "edge.toml").into();
    let mut settings = SigningSettings::default();
    settings.percent_encoding_mode = PercentEncodingMode::Single;
    settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    let parameters = v4::SigningParams::builder().identity(&identity).region(&keys.region).name("s3");
    let parameters = parameters.time(now.to_system()).settings(settings).build()?.into();
    let signed = request
        .headers()
        .iter()
        .filter(|(name, _)| *name == header::HOST || name.as_str().starts_with("x-amz-"));
    let signed = signed.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let url = format!("{bucket}{}", request.uri());
    let signable = SignableRequest::new(request.method().as_str(), url, signed, SignableBody::Bytes(&[]))?;
    aws_sigv4::http_request::sign(signable, &parameters)?.into_parts().0.apply_to_request_http1x(request);
    Ok(())
}

fn is_for_reading(name: &HeaderName) -> bool {
    name.as_str().starts_with("if-")
        || matches!(name.as_str(), "range" | "accept-encoding" | "origin" | "user-agent" | "via" | "cdn-loop")
}

/// A bucket's errors name its access key and quote the signed request, so only their code is passed on.
pub async fn screen(
    response: Response<OriginBody>,
    path: &str,
    budget: &std::sync::Arc<Budget>,
) -> Result<Response<OriginBody>, Reason> {
    let (status, headers) = (response.status(), response.headers());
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

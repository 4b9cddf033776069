//! Asking the origin on behalf of `explain` and `audit`. Nothing is stored.

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, Method, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;

use super::assess::{assess, sliced_length, split_head};
use super::origin::{self, Asking};
use super::{Fetcher, RequestContext, inspect};
use crate::inspect::decode::MAX_INSPECTED;
use crate::inspect::found;
use crate::observe::Reason;
use crate::origin::Received;
use crate::policy::cache::freshness::FreshnessInfo;
use crate::policy::headers::encoding;
use crate::store::Meta;

pub struct Examined {
    pub status: StatusCode,
    /// As the origin sent them.
    pub headers: HeaderMap,
    /// Its freshness and tags if it may be stored, or else why not.
    pub kept: Result<(FreshnessInfo, Vec<u8>), Reason>,
    /// Seconds of freshness left, if it is a stored copy.
    pub ttl: Option<i64>,
}

impl Examined {
    pub fn stored(meta: &Meta, ttl: Option<i64>) -> Self {
        Self {
            status: meta.status,
            headers: meta.origin_headers(),
            kept: Ok((meta.terms, meta.head.tags().to_vec())),
            ttl,
        }
    }
}

/// The GET that a miss would send, with no condition or range.
pub async fn ask_plainly(fetcher: &Fetcher, context: &RequestContext) -> Result<Received, Reason> {
    let gzip = encoding::wants_gzip_from_origin(&context.request.headers, context.route());
    let headers = || origin::headers(fetcher, context, Asking { gzip, ..Asking::default() });
    origin::send(context, Method::GET, &headers, None).await
}

/// Judges the response as a fetch would.
pub async fn probe(fetcher: &Fetcher, context: &RequestContext) -> Result<Examined, Reason> {
    let (response, requested) = ask_plainly(fetcher, context).await?;
    let is_sliced = sliced_length(fetcher, context, &response, None, true).is_some();
    let (Parts { status, headers, .. }, mut body) = response.into_parts();
    let mut kept = assess(fetcher, context, status, &headers, requested)
        .and_then(|storable| Ok((storable.terms, split_head(context, &headers, &storable, b"")?.tags.0)));
    let max_body = fetcher.store.max_body(&context.route().site, status);
    let stated = body.size_hint().exact();
    let is_inspected = found::format(context.route(), &headers).is_some();
    let mut length = stated.filter(|_| !is_inspected).unwrap_or(0);
    let mut pieces = vec![];
    while kept.is_ok() && (stated.is_none() || is_inspected) && length <= max_body {
        let Some(frame) = body.frame().await else { break };
        let data = frame.map_err(|_| Reason::OriginUnreachable)?.into_data().unwrap_or_default();
        pieces
            .extend((is_inspected && length <= MAX_INSPECTED as u64).then(|| Bytes::copy_from_slice(&data)));
        length += data.len() as u64;
    }
    if kept.is_ok() && length > max_body && !is_sliced {
        kept = Err(Reason::TooLarge);
    }
    if is_inspected && let Ok((terms, of_head)) = &kept {
        kept = inspect::tags(context, &headers, of_head, &pieces).await.map(|tags| (*terms, tags.0));
    }
    Ok(Examined { status, headers, kept, ttl: None })
}

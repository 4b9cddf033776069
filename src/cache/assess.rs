//! What to ask the origin for a request, and whether and how its answer may be kept. Fetching and
//! `explain` share these.

use http::{HeaderMap, Method, Response, StatusCode, header};
use http_body::Body as _;

use super::exchange::Exchange;
use super::fetch::SMALL_OBJECT;
use crate::clock::Time;
use crate::observe::{Reason, X_CACHE};
use crate::origin::{OriginBody, OriginRequest, Priority, Received, Upload};
use crate::policy::conditional::Validators;
use crate::policy::storability::{Candidate, Storable};
use crate::policy::tags::{self, MAX_TAGS, Tags};
use crate::policy::{encoding, fields, forwarding};

const MAX_STORED_HEAD: usize = 512 << 10;

/// A storable response's head, taken apart.
pub struct Sorted {
    pub shown: HeaderMap,
    pub withheld: HeaderMap,
    pub tags: Tags,
}

impl Exchange {
    /// The headers of a fetch whose answer may be stored, with or without the client's conditions and range.
    pub fn headers_for_fetch(&self, offer_gzip: bool, conditional: bool, ranged: bool) -> HeaderMap {
        let route = self.route();
        let mut headers = forwarding::headers_for_cache(
            &self.request,
            route,
            &self.snapshot.config.server,
            &self.cache.name,
        );
        fields::remove_where(&mut headers, |name| match *name {
            header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE => !conditional,
            header::RANGE | header::IF_RANGE => !ranged,
            _ => false,
        });
        if route.request_headers.set.iter().all(|(name, _)| name != header::ACCEPT_ENCODING) {
            headers.insert(header::ACCEPT_ENCODING, encoding::offer(offer_gzip));
        }
        headers
    }

    /// Sends a request without a body to the origin.
    pub async fn send(
        &self,
        method: Method,
        headers: &(dyn Fn() -> HeaderMap + Sync),
        priority: Priority,
        first_origin: Option<usize>,
    ) -> Result<Received, Reason> {
        let (target, upload) = (&self.request.target, Upload::none());
        self.upstream().send(OriginRequest { method, target, headers, upload, priority, first_origin }).await
    }

    /// The file's length, if it is one to keep in slices. `whole_length` is what a 206 says of it.
    pub fn sliced_length(
        &self,
        response: &Response<OriginBody>,
        whole_length: Option<u64>,
        is_whole: bool,
    ) -> Option<u64> {
        let (store, headers) = (&self.cache.store, response.headers());
        store.disk.as_ref().filter(|disk| disk.is_in_use())?;
        let offers_ranges = response.status() == StatusCode::OK
            && headers.get(header::ACCEPT_RANGES).is_some_and(|unit| unit == "bytes");
        let length = whole_length.or(response.body().size_hint().exact().filter(|_| offers_ranges))?;
        let max_body = store.max_body(&self.route().site, StatusCode::OK);
        let validators = Validators::of(headers);
        let identified = validators.strong_etag().or_else(|| validators.strong_date()).is_some()
            && !encoding::is_encoded(headers);
        (identified
            && length < 1 << 62
            && length > if is_whole { max_body } else { max_body.min(SMALL_OBJECT) })
        .then_some(length)
    }

    pub fn assess(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        requested: Time,
    ) -> Result<Storable, Reason> {
        let (request, route, received) = (&self.request, self.route(), self.cache.clock.now());
        Candidate { request, route, status, headers, requested, received, draw: fastrand::f64() }.assess()
    }

    pub fn sort(&self, headers: &HeaderMap, storable: &Storable, old_tags: &[u8]) -> Result<Sorted, Reason> {
        let tags = Tags::of(headers, &self.route().tags, old_tags);
        let size: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        if size > MAX_STORED_HEAD || tags::each(&tags.0).count() > MAX_TAGS {
            return Err(Reason::HeadTooLarge);
        }
        let (mut shown, mut withheld) = (HeaderMap::with_capacity(headers.len() + 2), HeaderMap::new());
        for (name, value) in headers {
            if !tags::is_tag_field(name)
                && !matches!(*name, header::AGE | header::CONTENT_LENGTH)
                && name != X_CACHE
            {
                if storable.withheld.contains(name) { &mut withheld } else { &mut shown }
                    .append(name, value.clone());
            }
        }
        shown.entry(header::DATE).or_insert_with(|| fields::date_value(storable.terms.received));
        Ok(Sorted { shown, withheld, tags })
    }
}

//! The one way to the origin. URLs become the origin's on the way there, and the visitor's on the way back.

use http::{Method, Version};

use super::hints::HintListener;
use super::{Fetcher, RequestContext};
use crate::flight::Flight;
use crate::observe::Reason;
use crate::origin::transport::client::exchange::Listener;
use crate::origin::transport::{RequestHead, Search, Visitor};
use crate::origin::{OriginRequest, Received, Upload};
use crate::policy::Arrival;
pub use crate::policy::forward::forwarding::Asking;
use crate::policy::forward::{location, rewrite, urls};
use crate::policy::headers::fields;
use crate::policy::headers::list::HeaderList;
use crate::policy::request::claims;

/// The headers of a fetch whose response may be stored.
pub fn headers<'a>(fetcher: &'a Fetcher, context: &'a RequestContext, asking: Asking) -> HeaderList<'a> {
    context.forwarding(&fetcher.name).headers_for_cache(asking)
}

/// Sends a read. `first_origin` is tried first, in place of the next in order. `flight` is given if readers may join one.
pub fn send<'a>(
    fetcher: &'a Fetcher,
    context: &'a RequestContext,
    method: Method,
    headers: HeaderList<'a>,
    first_origin: Option<usize>,
    flight: Option<&'a Flight>,
) -> impl Future<Output = Result<Received, Reason>> + 'a {
    exchange(
        fetcher,
        context,
        Outgoing {
            method,
            headers,
            upload: Upload::none(),
            takes_trailers: false,
            first_origin,
            has_whole_query: false,
            flight,
        },
    )
}

/// What differs between a fetch for the store and a request that is passed on.
pub struct Outgoing<'a> {
    pub method: Method,
    pub headers: HeaderList<'a>,
    pub upload: Upload,
    pub takes_trailers: bool,
    pub first_origin: Option<usize>,
    /// Whether the target goes as it was sent, without `strip_query` and `sort_query`.
    pub has_whole_query: bool,
    pub flight: Option<&'a Flight>,
}

pub async fn exchange(
    fetcher: &Fetcher,
    context: &RequestContext,
    outgoing: Outgoing<'_>,
) -> Result<Received, Reason> {
    let request = &context.request;
    let sites = &context.snapshot.config.sites;
    let content = request.content.as_deref();
    let method = content.map_or(outgoing.method, |content| content.method.clone());

    let as_sent =
        request.query_change.as_ref().filter(|_| outgoing.has_whole_query).map(|change| &change.sent);
    let target =
        rewrite::origin_target(&method, as_sent.unwrap_or(&request.target), &context.route().upstream)?;
    let mut headers = outgoing.headers;
    if let Some(destination) = urls::destination_for_origin(request, sites)? {
        headers.insert(&fields::DESTINATION, destination);
    }
    let spelling = context.client().spelling.as_ref();
    let head =
        RequestHead { method, uri: target.into_owned().into(), version: Version::HTTP_11, headers, spelling };
    let search = Search::of(request, context.route()).map(|search| {
        let Arrival { client: address, https, .. } = request.arrival;
        let visitor =
            Visitor { address, https, version: request.version, target: as_sent.unwrap_or(&request.target) };
        Box::new((search, visitor))
    });
    let hints = HintListener::if_on(fetcher, context);
    let on_hints = hints.as_ref().map(|hints| |headers| hints.hear_early(&headers));
    let sending = context.upstream().send(OriginRequest {
        head: &head,
        content: content.map(|content| &content.bytes),
        visitors_target: &request.target,
        listener: Listener {
            keeps_spelling: context.sees_header_case(),
            on_hints: on_hints.as_ref().map(|hear| hear as _),
        },
        upload: outgoing.upload,
        pinned: context.pinned(),
        is_upgrade: request.upgrade.is_some(),
        takes_trailers: outgoing.takes_trailers,
        is_call: request.is_call(),
        priority: context.priority(),
        standing: context.standing(),
        flight: outgoing.flight,
        client: request.arrival.client,
        first_origin: outgoing.first_origin,
        search,
        stopwatch: context.stopwatch(),
    });
    let mut received = sending.await;
    if let Ok((response, requested)) = &mut received
        && response.extensions().get::<location::MadeForVisitor>().is_none()
    {
        urls::for_visitor(request, sites, response.headers_mut());
        context.snapshot.learn_cookies(request, response.headers());
        if as_sent.is_some() {
            response.extensions_mut().insert(location::SawWholeQuery);
        }
        claims::vary_on_aliases(&request.headers, response.headers_mut());
        if let Some(hints) = &hints {
            hints.hear_final(response, *requested, !outgoing.has_whole_query);
        }
    }
    received
}

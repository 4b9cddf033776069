//! Reads what was served as a template. A stored one is parsed once, and kept with its object.

use std::sync::Arc;

use futures_util::future::pending;
use http::{HeaderMap, Method, Response, StatusCode};
use http_body_util::BodyExt;

use crate::body::{Body, Holding, collect_in_place_while};
use crate::cache::Source;
use crate::config::{Esi, Route};
use crate::fetch::RequestContext;
use crate::flight::Fill;
use crate::inspect::esi::{self, MAX_BYTES, Marked, Template};
use crate::memory::Part;
use crate::observe::Reason::{self, FragmentFailed};
use crate::proxy::Proxy;
use crate::store::{Meta, Object};

pub enum Read {
    /// It has no markup, and is sent as any other response is.
    Plain(Source),
    Template(StatusCode, HeaderMap, Arc<Template>),
}

type Parsed = Result<Option<Arc<Template>>, Reason>;

#[inline]
pub fn marked(route: &Route, source: &Source) -> Option<Marked> {
    match source {
        _ if route.bodies.esi == Esi::Off => None,
        Source::Object(object) => of_meta(route, &object.meta),
        Source::Filling(meta, ..) => of_meta(route, meta),
        Source::Passed(response) => esi::marked_by(route, response.status(), response.headers()),
    }
}

/// If not, a hit is sent as it is stored.
#[inline]
pub fn may_be_template(route: &Route, object: &Object) -> bool {
    route.bodies.esi != Esi::Off
        && of_meta(route, &object.meta).is_some()
        && object.template().is_none_or(|template| template.is_some())
}

fn of_meta(route: &Route, meta: &Meta) -> Option<Marked> {
    esi::marked(route, meta.status, meta.head.fields())
}

/// The response as the origin gave it.
pub fn whole(source: Source) -> Response<Body> {
    match source {
        Source::Object(object) => object.meta.response(Body::stored(&object.content)),
        Source::Filling(meta, _, reader) => meta.response(Body::stream(reader)),
        Source::Passed(response) => response,
    }
}

pub async fn read(
    proxy: &Proxy,
    context: &RequestContext,
    source: Source,
    holding: Holding,
) -> Result<Read, Reason> {
    let Some(marked) = marked(context.route(), &source) else { return Ok(Read::Plain(source)) };
    let store = &proxy.cache.store;
    let too_large = Err(Reason::TooLarge);
    let (source, parsed) = match source {
        Source::Filling(_, ref fill, _) if fill.length > Some(MAX_BYTES as u64) => (source, too_large),
        Source::Filling(meta, fill, reader) => {
            // Its readers share the stored object. Each takes a copy of its own only if there is none.
            let source = tokio::select! {
                stored = fill.finished() => match stored {
                    Some(object) => Source::Object(object),
                    None => Source::Passed(meta.response(Body::stream(reader))),
                },
                () = outgrows_template(&fill) => return plain_or_failed(Source::Filling(meta, fill.clone(), reader), marked),
            };
            return Box::pin(read(proxy, context, source, holding)).await;
        }
        Source::Object(ref object) if object.content.slicing().is_some() => (source, too_large),
        Source::Object(object) => {
            let is_new = object.template().is_none();
            let parse = || async {
                of_response(proxy, context, &mut whole(Source::Object(object.clone())), Part::Bodies, holding)
                    .await
            };
            let parsed =
                object.encodings.get_or_init(Box::default).template.get_or_try_init(parse).await.cloned();
            if is_new && parsed.is_ok() {
                store.reweigh(&object.meta, context.request.key);
            }
            (Source::Object(object), parsed)
        }
        // There is no body to tell by.
        Source::Passed(response) if context.request.method == Method::HEAD && marked == Marked::ByOrigin => {
            (Source::Passed(response), Ok(Some(Arc::new(Template::default()))))
        }
        Source::Passed(mut response) => {
            let parsed = of_response(proxy, context, &mut response, Part::Downloads, holding).await;
            (Source::Passed(response), parsed)
        }
    };
    match parsed {
        Ok(Some(template)) => {
            let (head, _) = whole(source).into_parts();
            Ok(Read::Template(head.status, head.headers, template))
        }
        Ok(None) => Ok(Read::Plain(source)),
        Err(Reason::TooLarge | Reason::UnreadableBody) => plain_or_failed(source, marked),
        Err(reason) => Err(reason),
    }
}

/// For what cannot be read as a template.
fn plain_or_failed(source: Source, marked: Marked) -> Result<Read, Reason> {
    if marked == Marked::ByRule { Ok(Read::Plain(source)) } else { Err(FragmentFailed) }
}

/// Resolves once a fill of unknown length is longer than a template may be.
async fn outgrows_template(fill: &Arc<Fill>) {
    if let Some(reader) = fill.attach().filter(|_| fill.length.is_none()) {
        let mut body = Body::stream(reader);
        let mut length = 0;
        while let Some(Ok(frame)) = body.frame().await {
            length += frame.data_ref().map_or(0, |data| data.len());
            if length > MAX_BYTES {
                return;
            }
        }
    }
    pending().await
}

/// The response keeps its body.
pub async fn of_response(
    proxy: &Proxy,
    context: &RequestContext,
    response: &mut Response<Body>,
    part: Part,
    holding: Holding,
) -> Parsed {
    let budget = proxy.cache.store.budget.clone();
    let pieces = collect_in_place_while(holding, response.body_mut(), MAX_BYTES, &budget).await?;
    let parse = move |_: &_, body: &[u8]| {
        Template::parse(body, |text| budget.charge(part, text.len() as u64).attach(text)).map(Arc::new)
    };
    proxy
        .cache
        .fetcher
        .with_decoded(context, response.headers().clone(), pieces, parse)
        .await
        .ok_or(Reason::UnreadableBody)
}

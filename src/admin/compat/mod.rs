//! Other caches' purge protocols, each on a port of its own and tied to one site. Several of their
//! clients never read the answer, so whatever is refused is also logged and shown in `GET /purges`.

mod cloudflare;
mod fastly;
pub mod pattern;
mod varnish;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};

use super::error::read_body;
use super::purge::MAX_BODY;
use super::{Admin, ApiError, Peer, access};
use crate::config::{Compat, Dialect, Secret, Sites};
use crate::policy::Host;
use crate::purge::Purge;

/// An authorised request, and what a dialect needs to answer it.
pub struct Call<'a> {
    admin: &'a Admin,
    sites: &'a Sites,
    site: &'a str,
    source: &'a str,
    request: Parts,
    body: Bytes,
    /// The cluster's members that have not confirmed its purge.
    unconfirmed: std::sync::OnceLock<Vec<String>>,
}

/// `index` is the entry's position among `[[compat]]`.
pub fn router(admin: &Arc<Admin>, index: usize) -> Router {
    let admin = admin.clone();
    Router::new().fallback(async move |request: Request| answer(&admin, index, request).await)
}

async fn answer(admin: &Admin, index: usize, request: Request) -> Response {
    let live = admin.cache.live.load_full();
    let (settings, (request, body)) = (&live.config.compat[index], request.into_parts());
    let (source, refusal): (_, fn(ApiError) -> Response) = match settings.dialect {
        Dialect::Varnish => ("varnish", axum::response::IntoResponse::into_response),
        Dialect::Fastly => ("fastly", fastly::refusal),
        Dialect::Cloudflare => ("cloudflare", cloudflare::refusal),
    };
    let answered = async {
        authorise(&request, settings)?;
        let body = read_body(body, MAX_BODY).await?;
        let call = Call {
            admin,
            sites: &live.config.sites,
            site: &settings.site,
            source,
            request,
            body,
            unconfirmed: Default::default(),
        };
        let mut response = match settings.dialect {
            Dialect::Varnish => varnish::answer(&call).await,
            Dialect::Fastly => fastly::answer(&call).await,
            Dialect::Cloudflare => cloudflare::answer(&call).await,
        }?;
        if let Some(nodes) = call.unconfirmed.get().filter(|nodes| !nodes.is_empty()) {
            *response.status_mut() = StatusCode::ACCEPTED;
            response
                .headers_mut()
                .insert("selvedge-unconfirmed", crate::policy::fields::text_value(nodes.join(", ")));
        }
        Ok::<_, ApiError>(response)
    };
    answered.await.unwrap_or_else(|error| refusal(admin.refused(source, error)))
}

/// Where both `allow` and `token` are set, both must hold.
fn authorise(request: &Parts, settings: &Compat) -> Result<(), ApiError> {
    let peer = request.extensions.get::<Peer>().map(|peer| peer.0);
    if !settings.allow.is_empty()
        && !settings.allow.iter().any(|network| peer.is_some_and(|peer| network.contains(&peer)))
    {
        return Err(ApiError::forbidden(format!(
            "{} is not in `allow`",
            peer.map(|peer| peer.to_string()).unwrap_or_default()
        )));
    }
    match &settings.token {
        Some(token) if !carries(&request.headers, token) => {
            Err(ApiError::unauthorized("the token is missing or wrong"))
        }
        _ => Ok(()),
    }
}

/// Each client has its own place for a token, and several let the operator choose the header.
fn carries(headers: &HeaderMap, token: &Secret) -> bool {
    let basic = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| STANDARD.decode(value.as_bytes().strip_prefix(b"Basic ")?).ok());
    let password = basic
        .as_deref()
        .and_then(|pair| crate::policy::fields::split_once(pair, b':'))
        .map(|(_, password)| password);
    headers
        .values()
        .map(|value| value.as_bytes())
        .chain(access::bearer(headers))
        .chain(password)
        .any(|offered| token.matches(offered))
}

impl Call<'_> {
    /// Applies a purge within the site, and returns its id and how it was understood.
    async fn purge(&self, purge: Purge) -> Result<(u64, Purge), ApiError> {
        let (selection, understood) = Purge { site: Some(self.site.into()), ..purge }.resolve(self.sites)?;
        let order =
            crate::invalidate::Order { source: self.source.into(), selection, understood, notes: vec![] };
        let receipt = self.admin.cache.invalidator.apply(&order).await?;
        self.unconfirmed.set(receipt.unconfirmed).ok();
        Ok((receipt.id, order.understood))
    }

    /// Every line of a header, joined by `separator`.
    fn header(&self, name: &str, separator: &str) -> Option<String> {
        let joined = crate::policy::fields::joined(&self.request.headers, name, separator.as_bytes())?;
        Some(String::from_utf8_lossy(&joined).trim().to_owned())
    }

    /// `target` on the request's `Host`; or on every host of the site, if `Host` is the proxy's own address.
    fn on_host(&self, target: &str) -> String {
        let host = Host::of_request(&self.request.uri, self.request.headers.get(header::HOST), false);
        let served =
            host.filter(|host| self.sites.for_host(host.name()).is_some_and(|site| *site.name == *self.site));
        served.map_or_else(|| target.to_owned(), |host| format!("http://{}{target}", host.name()))
    }

    fn target(&self) -> &str {
        self.request.uri.path_and_query().map_or("/", |target| target.as_str())
    }

    fn no_route(&self) -> ApiError {
        let (method, path) = (&self.request.method, self.request.uri.path());
        ApiError::new(
            StatusCode::NOT_FOUND,
            format!("{method} {path} is not a purge request of this dialect"),
        )
    }
}

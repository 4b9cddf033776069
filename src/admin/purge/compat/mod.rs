//! Other caches' purge protocols, each on a port of its own and tied to one site. Several of their
//! clients never read the answer, so whatever is refused is also logged and shown in `GET /purges`.

mod call;
mod cloudflare;
mod fastly;
pub mod pattern;
mod varnish;

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};

use self::call::Call;
use super::api::MAX_BODY;
use crate::admin::access;
use crate::admin::error::{ApiError, read_body};
use crate::admin::state::{Admin, Peer};
use crate::config::{Compat, Dialect, Secret};
use crate::policy::request::arrival;

/// `index` is the entry's position among `[[compat]]`.
pub fn router(admin: &Arc<Admin>, index: usize) -> Router {
    let admin = admin.clone();
    Router::new().fallback(async move |request: Request| answer(&admin, index, request).await)
}

async fn answer(admin: &Admin, index: usize, request: Request) -> Response {
    let snapshot = admin.snapshot.load_full();
    let settings = &snapshot.config.compat[index];
    let (request, body) = request.into_parts();
    let (source, refusal): (_, fn(ApiError) -> Response) = match settings.dialect {
        Dialect::Varnish => ("varnish", axum::response::IntoResponse::into_response),
        Dialect::Fastly => ("fastly", fastly::refusal),
        Dialect::Cloudflare => ("cloudflare", cloudflare::refusal),
    };
    let answered = async {
        authorise(&request, settings)?;
        let body = read_body(body, MAX_BODY, &admin.store.budget).await?;
        let call = Call {
            admin,
            sites: &snapshot.config.sites,
            site: &settings.site,
            source,
            request,
            body,
            unconfirmed: Default::default(),
            skipped: Default::default(),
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
                .insert("selvedge-unconfirmed", crate::policy::headers::fields::text_value(nodes.join(", ")));
        }
        Ok::<_, ApiError>(response)
    };
    answered.await.unwrap_or_else(|error| refusal(admin.refused(source, error)))
}

/// Where both `allow` and `token` are set, both must hold.
fn authorise(request: &Parts, settings: &Compat) -> Result<(), ApiError> {
    let peer = request.extensions.get::<Peer>().map(|peer| peer.0);
    // Behind a proxy that is inside `allow`, it is the proxy's client that counts.
    let mut senders = [peer].into_iter().chain(arrival::named_addresses(&request.headers));
    let is_allowed = |sender: IpAddr| settings.allow.iter().any(|network| network.contains(&sender));
    if !settings.allow.is_empty()
        && let Some(outsider) = senders.find(|sender| !sender.is_some_and(is_allowed))
    {
        let outsider = outsider.map_or("an unknown address".into(), |address| address.to_string());
        return Err(ApiError::forbidden(format!("{outsider} is not in `allow`")));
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
        .and_then(|pair| crate::policy::headers::fields::split_once(pair, b':'))
        .map(|(_, password)| password);
    headers
        .values()
        .map(|value| value.as_bytes())
        .chain(access::bearer(headers))
        .chain(password)
        .any(|offered| token.matches(offered))
}

//! One client's request, on its way to the process that has taken over.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;

use super::inbound::{Inbound, Received};
use super::routed::Routed;
use super::tracked::Tracked;
use super::tunnel;
use crate::body::Body;
use crate::observe::{Reason, RequestId};
use crate::origin::Upload;
use crate::policy::headers::spelling::Spelling;
use crate::proxy::{Edited, synthetic};
use crate::server::ServerContext;
use crate::server::conn::activity::Open;
use crate::server::relay::{Relay, Ticket};

pub struct Relayed<B> {
    pub ticket: Ticket,
    pub request: http::Request<B>,
    pub spelling: Option<Spelling>,
    pub upgrade: Option<OnUpgrade>,
    pub open: Open,
}

impl<B: Received> Relayed<B> {
    /// The other process counts and logs it.
    pub async fn answer(self, relay: Relay, server: Arc<ServerContext>) -> Response<Tracked> {
        let Self { ticket, request, spelling, upgrade, open } = self;
        let snapshot = server.snapshot.load_full();
        let idle_timeout = snapshot.config.server.idle_timeout;
        let (head, body) = request.into_parts();
        let mut upload = Upload::none();
        if !body.is_end_stream() {
            upload = Upload::from_client(
                Inbound::new(body, &head.headers, &open).boxed(),
                false,
                &snapshot.config.limits,
            );
            // The other process applies the usual limit.
            upload.allow_silence(idle_timeout);
        }
        let request = http::Request::from_parts(head, upload);
        // Each takes the place of a connection there, until its body has ended.
        let in_hand = server.relayed.token();
        server.is_relay_strained.fetch_or(server.relayed.len() > server.connection_limit() / 8, Relaxed);
        let keep_count = move |error| {
            let _held = &in_hand;
            error
        };
        let mut response = match relay.send(&ticket, request, spelling).await {
            Ok(response) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                response.map(|connection| {
                    if let (Some(client), Some(other)) = (upgrade, connection.into_switched()) {
                        tunnel::start(client, (other, ()), open.activity(), &server);
                    }
                    Body::empty()
                })
            }
            Ok(response) => {
                response.map(|body| Body::stream(Routed(axum::body::Body::new(body.map_err(keep_count)))))
            }
            Err(error) => {
                tracing::warn!("cannot relay a request to the process that took over: {error}");
                server.is_relay_strained.store(true, Relaxed);
                Edited::without_site(synthetic::refusal(Reason::Draining))
                    .into_answer(RequestId::random())
                    .response
            }
        };
        if response.status() != StatusCode::SWITCHING_PROTOCOLS && !open.activity().is_multiplexed() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        open.activity().spell_next_head(&mut response);
        response.map(|body| Tracked::new(body, open, None, &server.budget))
    }
}

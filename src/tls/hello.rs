//! A handshake that stops after the client's hello, to answer a TLS-ALPN challenge or to wait for a certificate.

use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{LazyConfigAcceptor, TlsAcceptor};
use tokio_util::sync::CancellationToken;

use super::certificates::Certificates;
use super::names;
use super::proofs::ACME_PROTOCOL;
use crate::clock::Clock;
use crate::config::Config;
use crate::origin::ConfigSnapshot;

/// Whether a visitor's handshake needs [`accept_by_hello`].
pub fn depends_on_hello(config: &Config, certificates: &Certificates) -> bool {
    config.tls.acme.as_ref().is_some_and(|acme| acme.on_demand.is_some())
        || certificates.proofs.has_tls_alpn()
}

/// Gives `None` if the handshake fails or times out, and after a challenge, which no request follows.
pub async fn accept_by_hello<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    acceptor: &TlsAcceptor,
    certificates: &Certificates,
    snapshot: &ArcSwap<ConfigSnapshot>,
    clock: &Clock,
) -> Option<TlsStream<S>> {
    let mut deadline = Instant::now() + snapshot.load().config.limits.handshake_timeout;
    let started =
        timeout_at(deadline, LazyConfigAcceptor::new(Default::default(), stream)).await.ok()?.ok()?;
    let hello = started.client_hello();
    let name = hello.server_name().unwrap_or_default().trim_end_matches('.');
    let is_challenge = hello.alpn().is_some_and(|mut offered| offered.any(|one| one == ACME_PROTOCOL));
    if is_challenge && let Some(proof) = certificates.proofs.tls_alpn(name) {
        let answer = async { started.into_stream(proof).await?.shutdown().await };
        timeout_at(deadline, answer).await.ok();
        return None;
    }
    // A challenge that is not ours must not start an order.
    let demanded =
        if is_challenge { None } else { demand(name, certificates, &snapshot.load().config, clock) };
    if let Some((dealt_with, longest)) = demanded {
        let held = Instant::now();
        timeout(longest, dealt_with.cancelled()).await.ok();
        // That time was ours and not the client's.
        deadline += held.elapsed();
    }
    timeout_at(deadline, started.into_stream(acceptor.config().clone())).await.ok()?.ok()
}

/// Asks for a certificate if `name` lacks one and might get one. Gives what to wait for, and for how long.
fn demand(
    name: &str,
    certificates: &Certificates,
    config: &Config,
    clock: &Clock,
) -> Option<(CancellationToken, Duration)> {
    let on_demand = config.tls.acme.as_ref()?.on_demand.as_ref()?;
    if certificates.covering(name).is_some() || !names::is_for_on_demand(name, &config.sites) {
        return None;
    }
    Some((certificates.demands.request(name, clock.wall())?, on_demand.wait))
}

//! Sending spans to the collector, in batches, by OTLP over HTTP.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{HeaderValue, Request, header};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::config::Tracing;
use crate::observe::{Count, Counters, Spans};
use crate::origin::{self, ConfigSnapshot};

/// How many requests' spans go in one batch.
const BATCH: usize = 512;
/// A batch that is not full waits this long for more.
const GATHERING: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stopping edge waits for the collector to take the last spans.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct SpanExport {
    stopping: CancellationToken,
    task: JoinHandle<()>,
}

impl SpanExport {
    pub fn start(
        queue: mpsc::Receiver<Spans>,
        snapshot: Arc<ArcSwap<ConfigSnapshot>>,
        counters: Arc<Counters>,
        runtime: &Handle,
    ) -> Self {
        let stopping = CancellationToken::new();
        Self { task: runtime.spawn(export(queue, snapshot, counters, stopping.clone())), stopping }
    }

    /// Sends what is still queued.
    pub async fn finish(self) {
        self.stopping.cancel();
        tokio::time::timeout(STOP_TIMEOUT, self.task).await.ok();
    }
}

async fn export(
    mut queue: mpsc::Receiver<Spans>,
    snapshot: Arc<ArcSwap<ConfigSnapshot>>,
    counters: Arc<Counters>,
    stopping: CancellationToken,
) {
    let mut is_failing = false;
    while let Some(first) =
        stopping.run_until_cancelled(queue.recv()).await.unwrap_or_else(|| queue.try_recv().ok())
    {
        if queue.len() < BATCH {
            stopping.run_until_cancelled(tokio::time::sleep(GATHERING)).await;
        }
        let rest = std::iter::from_fn(|| queue.try_recv().ok());
        let batch: Vec<_> = [first].into_iter().chain(rest).take(BATCH).collect();
        let count = batch.len() as u64;
        // A reload may have turned tracing off.
        let Some(settings) = snapshot.load().config.tracing.clone() else { continue };
        let sent = tokio::time::timeout(TIMEOUT, send(batch, &settings)).await;
        let sent = sent.unwrap_or_else(|_| Err(io::Error::other("it did not answer in time")));
        counters.add(if sent.is_ok() { Count::TracesExported } else { Count::TracesDropped }, count);
        match (&sent, is_failing) {
            (Err(error), false) => tracing::warn!(
                "the collector {} takes no spans, so they are dropped: {error}; check `tracing.otlp`",
                settings.collector
            ),
            (Ok(()), true) => tracing::info!("the collector {} takes spans again", settings.collector),
            _ => {}
        }
        is_failing = sent.is_err();
    }
}

async fn send(batch: Vec<Spans>, settings: &Tracing) -> io::Result<()> {
    let body = Bytes::from(Spans::encode(batch, &settings.service_name));
    let mut request = Request::post(&settings.target).body(body).map_err(io::Error::other)?;
    let headers = request.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
    headers.extend(settings.headers.iter().cloned());
    match origin::call(&settings.collector, request).await?.status() {
        status if status.is_success() => Ok(()),
        status => Err(io::Error::other(format!("it answered {status}"))),
    }
}

//! A request's body as it comes from the client. It notes when the client is being waited for, and can be cut off.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode, header};
use http_body::{Body, SizeHint};

use crate::body::Polled;
use crate::fetch::TakesInterim;
use crate::net::{BoxError, Stalled};
use crate::observe::Stopwatch;
use crate::server::conn::activity::{Open, Paced};

/// A request's body as its protocol gives it.
pub trait Received: Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + Unpin + 'static {}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + Unpin + 'static> Received for B {}

pub struct Inbound<B> {
    body: B,
    paced: Paced,
    /// Its client sends nothing until it hears that it may. Over HTTP/1, hyper says so.
    awaits_continue: bool,
    stopwatch: Option<Arc<Stopwatch>>,
    is_awaited: bool,
}

impl<B> Inbound<B> {
    /// `headers` are its request's.
    pub fn new(body: B, headers: &HeaderMap, open: &Open) -> Self {
        let paced = open.paced().clone();
        let awaits_continue = paced.stream.is_some()
            && headers
                .get(header::EXPECT)
                .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"));
        Self { body, paced, awaits_continue, stopwatch: None, is_awaited: false }
    }

    pub fn timed_by(mut self, stopwatch: Arc<Stopwatch>) -> Self {
        self.stopwatch = Some(stopwatch);
        self
    }

    fn set_awaited(&mut self, is_awaited: bool) {
        if std::mem::replace(&mut self.is_awaited, is_awaited) != is_awaited
            && let Some(stopwatch) = &self.stopwatch
        {
            stopwatch.set_awaiting_upload(is_awaited);
        }
    }
}

impl<B: Received> Body for Inbound<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        if std::mem::take(&mut self.awaits_continue)
            && polled.is_pending()
            && let Some(stream) = &self.paced.stream
        {
            let mut interim = Response::new(());
            *interim.status_mut() = StatusCode::CONTINUE;
            stream.send_interim(interim);
        }
        self.set_awaited(polled.is_pending());
        let mut pace = self.paced.pace().lock();
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            pace.moved(frame.data_ref().map_or(0, |data| data.len()));
        }
        let is_awaited = polled.is_pending() && !pace.is_cut_off;
        pace.await_upload(is_awaited.then(|| context.waker().clone()));
        if pace.is_cut_off { Poll::Ready(Some(Err(Stalled.into()))) } else { polled.map_err(Into::into) }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B> Drop for Inbound<B> {
    fn drop(&mut self) {
        self.set_awaited(false);
        self.paced.pace().lock().await_upload(None);
    }
}

//! A request, read from its stream: the head, and then a body that must be as long as it was said to be.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h3::error::Code;
use http::{Method, Request};
use http_body::{Body, SizeHint};

use super::fields::{Coder, Decoder, Fault, Head, MALFORMED};
use super::frames::{DATA, Frame, HEADERS};
use super::receive::Receiver;
use crate::origin::transport::UPLOAD_WINDOW;
use crate::policy::headers::fields;

/// The request has not been acted on, so its client may send it again.
const REJECTED: Fault = Fault::Stream(Code::H3_REQUEST_REJECTED);

/// What a decoded field takes beside its text.
const FIELD: u64 = 128;

/// A request's body. There is none once it has ended.
pub struct Content(Option<Box<Rest>>);

struct Rest {
    receiver: Receiver,
    for_trailers: Coder,
    /// By `Content-Length`.
    left: Option<u64>,
    /// A frame that was read to learn whether there is a body.
    first: Option<Frame>,
    /// Its share of the connection's window.
    window: u64,
    has_trailers: bool,
    /// A stream that has failed would seem to have ended if it were read again.
    fault: Option<Fault>,
}

/// A head that keeps us waiting counts as a slow upload, so it is cut off when room is short.
pub async fn read(
    receiver: Receiver,
    decoder: Decoder,
    timeout: Duration,
) -> Result<(Request<Content>, Coder), Fault> {
    let activity = receiver.link.activity.clone();
    let mut stream = None;
    let mut reading = pin!(read_head(receiver, decoder));
    let watched = poll_fn(|context| {
        let polled = reading.as_mut().poll(context);
        if polled.is_pending() {
            stream =
                stream.take().or_else(|| activity.streams.register(&activity.footprint, activity.written()));
            let mut pace = stream.as_ref().ok_or(REJECTED)?.pace.lock();
            if pace.is_cut_off {
                return Poll::Ready(Err(REJECTED));
            }
            pace.await_upload(Some(context.waker().clone()));
        }
        polled
    });
    tokio::time::timeout(timeout, watched).await.unwrap_or(Err(REJECTED))
}

async fn read_head(mut receiver: Receiver, decoder: Decoder) -> Result<(Request<Content>, Coder), Fault> {
    let Head { request, length, for_trailers, for_response } =
        match poll_fn(|context| receiver.poll_frame(context)).await? {
            Some(Frame { kind: HEADERS, payload }) => decoder.decode(payload).await?,
            Some(_) => return Err(receiver.close(Code::H3_FRAME_UNEXPECTED)),
            None => return Err(Fault::Stream(Code::H3_REQUEST_INCOMPLETE)),
        };
    _ = poll_fn(|context| Poll::Ready(receiver.poll_read(context))).await?;
    let mut first = None;
    // The stream's end may come a packet later than the head. A GET must not bypass the cache for that.
    let is_unsure =
        length.map_or(matches!(*request.method(), Method::GET | Method::HEAD), |length| length == 0);
    while is_unsure && first.is_none() && !receiver.is_at_end() {
        receiver.count(fields::size(request.headers()) + FIELD * request.headers().len() as u64)?;
        first =
            poll_fn(|context| receiver.poll_frame(context)).await?.filter(|frame| !frame.payload.is_empty());
    }
    let has_data = first.as_ref().is_some_and(|frame| frame.kind == DATA);
    if (has_data && length == Some(0)) || (first.is_none() && receiver.is_at_end() && length > Some(0)) {
        return Err(MALFORMED);
    }
    if length == Some(0) || (first.is_none() && receiver.is_at_end()) {
        return Ok((request.map(|()| Content(None)), for_response));
    }
    receiver.count(0)?;
    let window = length.unwrap_or(u64::MAX).min(UPLOAD_WINDOW.into());
    receiver.link.begin_upload(window);
    let rest = Box::new(Rest {
        receiver,
        for_trailers,
        left: length,
        first,
        window,
        has_trailers: false,
        fault: None,
    });
    Ok((request.map(|()| Content(Some(rest))), for_response))
}

impl Rest {
    fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<http_body::Frame<Bytes>>, Fault>> {
        loop {
            let frame = match self.first.take() {
                None => ready!(self.receiver.poll_frame(context))?,
                first => first,
            };
            return Poll::Ready(Ok(match frame {
                Some(_) if self.has_trailers => {
                    return Poll::Ready(Err(self.receiver.close(Code::H3_FRAME_UNEXPECTED)));
                }
                Some(Frame { kind: DATA, payload }) if payload.is_empty() => continue,
                Some(Frame { kind: DATA, payload }) => {
                    if let Some(left) = &mut self.left {
                        *left = left.checked_sub(payload.len() as u64).ok_or(MALFORMED)?;
                    }
                    Some(http_body::Frame::data(payload))
                }
                _ if self.left > Some(0) => return Poll::Ready(Err(MALFORMED)),
                Some(trailers) => {
                    self.has_trailers = true;
                    Some(http_body::Frame::trailers(self.for_trailers.decode_trailers(&trailers.payload)?))
                }
                None => None,
            }));
        }
    }
}

impl Drop for Rest {
    fn drop(&mut self) {
        self.receiver.link.end_upload(self.window);
    }
}

impl Body for Content {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<Bytes>, Fault>>> {
        let Some(rest) = &mut self.0 else { return Poll::Ready(None) };
        rest.fault.map_or(Ok(()), Err)?;
        let frame = ready!(rest.poll_frame(context)).inspect_err(|fault| rest.fault = Some(*fault))?;
        if frame.is_none() {
            self.0 = None;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(Some(0), |rest| rest.left).map(SizeHint::with_exact).unwrap_or_default()
    }
}

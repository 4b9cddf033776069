//! Our half of a request stream. quinn is lent a response's own bytes, and gives each piece back when the client has
//! acknowledged it. That is how a client's pace is known, and why nothing is copied to wait.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use h3::error::Code;
use http::Response;
use http_body::Body as _;
use http_body_util::BodyExt;

use super::fields::{Coder, Fault, HEAD_TOO_LARGE};
use super::frames::{self, DATA};
use super::link::{InFlight, Link, to_quic};
use crate::server::conn::footprint;
use crate::server::conn::stream::Stream;
use crate::server::request::chunk::Chunk;
use crate::server::request::tracked::Tracked;

/// The most that a stream sends before the next has its turn.
const PIECE: usize = 16 << 10;
/// What a piece costs beside its bytes, so that many tiny ones fill the window too.
const OVERHEAD: i64 = 256;
/// Chromium reads this much of a response ahead of its page, or more.
const LARGE: usize = 512 << 10;
/// How long a client has to take the 503 for a stream that there was no room to count.
const UNCOUNTED_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Sender {
    stream: quinn::SendStream,
    link: Arc<Link>,
    /// What the stream is reset with when this is dropped. quinn would end it as if the body were whole.
    unfinished: Option<Code>,
}

struct Piece {
    bytes: Bytes,
    chunk: Arc<Chunk>,
    in_flight: Arc<InFlight>,
}

/// Counts a piece as in flight when dropped. One that waits for its own stream's window then holds up no other.
struct Writing<'a>(&'a InFlight, i64);

impl Sender {
    pub fn new(stream: quinn::SendStream, link: Arc<Link>) -> Self {
        link.activity.footprint.add(footprint::QUIC_STREAM);
        Self { stream, link, unfinished: Some(Code::H3_INTERNAL_ERROR) }
    }

    pub fn refuse(mut self, fault: Fault) {
        self.unfinished = match fault {
            Fault::Stream(code) => Some(code),
            Fault::TooLarge => match self.stream.write_all(HEAD_TOO_LARGE).now_or_never() {
                Some(Ok(())) => None,
                _ => Some(Code::H3_EXCESSIVE_LOAD),
            },
        };
    }

    /// Resolves with true once the client has acknowledged all of it.
    pub async fn respond(
        mut self,
        answering: impl Future<Output = Response<Tracked>>,
        mut coder: Coder,
        stream: Option<Arc<Stream>>,
    ) -> bool {
        let mut ended = pin!(self.stream.stopped());
        let response = tokio::select! {
            biased;
            response = self.send_interim_until(answering, &mut coder, stream.as_ref()) => response,
            _ = &mut ended => return false,
        };
        let Some(response) = response else { return false };
        let is_counted = stream.is_some();
        drop(stream);
        let delivering = async {
            let _awaited = tokio::select! {
                biased;
                sent = self.send(response, coder) => sent?,
                _ = &mut ended => return None,
            };
            (ended.await == Ok(None)).then_some(())
        };
        let is_delivered = tokio::select! {
            biased;
            delivered = delivering => delivered.is_some(),
            () = async { tokio::time::sleep(UNCOUNTED_TIMEOUT).await }, if !is_counted => false,
        };
        self.unfinished = self.unfinished.filter(|_| !is_delivered);
        is_delivered
    }

    /// Sends the responses of status 1xx that come before the final one is made.
    async fn send_interim_until(
        &mut self,
        answering: impl Future<Output = Response<Tracked>>,
        coder: &mut Coder,
        stream: Option<&Arc<Stream>>,
    ) -> Option<Response<Tracked>> {
        let mut answering = pin!(answering);
        loop {
            let interim = tokio::select! {
                biased;
                response = &mut answering => return Some(response),
                interim = poll_fn(|context| stream.map_or(Poll::Pending, |it| it.poll_interim(context))) => interim,
            };
            // A head that is too large for its client is left out, since the final one can do without it.
            if let Some(head) = coder.encode_head(interim, None, &self.link.server.clock).await {
                Box::pin(self.write(None, Chunk::new(head, stream, None, None))).await?;
            }
        }
    }

    /// It returns a chunk that stands for the stream's end, which the client has yet to acknowledge too.
    async fn send(&mut self, response: Response<Tracked>, mut coder: Coder) -> Option<Chunk> {
        let (head, mut body) = response.into_parts();
        let stream = body.stream().cloned();
        let chunk_of = |bytes| Chunk::new(bytes, stream.as_ref(), None, None);
        let length = body.size_hint().exact().filter(|_| !body.is_end_stream());
        let head = coder.encode_head(Response::from_parts(head, ()), length, &self.link.server.clock).await?;
        self.write(None, chunk_of(head)).await?;
        let mut sent = 0;
        while !body.is_end_stream()
            && let Some(frame) = body.frame().await
        {
            match frame.ok()?.into_data() {
                Ok(data) => {
                    sent += data.remaining();
                    self.write(Some(frames::prefix(DATA, data.remaining())), data).await?;
                }
                Err(trailers) => {
                    self.write(None, chunk_of(coder.encode_trailers(trailers.into_trailers().ok()?).await?))
                        .await?;
                    break;
                }
            }
        }
        self.link.has_sent_large.fetch_or(sent > LARGE, Relaxed);
        self.stream.finish().ok()?;
        Some(chunk_of(Bytes::new()))
    }

    async fn write(&mut self, mut prefix: Option<Vec<u8>>, mut chunk: Chunk) -> Option<()> {
        let mut rest = chunk.take_bytes();
        let chunk = Arc::new(chunk);
        let in_flight = &self.link.in_flight;
        while !rest.is_empty() {
            self.link.room().await;
            let piece = Piece {
                bytes: rest.split_to(rest.len().min(PIECE)),
                chunk: chunk.clone(),
                in_flight: in_flight.clone(),
            };
            let _writing = Writing(in_flight, piece.weight());
            let mut parts = [prefix.take().map(Bytes::from).unwrap_or_default(), Bytes::from_owner(piece)];
            self.stream.write_all_chunks(&mut parts).await.ok()?;
        }
        Some(())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.unfinished.map(|code| self.stream.reset(to_quic(code)));
        self.link.activity.footprint.remove(footprint::QUIC_STREAM);
    }
}

impl Piece {
    fn weight(&self) -> i64 {
        self.bytes.len() as i64 + OVERHEAD
    }
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.chunk.moved(self.bytes.len());
        self.in_flight.activity().sent(self.bytes.len());
        self.in_flight.add(-self.weight());
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.add(self.1);
    }
}

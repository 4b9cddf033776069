//! Tells a client that has only finished sending from one that has left. Both send the same FIN, and the first
//! kind still wants its response, while the second should stop costing a fetch or a waiter's place.
//!
//! Only a write tells them apart: a client that has left answers it with a reset, and the write after that fails.
//! Every response begins with the same seven bytes, so these are sent ahead, one at a time.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

const START: &[u8] = b"HTTP/1.";
/// The wait before each of those bytes. The first allows a quick response to come without any.
const PAUSES_MS: [u64; START.len()] = [10, 20, 100, 400, 1_500, 5_000, 20_000];
/// Once a response has begun there is nothing to send ahead. The client counts as gone if it stalls this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct HalfClose {
    /// A byte that was read while watching for the end, and that hyper has yet to get.
    peeked: Option<u8>,
    has_closed: bool,
    probes: usize,
    /// How many bytes were sent ahead, and must be left out of the response.
    ahead: usize,
    timer: Option<Pin<Box<Sleep>>>,
}

impl HalfClose {
    pub fn take_peeked(&mut self) -> Option<u8> {
        self.peeked.take()
    }

    /// Hears that up to `length` bytes are about to be written. Returns how many of them were sent ahead.
    pub fn skip(&mut self, length: usize) -> usize {
        self.timer = None;
        let skipped = self.ahead.min(length);
        self.ahead -= skipped;
        skipped
    }

    /// Call it during a request, when all that hyper had to send is written. It fails if the client has left.
    pub fn watch<S: AsyncRead + AsyncWrite + Unpin>(
        &mut self,
        stream: &mut S,
        is_unanswered: bool,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.has_closed && self.peeked.is_none() {
            let mut byte = [0];
            let mut buffer = ReadBuf::new(&mut byte);
            ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer))?;
            (self.peeked, self.has_closed) = (buffer.filled().first().copied(), buffer.filled().is_empty());
            // hyper may be waiting for this very byte.
            context.waker().wake_by_ref();
        }
        while self.has_closed {
            let pause = match PAUSES_MS.get(self.probes) {
                Some(millis) if is_unanswered => Duration::from_millis(*millis),
                // A client that has taken several writes since its FIN is there.
                _ if self.probes > 2 => break,
                _ => STALL_TIMEOUT,
            };
            ready!(
                self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(pause))).as_mut().poll(context)
            );
            if !is_unanswered {
                return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
            }
            self.ahead +=
                ready!(Pin::new(&mut *stream).poll_write(context, &START[self.ahead..=self.ahead]))?;
            (self.probes, self.timer) = (self.probes + 1, None);
            _ = Pin::new(&mut *stream).poll_flush(context)?;
        }
        Poll::Ready(Ok(()))
    }
}

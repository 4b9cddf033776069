//! Makes an HTTP/2 connection's writes few and large. The h2 crate flushes after every frame of a body, which would cost
//! each a system call and at least one TLS record.
//!
//! Small writes are copied together until they fill a record. Records wait in rustls until its buffer is full.
//! A flush only asks for the connection's task to run again, and that poll sends the rest. Closing sends it too.

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::server::TlsStream;

use crate::net::Socket;
use crate::server::conn::activity::Activity;

/// What rustls holds before it writes. Linux moves just under 64 KiB through its network stack at once, and a write
/// that is a little longer costs nearly as much again.
pub const TLS_BATCH: usize = 62 << 10;
/// The most that one TLS record holds.
const RECORD: usize = 16 << 10;
/// Copying more than this costs more than a record of its own.
const SHORT: usize = 4 << 10;

/// A stream that may be able to hold bytes back until it is flushed.
pub trait Queue: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static {
    /// The longest write that is cheaper to copy than to queue.
    const MAX_COPIED: usize;

    fn poll_queue(&mut self, context: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>>;

    fn socket(&self) -> &Socket;
}

impl Queue for Socket {
    const MAX_COPIED: usize = RECORD;

    fn poll_queue(&mut self, context: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        Pin::new(self).poll_write_vectored(context, parts)
    }

    fn socket(&self) -> &Socket {
        self
    }
}

/// It is boxed, since each future that it passes through would otherwise keep room for it.
impl Queue for Box<TlsStream<Socket>> {
    const MAX_COPIED: usize = SHORT;

    fn poll_queue(&mut self, context: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        loop {
            let session = self.get_mut().1;
            match session.writer().write_vectored(parts)? {
                0 if session.wants_write() => ready!(Pin::new(&mut *self).poll_flush(context))?,
                0 => return Pin::new(self).poll_write_vectored(context, parts),
                queued => return Poll::Ready(Ok(queued)),
            }
        }
    }

    fn socket(&self) -> &Socket {
        self.get_ref().0
    }
}

pub struct Batched<S> {
    stream: S,
    activity: Arc<Activity>,
    gathered: BytesMut,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Flushed,
    Gathering,
    /// A flush was put off in this poll of the task, which has been woken for another.
    Due(u32),
    /// The socket is full, and will wake the task.
    Blocked,
}

impl<S: Queue> Batched<S> {
    pub fn new(stream: S, activity: Arc<Activity>) -> Self {
        Self { stream, activity, gathered: BytesMut::new(), state: State::Flushed }
    }

    /// For HTTP/1, of which nothing is gathered.
    pub fn into_inner(self) -> S {
        self.stream
    }

    fn must_send(&self) -> bool {
        match self.state {
            State::Flushed | State::Gathering => false,
            State::Due(poll) => poll != self.activity.poll_count(),
            State::Blocked => true,
        }
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.state = State::Blocked;
        while !self.gathered.is_empty() {
            ready!(self.poll_queue_with_gathered(context, &[], 0))?;
        }
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        // An idle connection keeps no buffer.
        (self.gathered, self.state) = (BytesMut::new(), State::Flushed);
        Poll::Ready(Ok(()))
    }

    /// Queues what is gathered and then up to `length` bytes of `parts`. Returns how many of those were taken.
    fn poll_queue_with_gathered(
        &mut self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        mut length: usize,
    ) -> Poll<io::Result<usize>> {
        let cut = parts.iter().map(|part| {
            let taken = part.len().min(length);
            length -= taken;
            &part[..taken]
        });
        let all = std::iter::once(&self.gathered[..]).chain(cut).filter(|part| !part.is_empty());
        let all: SmallVec<[_; 4]> = all.map(IoSlice::new).collect();
        let queued = ready!(self.stream.poll_queue(context, &all))?;
        drop(all);
        if queued == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        let own = queued.min(self.gathered.len());
        self.gathered.advance(own);
        Poll::Ready(Ok(queued - own))
    }

    fn poll_gather(&mut self, context: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        if self.state == State::Flushed {
            self.state = State::Gathering;
        }
        let length: usize = parts.iter().map(|part| part.len()).sum();
        loop {
            let total = self.gathered.len() + length;
            if length <= S::MAX_COPIED && total <= RECORD {
                if self.gathered.is_empty() {
                    self.gathered.reserve(RECORD);
                }
                parts.iter().for_each(|part| self.gathered.extend_from_slice(part));
                return Poll::Ready(Ok(length));
            }
            // A frame is 9 bytes longer than a record. A short rest is left for the next write, to start a record.
            let rest = if total > RECORD && total % RECORD <= SHORT { total % RECORD } else { 0 };
            let taken = ready!(self.poll_queue_with_gathered(context, parts, length - rest))?;
            if taken > 0 {
                return Poll::Ready(Ok(taken));
            }
        }
    }
}

impl<S: Queue> AsyncRead for Batched<S> {
    /// h2 reads first whenever it runs.
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.must_send() {
            _ = self.poll_send(context)?;
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: Queue> AsyncWrite for Batched<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.activity.is_multiplexed() {
            self.poll_gather(context, parts)
        } else {
            Pin::new(&mut self.stream).poll_write_vectored(context, parts)
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.state {
            State::Flushed => return Pin::new(&mut self.stream).poll_flush(context),
            State::Gathering => {
                self.state = State::Due(self.activity.poll_count());
                context.waker().wake_by_ref();
            }
            _ if self.must_send() => return self.poll_send(context),
            _ => {}
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.state != State::Flushed {
            ready!(self.poll_send(context))?;
        }
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

//! Gathers an HTTP/2 connection's small writes. The h2 crate flushes after every body, which would cost
//! each response a TLS record and a system call.
//!
//! A flush only asks for the task to run again. h2 then reads, as it does whenever it runs, and that
//! sends what was gathered. Closing sends it too.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;

/// One TLS record.
const CAPACITY: usize = 16 << 10;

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
    /// The task will be woken, by us or by the socket.
    Due,
}

impl<S: AsyncWrite + Unpin> Batched<S> {
    pub fn new(stream: S, activity: Arc<Activity>) -> Self {
        Self { stream, activity, gathered: BytesMut::new(), state: State::Flushed }
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.state == State::Flushed {
            return Poll::Ready(Ok(()));
        }
        while !self.gathered.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.gathered))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.gathered.advance(count),
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        // An idle connection keeps no buffer.
        (self.gathered, self.state) = (BytesMut::new(), State::Flushed);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Batched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        _ = self.poll_send(context)?;
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Batched<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.activity.is_multiplexed() {
            let length: usize = parts.iter().map(|part| part.len()).sum();
            if self.gathered.len() + length > CAPACITY {
                ready!(self.poll_send(context))?;
            }
            if length <= CAPACITY {
                if self.state == State::Flushed {
                    (self.gathered, self.state) = (BytesMut::with_capacity(CAPACITY), State::Gathering);
                }
                parts.iter().for_each(|part| self.gathered.extend_from_slice(part));
                return Poll::Ready(Ok(length));
            }
        }
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.state {
            State::Flushed => return Pin::new(&mut self.stream).poll_flush(context),
            State::Gathering => context.waker().wake_by_ref(),
            State::Due => {}
        }
        self.state = State::Due;
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

//! What a connection is doing, as seen from its socket and its requests. Timeouts are read from
//! this now and then, so that a request itself sets no timer.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::origin::transport::Progress;

/// An HTTP/2 client can make us write this little without reading any response.
const CONTROL_FRAME: usize = 64;
const MAX_RECORDED_HEAD: usize = 256 << 10;
/// A connection keeps a buffer of up to this size between requests.
const KEPT_HEAD_BUFFER: usize = 2 << 10;

/// Only its connection's thread touches it, so plain loads and stores will do.
#[derive(Default)]
pub struct Activity {
    requests: Counter,
    unfinished: Counter,
    /// Of the unfinished, those that wait for us or the origin rather than for the client.
    working: Counter,
    writes: Counter,
    transfers: Counter,
    head_begun: AtomicBool,
    write_blocked: AtomicBool,
    multiplexed: AtomicBool,
    /// The latest request's response has yet to be made.
    unanswered: AtomicBool,
    /// What has been read since the last request ended.
    head: Mutex<Vec<u8>>,
    /// The latest request is followed by a body or a tunnel. `upload` tells when a body has been read to its end.
    has_sequel: AtomicBool,
    upload: Mutex<Option<Arc<Progress>>>,
}

/// Each holds a number that changes when the client does what it is being waited for.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Idle(u32),
    AwaitingHead(u32),
    AwaitingReader(u32),
    Working,
}

/// One unfinished request.
pub struct Open {
    activity: Arc<Activity>,
    working: bool,
}

/// A request's head as it was sent, for what hyper does not tell. It is empty for a pipelined request.
pub struct RawHead<'a>(MutexGuard<'a, Vec<u8>>);

pub struct Watched<S> {
    pub stream: S,
    pub activity: Arc<Activity>,
}

#[derive(Default)]
struct Counter(AtomicU32);

impl Counter {
    fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    fn add(&self, step: i32) {
        self.0.store(self.get().wrapping_add_signed(step), Relaxed);
    }
}

impl Activity {
    pub fn phase(&self) -> Phase {
        if self.write_blocked.load(Relaxed) || self.unfinished.get() > self.working.get() {
            Phase::AwaitingReader(self.writes.get())
        } else if self.unfinished.get() > 0 {
            Phase::Working
        } else if self.head_begun.load(Relaxed) || self.requests.get() == 0 {
            Phase::AwaitingHead(self.requests.get())
        } else {
            Phase::Idle(self.requests.get())
        }
    }

    pub fn is_multiplexed(&self) -> bool {
        self.multiplexed.load(Relaxed)
    }

    /// Changes whenever bytes move either way.
    pub fn transfers(&self) -> u32 {
        self.transfers.get()
    }

    pub fn open(self: &Arc<Self>, multiplexed: bool, has_sequel: bool) -> Open {
        self.unanswered.store(true, Relaxed);
        self.has_sequel.store(has_sequel, Relaxed);
        if has_sequel {
            self.follow(None);
        }
        self.multiplexed.store(multiplexed, Relaxed);
        self.head_begun.store(false, Relaxed);
        [&self.requests, &self.unfinished, &self.working].into_iter().for_each(|counter| counter.add(1));
        Open { activity: self.clone(), working: true }
    }

    pub fn raw_head(&self) -> RawHead<'_> {
        RawHead(self.head.lock())
    }

    pub fn follow(&self, upload: Option<Arc<Progress>>) {
        *self.upload.lock() = upload;
    }

    /// How many requests there have been, if the next bytes are known to belong to the head of another.
    pub fn between_requests(&self) -> Option<u32> {
        let is_read = || self.upload.lock().as_ref().is_some_and(|upload| upload.is_finished());
        (self.unfinished.get() == 0
            && !self.is_multiplexed()
            && (!self.has_sequel.load(Relaxed) || is_read()))
        .then(|| self.requests.get())
    }

    /// Whether an HTTP/1 request is under way, and if so whether its response has yet to be made.
    pub fn unanswered(&self) -> Option<bool> {
        (self.unfinished.get() > 0 && !self.is_multiplexed()).then(|| self.unanswered.load(Relaxed))
    }

    fn received(&self, bytes: &[u8]) {
        self.transfers.add(1);
        if bytes.is_empty() || self.unfinished.get() > 0 || self.multiplexed.load(Relaxed) {
            return;
        }
        self.head_begun.store(true, Relaxed);
        if self.between_requests().is_some() {
            let mut head = self.head.lock();
            let room = MAX_RECORDED_HEAD - head.len();
            head.extend_from_slice(&bytes[..bytes.len().min(room)]);
        }
    }

    fn wrote(&self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.write_blocked.store(result.is_pending(), Relaxed);
        if let Poll::Ready(Ok(count)) = result {
            self.transfers.add(1);
            self.writes.add((count > CONTROL_FRAME).into());
        }
        result
    }
}

impl RawHead<'_> {
    /// If it was recorded. The start of a body may follow it.
    pub fn bytes(&self) -> Option<&[u8]> {
        (!self.0.is_empty()).then(|| self.0.trim_ascii_start())
    }

    /// Whether it has `Content-Length`, which hyper hides when the body is chunked.
    pub fn has_length(&self) -> Option<bool> {
        let mut lines =
            self.bytes()?.split(|&byte| byte == b'\n').take_while(|line| !line.trim_ascii().is_empty());
        Some(
            lines
                .any(|line| line.get(..15).is_some_and(|name| name.eq_ignore_ascii_case(b"content-length:"))),
        )
    }
}

impl Drop for RawHead<'_> {
    fn drop(&mut self) {
        self.0.clear();
        if self.0.capacity() > KEPT_HEAD_BUFFER {
            *self.0 = vec![];
        }
    }
}

impl Open {
    pub fn answered(&mut self) {
        self.activity.unanswered.store(false, Relaxed);
        self.set_working(false);
    }

    pub fn set_working(&mut self, working: bool) {
        if std::mem::replace(&mut self.working, working) != working {
            self.activity.working.add(if working { 1 } else { -1 });
        }
    }

    pub fn activity(&self) -> &Arc<Activity> {
        &self.activity
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.set_working(false);
        self.activity.unfinished.add(-1);
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.activity.received(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(context, data);
        self.activity.wrote(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(context, data);
        self.activity.wrote(result)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.stream).poll_flush(context);
        self.activity.write_blocked.store(result.is_pending(), Relaxed);
        result
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

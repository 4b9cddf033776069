//! What a connection is doing, as seen from its socket and its requests. Timeouts are read from
//! this now and then, so that a request itself sets no timer.

use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use tokio::task::AbortHandle;

use super::footprint::{self, Footprint};
use super::pace::Pace;
use super::registry::{Registration, Registry};
use super::stream::{Stream, Streams};
use crate::origin::transport::Progress;
use crate::policy::forward::visitor::VisitorValues;
use crate::policy::headers::spelling::Spelling;

/// An HTTP/2 client can make us write this little without reading any response.
const CONTROL_FRAME: usize = 64;
const MAX_RECORDED_HEAD: usize = 256 << 10;
/// A connection keeps a buffer of up to this size between requests.
const KEPT_HEAD_BUFFER: usize = 2 << 10;

/// The listener sets it after the spawn. By then another thread may have served a request and put the connection to
/// rest, so every `Activity` and `Dormant` of one connection shares it.
type Task = Arc<OnceLock<AbortHandle>>;

/// It lives as long as the socket, or until that rests. Only its connection's thread changes it, so plain loads and stores will do.
pub struct Activity {
    pub peer: IpAddr,
    pub is_tls: bool,
    pub footprint: Arc<Footprint>,
    /// That of the socket, and over HTTP/1 also that of the request.
    pub pace: Pace,
    pub streams: Arc<Streams>,
    /// What origins are told of its first request that was forwarded.
    pub forwarded: OnceLock<Arc<OnceLock<VisitorValues>>>,
    task: Task,
    /// The task that has taken the connection over from the first.
    tunnel: OnceLock<AbortHandle>,
    /// What it was doing when it was last looked at for room, and since when.
    pub noticed: Mutex<(Phase, Instant)>,
    /// Whether a write has had to wait since this was last cleared.
    pub was_blocked: AtomicBool,
    counts: Counts,
    _registration: Option<Registration<Activity>>,
}

/// What is left of an `Activity` while its connection rests.
pub struct Dormant {
    peer: IpAddr,
    is_tls: bool,
    footprint: Arc<Footprint>,
    task: Task,
}

#[derive(Default)]
struct Counts {
    /// Whether `pace` has anything of an earlier request.
    has_pace: AtomicBool,
    written: AtomicU64,
    requests: Counter,
    unfinished: Counter,
    /// Of the unfinished, those that wait for us or the origin rather than for the client.
    working: Counter,
    writes: Counter,
    transfers: Counter,
    polls: Counter,
    head_begun: AtomicBool,
    write_blocked: AtomicBool,
    multiplexed: AtomicBool,
    /// The latest request's response has yet to be made.
    unanswered: AtomicBool,
    /// What has been read since the last request ended.
    head: Mutex<Vec<u8>>,
    /// The latest request is followed by a body or a tunnel. `upload` tells when a body has been read to its end.
    has_body_or_upgrade: AtomicBool,
    upload: Mutex<Option<Arc<Progress>>>,
    /// For the head that hyper is about to write. The flag spares every other write the lock.
    spelling: Mutex<Option<Spelling>>,
    has_spelling: AtomicBool,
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
    paced: Paced,
    working: bool,
}

/// The way to a request's `Pace`.
#[derive(Clone)]
pub struct Paced {
    activity: Arc<Activity>,
    pub stream: Option<Arc<Stream>>,
}

/// A request's head as it was sent, for what hyper does not tell. It is empty for a pipelined request.
pub struct RawHead<'a>(MutexGuard<'a, Vec<u8>>);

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
    pub fn new(
        peer: IpAddr,
        is_tls: bool,
        footprint: Arc<Footprint>,
        _registration: Option<Registration<Self>>,
    ) -> Self {
        let (pace, streams, task, tunnel, was_blocked, counts) = Default::default();
        let noticed = Mutex::new((Phase::AwaitingHead(0), Instant::now()));
        Self {
            peer,
            is_tls,
            footprint,
            pace,
            streams,
            forwarded: OnceLock::new(),
            task,
            tunnel,
            noticed,
            was_blocked,
            counts,
            _registration,
        }
    }

    /// Ending it closes the connection.
    pub fn task(&self) -> Option<&AbortHandle> {
        self.tunnel.get().or(self.task.get())
    }

    pub fn set_task(&self, task: AbortHandle) {
        self.task.set(task).ok();
    }

    pub fn become_tunnel(&self, task: AbortHandle) {
        self.tunnel.set(task).ok();
        self.pace.lock().is_unstored = true;
    }

    pub fn is_tunnel(&self) -> bool {
        self.tunnel.get().is_some()
    }

    /// For an idle connection: whether hyper has nothing that a later request depends on.
    pub fn can_rest(&self) -> bool {
        self.between_requests().is_some()
    }

    /// Call it once hyper has let go of the connection.
    pub fn to_dormant(&self) -> Dormant {
        self.footprint.release_buffers();
        Dormant {
            peer: self.peer,
            is_tls: self.is_tls,
            footprint: self.footprint.clone(),
            task: self.task.clone(),
        }
    }

    /// Runs `waiting`, which is for room. Meanwhile the client is not the one who is waited for.
    pub async fn while_working<T>(&self, waiting: impl Future<Output = T>) -> T {
        let counters = [&self.counts.unfinished, &self.counts.working];
        counters.iter().for_each(|counter| counter.add(1));
        let result = waiting.await;
        counters.iter().for_each(|counter| counter.add(-1));
        *self.noticed.lock() = (self.phase(), Instant::now());
        result
    }

    pub fn begin_head(&self) {
        self.counts.head_begun.store(true, Relaxed);
    }

    pub fn is_blocked(&self) -> bool {
        self.counts.write_blocked.load(Relaxed)
    }

    /// Whether it has many requests in hand.
    pub fn is_busy(&self) -> bool {
        self.is_multiplexed() && self.streams.are_many()
    }

    /// How many bytes it has been given to send.
    pub fn written(&self) -> u64 {
        self.counts.written.load(Relaxed)
    }

    pub fn phase(&self) -> Phase {
        // An HTTP/2 stream that waits for its reader has a timeout of its own.
        if self.is_blocked()
            || (self.counts.unfinished.get() > self.counts.working.get() && !self.is_multiplexed())
        {
            Phase::AwaitingReader(self.counts.writes.get())
        } else if self.counts.unfinished.get() > 0 || (self.is_multiplexed() && self.streams.open.count() > 0)
        {
            Phase::Working
        } else if self.counts.head_begun.load(Relaxed) || self.counts.requests.get() == 0 {
            Phase::AwaitingHead(self.counts.requests.get())
        } else {
            Phase::Idle(self.counts.requests.get())
        }
    }

    pub fn is_multiplexed(&self) -> bool {
        self.counts.multiplexed.load(Relaxed)
    }

    /// How many it has had.
    pub fn requests(&self) -> u32 {
        self.counts.requests.get()
    }

    pub fn multiplex(&self) {
        self.counts.multiplexed.store(true, Relaxed);
        *self.counts.head.lock() = vec![];
    }

    /// Changes whenever bytes move either way.
    pub fn transfers(&self) -> u32 {
        self.counts.transfers.get()
    }

    /// Changes each time that the connection's task runs.
    pub fn poll_count(&self) -> u32 {
        self.counts.polls.get()
    }

    pub fn begin_poll(&self) {
        self.counts.polls.add(1);
    }

    pub fn open(self: &Arc<Self>, multiplexed: bool, has_body_or_upgrade: bool) -> Open {
        self.counts.unanswered.store(true, Relaxed);
        self.counts.has_body_or_upgrade.store(has_body_or_upgrade, Relaxed);
        if has_body_or_upgrade {
            self.follow(None);
        }
        let mut stream = None;
        if multiplexed {
            stream = self.streams.add(&self.footprint, self.written());
        } else if self.counts.has_pace.load(Relaxed) {
            self.counts.has_pace.store(self.is_blocked(), Relaxed);
            self.pace.lock().restart();
        }
        self.counts.head_begun.store(false, Relaxed);
        [&self.counts.requests, &self.counts.unfinished, &self.counts.working]
            .into_iter()
            .for_each(|counter| counter.add(1));
        Open { paced: Paced { activity: self.clone(), stream }, working: true }
    }

    pub fn raw_head(&self) -> RawHead<'_> {
        RawHead(self.counts.head.lock())
    }

    /// Call it as a response is handed to hyper. One that is passed on then gets its origin's letter case.
    #[inline]
    pub fn spell_next_head<B>(&self, response: &mut http::Response<B>) {
        // While it is blocked, the next write may be of an earlier response.
        if !response.extensions().is_empty() && !self.is_multiplexed() && !self.is_blocked() {
            *self.counts.spelling.lock() = response.extensions_mut().remove();
            self.counts.has_spelling.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn take_spelling(&self) -> Option<Spelling> {
        if !self.counts.has_spelling.load(Relaxed) {
            return None;
        }
        self.counts.has_spelling.store(false, Relaxed);
        self.counts.spelling.lock().take()
    }

    pub fn follow(&self, upload: Option<Arc<Progress>>) {
        *self.counts.upload.lock() = upload;
    }

    /// How many requests there have been, if the next bytes are known to belong to the head of another.
    pub fn between_requests(&self) -> Option<u32> {
        let is_read = || self.counts.upload.lock().as_ref().is_some_and(|upload| upload.is_finished());
        (self.counts.unfinished.get() == 0
            && !self.is_multiplexed()
            && (!self.counts.has_body_or_upgrade.load(Relaxed) || is_read()))
        .then(|| self.counts.requests.get())
    }

    /// Whether an HTTP/1 request is under way, and if so whether its response has yet to be made.
    pub fn unanswered(&self) -> Option<bool> {
        (self.counts.unfinished.get() > 0 && !self.is_multiplexed())
            .then(|| self.counts.unanswered.load(Relaxed))
    }

    /// It fails if there is no room for what hyper will hold of these bytes.
    pub fn received(&self, bytes: &[u8]) -> io::Result<()> {
        self.counts.transfers.add(1);
        let mut held = bytes.len();
        if !bytes.is_empty() && self.counts.unfinished.get() == 0 && !self.is_multiplexed() {
            self.begin_head();
            if self.between_requests().is_some() {
                let mut head = self.counts.head.lock();
                let room = MAX_RECORDED_HEAD - head.len();
                head.extend_from_slice(&bytes[..bytes.len().min(room)]);
                held = held.max(head.len());
            }
        }
        if self.footprint.fit_read(held) { Ok(()) } else { Err(io::ErrorKind::OutOfMemory.into()) }
    }

    #[inline]
    pub fn wrote(&self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(count)) = result {
            self.sent(count);
        }
        self.set_blocked(result.is_pending());
        result
    }

    #[inline]
    pub fn sent(&self, count: usize) {
        self.counts.transfers.add(1);
        self.counts.writes.add((count > CONTROL_FRAME).into());
        self.counts.written.store(self.written() + count as u64, Relaxed);
        if self.counts.has_pace.load(Relaxed) {
            self.pace.lock().moved(count);
        }
    }

    #[inline]
    pub fn set_blocked(&self, is_blocked: bool) {
        if is_blocked != self.is_blocked() {
            self.change_blocked(is_blocked);
        }
    }

    fn change_blocked(&self, is_blocked: bool) {
        self.counts.write_blocked.store(is_blocked, Relaxed);
        self.counts.has_pace.store(true, Relaxed);
        self.was_blocked.store(true, Relaxed);
        self.pace.lock().add_unsent(if is_blocked { 1 } else { -1 });
        let unsent = footprint::UNSENT + if self.is_tls { footprint::UNSENT_TLS } else { 0 };
        if is_blocked { self.footprint.add(unsent) } else { self.footprint.remove(unsent) }
    }
}

impl Dormant {
    pub fn bytes(&self) -> u64 {
        self.footprint.bytes().unwrap_or(0)
    }

    pub fn resume(&self, visitors: &Arc<Registry<Activity>>) -> Arc<Activity> {
        let activity = visitors.add(|entry| Activity {
            task: self.task.clone(),
            ..Activity::new(self.peer, self.is_tls, self.footprint.clone(), Some(entry))
        });
        // With no request yet, it would be waited for as one whose head is due.
        activity.counts.requests.add(1);
        activity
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

impl Paced {
    pub fn pace(&self) -> &Pace {
        self.stream.as_ref().map_or_else(
            || {
                self.activity.counts.has_pace.store(true, Relaxed);
                &self.activity.pace
            },
            |stream| &stream.pace,
        )
    }
}

impl Open {
    pub fn answered(&mut self) {
        self.paced.activity.counts.unanswered.store(false, Relaxed);
        self.set_working(false);
    }

    pub fn set_working(&mut self, working: bool) {
        if std::mem::replace(&mut self.working, working) != working {
            self.paced.activity.counts.working.add(if working { 1 } else { -1 });
        }
    }

    pub fn activity(&self) -> &Arc<Activity> {
        &self.paced.activity
    }

    pub fn paced(&self) -> &Paced {
        &self.paced
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.set_working(false);
        self.paced.activity.counts.unfinished.add(-1);
    }
}

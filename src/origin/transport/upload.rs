//! A request body on its way out. A small one is read whole first, so that the origin never waits for it.
//! Its faults are the client's, and are told apart from the origin's so that a visitor cannot open the breaker.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::BoxBody;
use parking_lot::Mutex;

use super::spool::{Full, Spool, Spooled};
use crate::body::{Bounds, Reservation, Stop, collect};
use crate::config::Limits;
use crate::memory::{Budget, Charge, Part, UploadKind};
use crate::net::{BoxError, Cap, Stall, Stalled};
use crate::observe::Reason;

/// An upload of up to this size takes a slot at the origin only once it has all arrived.
const SMALL: u64 = 64 << 10;
/// An upload that states no more than this, as a form does, cannot pile up while it waits for room.
const FORM: u64 = 8 << 10;
/// How much of an upload may have arrived and not been read. It is HTTP/2's window for a stream.
pub const UPLOAD_WINDOW: u32 = 256 << 10;

/// How long an origin has to answer `Expect: 100-continue` before we send anyway (RFC 9110, 10.1.1).
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a gRPC call has to arrive whole, as most do, before it is sent on as a stream.
const DIALOGUE_TIMEOUT: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Upload(Kind);

#[derive(Default)]
enum Kind {
    #[default]
    None,
    Bytes(Bytes),
    Client(Box<FromClient>),
    Spooled(Box<Spooled>),
}

struct FromClient {
    body: BoxBody<Bytes, BoxError>,
    /// What has been read ahead, and then any trailers.
    buffered: VecDeque<Frame<Bytes>>,
    /// For what may arrive while the origin is not reading.
    _window: Option<Charge>,
    began: Instant,
    received: u64,
    limit: u64,
    stall: Stall,
    /// Its client may wait for an answer before it sends more.
    is_dialogue: bool,
    /// Runs while we wait for the origin's leave to send.
    gate: Option<Stall>,
    progress: Arc<Progress>,
}

#[derive(Default)]
pub struct Progress {
    state: Mutex<State>,
    /// The cap under which it has a place, if it is sent on as it arrives.
    pub cap: OnceLock<Arc<Cap>>,
}

#[derive(Default)]
struct State {
    last_sent: Option<Instant>,
    waiting_for_client: bool,
    fault: Option<Reason>,
    continued: bool,
    finished: bool,
    gated: Option<Waker>,
}

impl Upload {
    pub fn none() -> Self {
        Self::default()
    }

    pub fn bytes(bytes: Bytes) -> Self {
        Self(if bytes.is_empty() { Kind::None } else { Kind::Bytes(bytes) })
    }

    pub fn from_client(body: BoxBody<Bytes, BoxError>, expects_continue: bool, limits: &Limits) -> Self {
        Self(Kind::Client(Box::new(FromClient {
            body,
            buffered: VecDeque::new(),
            _window: None,
            began: Instant::now(),
            received: 0,
            limit: limits.request_body,
            stall: Stall::new(limits.body_timeout),
            is_dialogue: false,
            gate: expects_continue.then(|| Stall::new(CONTINUE_TIMEOUT)),
            progress: Arc::default(),
        })))
    }

    /// In place of `limits.request_body`.
    pub fn set_limit(&mut self, bytes: u64) {
        if let Kind::Client(client) = &mut self.0 {
            client.limit = bytes;
        }
    }

    /// For a gRPC call, whose messages may be far apart.
    pub fn allow_silence(&mut self, limit: Duration) {
        if let Kind::Client(client) = &mut self.0 {
            client.stall.set_limit(limit);
            client.is_dialogue = true;
        }
    }

    /// Reads a small body to its end. Of any other it reads the start, and reserves room for what follows.
    pub async fn buffer(&mut self, budget: &Arc<Budget>) -> Result<(), Reason> {
        let Kind::Client(client) = &mut self.0 else { return Ok(()) };
        let length = client.body.size_hint().exact();
        if length.is_some_and(|length| length <= SMALL) {
            client.gate = None;
        }
        // A client that asks whether to send a large body gets the origin's answer to that.
        if client.gate.is_none() {
            client.read_ahead(budget).await?;
        }
        if !client.progress.is_finished() {
            let mut window = budget.charge(Part::Uploads, 0);
            let bytes = length.unwrap_or(u64::MAX).min(UPLOAD_WINDOW.into());
            let kind = kind(length, client.received, client.began.elapsed());
            window.grow_for_upload(bytes, kind).await.then_some(()).ok_or(Reason::Overloaded)?;
            client._window = Some(window);
        }
        Ok(())
    }

    /// Reads the rest of a client's body into a temporary file, from which it is then sent.
    pub async fn spool(&mut self) -> Result<(), Reason> {
        let Kind::Client(client) = &mut self.0 else { return Ok(()) };
        let refusal = |full| match full {
            Full::TooLarge => Reason::BodyTooLarge,
            other => {
                tracing::warn!("cannot keep an upload for PHP: {other}");
                Reason::Overloaded
            }
        };
        client.gate = None;
        let spool = Spool::for_upload().await.map_err(refusal)?;
        while let Some(frame) = std::future::poll_fn(|context| client.poll_next(context)).await? {
            spool.append(frame.into_data().unwrap_or_default()).await.map_err(refusal)?;
        }
        self.0 = Kind::Spooled(Box::new(spool.whole()));
        Ok(())
    }

    /// The same body again, if all of it is in hand.
    pub fn copy(&self) -> Option<Self> {
        self.whole().map(Self::bytes)
    }

    /// Its bytes, if all of them are in hand.
    pub fn whole(&self) -> Option<Bytes> {
        match &self.0 {
            Kind::None => Some(Bytes::new()),
            Kind::Bytes(bytes) => Some(bytes.clone()),
            Kind::Client(client) if client.progress.is_finished() && client.buffered.len() <= 1 => {
                client.buffered.front().map_or(Some(Bytes::new()), |frame| frame.data_ref().cloned())
            }
            Kind::Client(_) | Kind::Spooled(_) => None,
        }
    }

    /// What has been read ahead of a body that is not all in hand.
    pub fn start(&self) -> Bytes {
        let Kind::Client(client) = &self.0 else { return Bytes::new() };
        client.buffered.front().and_then(Frame::data_ref).cloned().unwrap_or_default()
    }

    pub fn progress(&self) -> Option<Arc<Progress>> {
        match &self.0 {
            Kind::Client(client) => Some(client.progress.clone()),
            _ => None,
        }
    }
}

impl Progress {
    /// Since when it has been the origin's move, if the upload has any bearing on that.
    pub fn origin_idle_since(&self) -> Option<Instant> {
        let state = self.state.lock();
        if state.waiting_for_client { Some(Instant::now()) } else { state.last_sent }
    }

    /// Whether the client's body has been read to its end.
    pub fn is_finished(&self) -> bool {
        self.state.lock().finished
    }

    pub fn fault(&self) -> Option<Reason> {
        self.state.lock().fault
    }

    /// The origin has sent `100 Continue`.
    pub fn allow(&self) {
        let mut state = self.state.lock();
        state.continued = true;
        if let Some(waker) = state.gated.take() {
            waker.wake();
        }
    }
}

impl FromClient {
    async fn read_ahead(&mut self, budget: &Arc<Budget>) -> Result<(), Reason> {
        // Any other body is ended by `body_timeout` if it falls silent, and by shedding if it trickles.
        let timeout = if self.is_dialogue { DIALOGUE_TIMEOUT } else { Duration::MAX };
        let length = self.body.size_hint().exact();
        let mut room = UploadRoom { charge: budget.charge(Part::Uploads, 0), began: self.began, length };
        let mut collected = collect(self, Bounds { limit: SMALL as usize, timeout }, &mut room).await;
        match collected.end {
            Ok(()) | Err(Stop::TooLarge | Stop::TimedOut) => {}
            Err(Stop::NoRoom) => return Err(Reason::Overloaded),
            Err(Stop::Broken(fault)) => return Err(fault),
        }
        if collected.length() > 0 {
            self.buffered.push_back(Frame::data(room.charge.attach_as_it_is(collected.take_bytes())));
        }
        self.buffered.extend(collected.trailers.map(Frame::trailers));
        Ok(())
    }

    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Reason>> {
        if let Some(frame) = self.buffered.pop_front() {
            return Poll::Ready(Ok(Some(frame)));
        }
        if self.progress.is_finished() {
            return Poll::Ready(Ok(None));
        }
        if let Some(gate) = &mut self.gate {
            // Reading the client's body is what has the server send it `100 Continue`.
            let mut state = self.progress.state.lock();
            state.gated = Some(context.waker().clone());
            ready!(gate.watch(if state.continued { Poll::Ready(()) } else { Poll::Pending }, context)).ok();
            self.gate = None;
        }
        let polled = Pin::new(&mut self.body).poll_frame(context);
        let mut state = self.progress.state.lock();
        (state.waiting_for_client, state.last_sent) = (polled.is_pending(), Some(Instant::now()));
        let frame = ready!(self.stall.watch(polled, context)).map_err(|_| Reason::SlowBody)?;
        let frame = frame
            .transpose()
            .map_err(|error| if error.is::<Stalled>() { Reason::SlowBody } else { Reason::BadRequest })?;
        state.finished = frame.as_ref().is_none_or(Frame::is_trailers) || self.body.is_end_stream();
        self.received += frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
        Poll::Ready(if self.received > self.limit { Err(Reason::BodyTooLarge) } else { Ok(frame) })
    }
}

/// For reading ahead. It gives no length, so that the start of a long body is read too.
impl Body for FromClient {
    type Data = Bytes;
    type Error = Reason;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Reason>>> {
        self.poll_next(context).map(Result::transpose)
    }
}

struct UploadRoom {
    charge: Charge,
    began: Instant,
    /// What it has stated.
    length: Option<u64>,
}

impl Reservation for UploadRoom {
    fn covered(&self) -> u64 {
        self.charge.bytes()
    }

    async fn cover(&mut self, bytes: u64, received: u64) -> bool {
        self.charge.grow_for_upload(bytes, kind(self.length, received, self.began.elapsed())).await
    }
}

fn kind(length: Option<u64>, received: u64, elapsed: Duration) -> UploadKind {
    if !is_fast(received, elapsed) {
        UploadKind::Slow
    } else if length.is_some_and(|length| length <= FORM) {
        UploadKind::Form
    } else {
        UploadKind::Fast
    }
}

/// Whether an upload comes at a rate that fills the read-ahead within a second. One more packet is assumed to be on
/// its way, so that an upload that has only just begun is not taken for slow.
fn is_fast(received: u64, elapsed: Duration) -> bool {
    const PACKET: u64 = 1500;
    elapsed.as_secs_f64() < (received + PACKET).min(SMALL) as f64 / SMALL as f64
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Kind::Spooled(spool) = &mut self.0 {
            return Poll::Ready(ready!(spool.poll_read(context))?.map(|piece| Ok(Frame::data(piece))));
        }
        let Kind::Client(client) = &mut self.0 else {
            return Poll::Ready(match std::mem::take(&mut self.0) {
                Kind::Bytes(bytes) => Some(Ok(Frame::data(bytes))),
                _ => None,
            });
        };
        let frame = ready!(client.poll_next(context)).map_err(|fault| {
            client.progress.state.lock().fault = Some(fault);
            // An HTTP/2 origin is sent this code, which gRPC takes for a cancelled call.
            if client.is_dialogue { h2::Error::from(h2::Reason::CANCEL).into() } else { fault.cause().into() }
        });
        Poll::Ready(frame.transpose())
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::None => true,
            Kind::Bytes(_) => false,
            Kind::Client(_) | Kind::Spooled(_) => self.size_hint().exact() == Some(0),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::None => SizeHint::with_exact(0),
            Kind::Bytes(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Kind::Spooled(spool) => SizeHint::with_exact(spool.left()),
            Kind::Client(client) => {
                let buffered =
                    client.buffered.iter().filter_map(Frame::data_ref).map(Bytes::len).sum::<usize>();
                let whole = client.body.size_hint().exact().map(|left| left + buffered as u64);
                whole.map(SizeHint::with_exact).unwrap_or_default()
            }
        }
    }
}

#[tokio::test]
async fn a_form_waits_for_room_however_many_large_uploads_do() {
    use futures_util::FutureExt;

    let budget = Budget::new(16 << 20, 8 << 20);
    let stalled = budget.charge(Part::Uploads, 2 * budget.limit(Part::Uploads));
    let reading = |length| {
        // One that has yet to begin counts as fast, however long this test takes.
        let began = Instant::now() + Duration::from_secs(3600);
        let mut room = UploadRoom { charge: budget.charge(Part::Uploads, 0), began, length: Some(length) };
        Box::pin(async move { room.cover(length, length).await })
    };
    let mut large: Vec<_> = (0..17).map(|_| reading(SMALL)).collect();
    let ended: Vec<_> = large.iter_mut().filter_map(|upload| upload.now_or_never()).collect();
    assert_eq!(ended, [false]);

    let mut form = reading(500);
    assert_eq!(form.as_mut().now_or_never(), None);
    drop(stalled);
    assert!(form.await);
}

#[test]
fn an_upload_is_slow_by_its_rate_even_in_its_first_second() {
    for (received, millis, expected) in [
        (0, 1, true),
        (1_000, 1, true),
        (2_000, 100, false),
        (9_000, 800, false),
        (16_000, 100, true),
        (100_000, 900, true),
        (100_000, 1_100, false),
    ] {
        assert_eq!(is_fast(received, Duration::from_millis(millis)), expected, "{received} in {millis} ms");
    }
}

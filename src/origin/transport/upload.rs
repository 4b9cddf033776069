//! A request body on its way out, unbuffered. Its faults are the client's, and are told apart from
//! the origin's so that a visitor cannot open the breaker.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;

use crate::config::Limits;
use crate::net::{BoxError, Stall};
use crate::observe::Reason;

/// How long an origin has to answer `Expect: 100-continue` before we send anyway (RFC 9110, 10.1.1).
const CONTINUE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Upload(Source);

#[derive(Default)]
enum Source {
    #[default]
    None,
    Bytes(Bytes),
    Client(Box<FromClient>),
}

struct FromClient {
    body: Incoming,
    allowance: u64,
    stall: Stall,
    /// Runs while we wait for the origin's leave to send.
    gate: Option<Stall>,
    progress: Arc<Progress>,
}

#[derive(Default)]
pub struct Progress(Mutex<State>);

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
        Self(if bytes.is_empty() { Source::None } else { Source::Bytes(bytes) })
    }

    pub fn from_client(body: Incoming, expects_continue: bool, limits: &Limits) -> Self {
        if body.is_end_stream() {
            return Self::none();
        }
        Self(Source::Client(Box::new(FromClient {
            body,
            allowance: limits.request_body,
            stall: Stall::new(limits.body_timeout),
            gate: expects_continue.then(|| Stall::new(CONTINUE_PATIENCE)),
            progress: Arc::default(),
        })))
    }

    pub fn progress(&self) -> Option<Arc<Progress>> {
        match &self.0 {
            Source::Client(client) => Some(client.progress.clone()),
            _ => None,
        }
    }
}

impl Progress {
    /// Since when it has been the origin's move, if the upload has any bearing on that.
    pub fn origin_idle_since(&self) -> Option<Instant> {
        let state = self.0.lock();
        if state.waiting_for_client { Some(Instant::now()) } else { state.last_sent }
    }

    /// Whether the client's body has been read to its end.
    pub fn is_finished(&self) -> bool {
        self.0.lock().finished
    }

    pub fn fault(&self) -> Option<Reason> {
        self.0.lock().fault
    }

    /// The origin has sent `100 Continue`.
    pub fn allow(&self) {
        let mut state = self.0.lock();
        state.continued = true;
        state.gated.take().into_iter().for_each(Waker::wake);
    }
}

impl FromClient {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Reason>> {
        if let Some(gate) = &mut self.gate {
            // Reading the client's body is what makes hyper send it `100 Continue`.
            let mut state = self.progress.0.lock();
            state.gated = Some(context.waker().clone());
            ready!(gate.watch(if state.continued { Poll::Ready(()) } else { Poll::Pending }, context)).ok();
            self.gate = None;
        }
        let polled = Pin::new(&mut self.body).poll_frame(context);
        let mut state = self.progress.0.lock();
        (state.waiting_for_client, state.last_sent) = (polled.is_pending(), Some(Instant::now()));
        let frame = ready!(self.stall.watch(polled, context)).map_err(|_| Reason::SlowBody)?;
        let frame = frame.transpose().map_err(|_| Reason::BadRequest)?;
        state.finished = frame.is_none() || self.body.is_end_stream();
        let length = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        self.allowance = self.allowance.checked_sub(length as u64).ok_or(Reason::BodyTooLarge)?;
        Poll::Ready(Ok(frame))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Source::Client(client) = &mut self.0 else {
            return Poll::Ready(match std::mem::take(&mut self.0) {
                Source::Bytes(bytes) => Some(Ok(Frame::data(bytes))),
                _ => None,
            });
        };
        let frame = ready!(client.poll_next(context)).map_err(|fault| {
            client.progress.0.lock().fault = Some(fault);
            fault.cause().into()
        });
        Poll::Ready(frame.transpose())
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::None => true,
            Source::Bytes(_) => false,
            Source::Client(client) => client.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::None => SizeHint::with_exact(0),
            Source::Bytes(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Client(client) => client.body.size_hint(),
        }
    }
}

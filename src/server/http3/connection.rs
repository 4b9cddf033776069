//! One connection, from handshake to close. It reads the heads, and each response has a task.
//!
//! It ends in the three steps of RFC 9114, 5.2, so that no request is lost. A first GOAWAY asks for no more requests.
//! A second names the last that is taken, once those on their way have arrived. The close waits until the client has
//! acknowledged every response and had a moment to read it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use h3::error::Code;
use h3::quic::StreamId;
use http::Request;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, Sleep, interval_at, sleep, timeout};

use super::adapter::{Adapter, H3};
use super::fields::{Coder, Decoder, Fault, LARGEST_HEAD};
use super::link::Link;
use super::receive::Receiver;
use super::request::{self, Content};
use super::resets::StatelessResets;
use super::send::Sender;
use crate::config::Limits;
use crate::server::conn::activity::Phase;
use crate::server::conn::lull::Lull;
use crate::server::conn::stopping::{RETIRED_IDLE, STOPPING_TIMEOUT, unless_stopping};
use crate::server::conn::watchdog::{Alarm, Watchdog};
use crate::server::request::handler::Client;

/// The highest id that a request can have.
const ANY_REQUEST: u64 = (1 << 62) - 4;
/// How long the last GOAWAY has to leave. A close discards what is unsent.
const LEAVING: Duration = Duration::from_millis(20);
/// How often a client that waits for a response hears from us. Many give up after 30 s of silence.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// quinn keeps a little for each stream that we reset, so after this many the client is asked to connect again.
/// At twice as many, that no longer waits for a lull.
const MAX_RESETS: usize = 256;

type Read = (Result<(Request<Content>, Coder), Fault>, Sender);

struct Connection {
    h3: H3,
    link: Arc<Link>,
    client: Client,
    limits: Limits,
    watchdog: Watchdog,
    keep_alive: Interval,
    heads: FuturesUnordered<BoxFuture<'static, Read>>,
    responses: JoinSet<bool>,
    resets: usize,
    /// The id after that of the last request that was accepted.
    next_id: u64,
    stage: Stage,
    lull: Lull,
    last_goaway: Option<StreamId>,
}

enum Stage {
    Serving,
    /// Requests that were on their way are taken until the timer ends.
    Warned(Pin<Box<Sleep>>),
    Closing,
}

enum Event {
    Stream(quinn::SendStream, quinn::RecvStream),
    Warn,
    TakeNoMore,
    /// It has timed out, or is idle and its room is needed.
    Expired,
    Closed,
}

pub async fn serve(
    handshake: impl Future<Output = Option<quinn::Connection>>,
    client: Client,
    stateless_resets: Arc<StatelessResets>,
    in_use: oneshot::Sender<()>,
) {
    let server = client.server.clone();
    let activity = client.activity.clone();
    let (mut limits, watchdog) = {
        let config = &server.snapshot.load().config;
        (config.limits, Watchdog::new(config))
    };
    limits.head_size = limits.head_size.min(LARGEST_HEAD);
    let opening = async {
        let quic = handshake.await?;
        let mut builder = h3::server::builder();
        // Some clients miss the end of a response that has a frame of an unknown type.
        builder.max_field_section_size(limits.head_size).send_grease(false);
        Some((builder.build(Adapter::new(&quic)).await.ok()?, quic))
    };
    let opened = Box::pin(unless_stopping(&server, timeout(limits.handshake_timeout, opening))).await;
    let Some(Ok(Some((h3, quic)))) = opened else { return };
    activity.multiplex();
    let link = Link::new(quic, activity, server, stateless_resets, in_use);
    let (heads, responses, resets, next_id, lull, last_goaway) = Default::default();
    let stage = Stage::Serving;
    let mut keep_alive = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    keep_alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut connection = Connection {
        h3,
        link,
        client,
        limits,
        watchdog,
        keep_alive,
        heads,
        responses,
        resets,
        next_id,
        stage,
        lull,
        last_goaway,
    };
    connection.run().await;
}

impl Connection {
    async fn run(&mut self) -> Option<()> {
        let server = self.client.server.clone();
        let quic = self.link.connection.clone();
        // Polled once, to be woken by it; after that a flag is cheaper than the token's lock.
        let mut draining = pin!(server.draining.cancelled());
        poll_fn(|context| Poll::Ready(_ = draining.as_mut().poll(context))).await;
        loop {
            let event = tokio::select! {
                biased;
                event = poll_fn(|context| self.poll_event(context)) => event,
                accepted = quic.accept_bi() => accepted.map_or(Event::Closed, |(send, receive)| Event::Stream(send, receive)),
            };
            match event {
                Event::Stream(send, receive) => self.accept(send, receive),
                Event::Warn => {
                    self.go_away(ANY_REQUEST).await?;
                    self.stage = Stage::Warned(Box::pin(sleep(STOPPING_TIMEOUT)));
                }
                Event::TakeNoMore => {
                    self.go_away(self.next_id).await?;
                    self.stage = Stage::Closing;
                }
                Event::Expired
                    if matches!(self.link.activity.phase(), Phase::Idle(_) | Phase::AwaitingHead(_)) =>
                {
                    timeout(STOPPING_TIMEOUT, self.go_away(self.next_id)).await.ok()?;
                    sleep(LEAVING).await;
                    return None;
                }
                Event::Expired | Event::Closed => return None,
            }
        }
    }

    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Event> {
        // This reads the control stream. h3 is given no request to return.
        if let Poll::Ready(Err(_)) = self.h3.poll_accept_request_stream(context) {
            return Poll::Ready(Event::Closed);
        }
        while let Poll::Ready(Some(read)) = self.heads.poll_next_unpin(context) {
            self.answer(read);
        }
        while let Poll::Ready(Some(ended)) = self.responses.poll_join_next(context) {
            self.resets += usize::from(!matches!(ended, Ok(true)));
        }
        if matches!(self.stage, Stage::Serving)
            && (self.resets >= MAX_RESETS || self.client.server.is_draining.load(Relaxed))
            && (self.is_stopping()
                || self.resets >= 2 * MAX_RESETS
                || self.lull.poll(&self.client.server, &self.link.activity, context).is_ready())
        {
            return Poll::Ready(Event::Warn);
        }
        if let Stage::Warned(timer) = &mut self.stage
            && timer.poll_unpin(context).is_ready()
        {
            return Poll::Ready(Event::TakeNoMore);
        }
        if self.responses.is_empty() {
            self.limit_lingering();
        } else if self.keep_alive.poll_tick(context).is_ready() {
            self.link.keep_alive();
            context.waker().wake_by_ref();
        }
        while let Alarm::Idle = ready!(self.watchdog.poll(&self.client.server, &self.link.activity, context))
        {
        }
        Poll::Ready(Event::Expired)
    }

    fn is_stopping(&self) -> bool {
        self.client.server.is_draining.load(Relaxed) && self.client.server.successor.get().is_none()
    }

    /// A close makes a browser discard what it has acknowledged and not yet read. So after a large response, only the
    /// client or the usual idle timeout ends the connection.
    fn limit_lingering(&mut self) {
        if matches!(self.stage, Stage::Closing)
            && self.heads.is_empty()
            && !self.link.has_sent_large.load(Relaxed)
        {
            let linger = if self.is_stopping() { STOPPING_TIMEOUT } else { RETIRED_IDLE };
            self.watchdog.limit_idling(linger);
            self.watchdog.limit_head(linger);
        }
    }

    fn accept(&mut self, send: quinn::SendStream, receive: quinn::RecvStream) {
        let id = u64::from(send.id());
        let sender = Sender::new(send, self.link.clone());
        let receiver = Receiver::new(receive, self.link.clone(), self.limits.head_size);
        if matches!(self.stage, Stage::Closing) {
            return sender.refuse(Fault::Stream(Code::H3_REQUEST_REJECTED));
        }
        self.next_id = id + 4;
        let reading = request::read(receiver, Decoder::new(&self.h3), self.limits.head_timeout);
        self.heads.push(Box::pin(reading.map(|read| (read, sender))));
    }

    fn answer(&mut self, (read, sender): Read) {
        let (request, coder) = match read {
            Ok(read) => read,
            Err(fault) => return sender.refuse(fault),
        };
        let answering = self.client.handle(request).map(|Ok(response)| response);
        let stream = self.link.activity.streams.take_latest();
        let task = self.responses.spawn(sender.respond(answering, coder, stream.clone()));
        if let Some(stream) = stream {
            stream.set_task(task);
        }
    }

    /// Requests from `id` on will not be answered. `None` if the client does not take the frame.
    async fn go_away(&mut self, id: u64) -> Option<()> {
        let sending = self.h3.inner.shutdown(&mut self.last_goaway, id.try_into().ok()?);
        timeout(self.limits.write_timeout, sending).await.ok()?.ok()
    }
}

/// h3 would say that nothing was wrong.
impl Drop for Connection {
    fn drop(&mut self) {
        if !self.responses.is_empty() {
            self.link.close(Code::H3_REQUEST_CANCELLED);
        }
    }
}

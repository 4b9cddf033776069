//! Reads the log in order. A consumer pushes the entries, but it lives on one server, and nothing says when that
//! server dies. So when entries are known to be missing, they are asked for one by one while a new consumer is made.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use async_nats::jetstream;
use async_nats::jetstream::consumer::DeliverPolicy;
use bytes::Bytes;
use futures_util::future::ready;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::link::{Link, nanoseconds};
use crate::net::BoxError;

const MAX_BATCH: usize = 256;
/// How long a consumer may be silent while the stream is known to have more.
const SILENCE: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub struct Entry {
    pub sequence: u64,
    /// When the server stored it, in nanoseconds.
    pub stamp: u64,
    pub subject: String,
    pub payload: Bytes,
}

pub struct Reader<'a> {
    link: &'a Link,
    /// The newest sequence that the stream is known to have.
    newest: &'a AtomicU64,
    next: u64,
    consumer: BoxStream<'a, Vec<Result<Entry, BoxError>>>,
    /// The consumer is new and has delivered nothing yet, so it is given time.
    is_starting: bool,
}

impl Entry {
    pub fn of(message: &jetstream::Message) -> Result<Self, BoxError> {
        let info = message.info()?;
        let subject = message.subject.to_string();
        let payload = message.payload.clone();
        Ok(Self { sequence: info.stream_sequence, stamp: nanoseconds(info.published), subject, payload })
    }
}

impl<'a> Reader<'a> {
    pub fn new(link: &'a Link, newest: &'a AtomicU64, from: u64) -> Self {
        Self { link, newest, next: from, consumer: consume(link, from, Duration::ZERO), is_starting: true }
    }

    /// The next entries. A sequence is skipped only if the stream no longer has it.
    pub async fn next(&mut self) -> Vec<Entry> {
        let mut timeout = if self.is_starting && self.is_behind() { Duration::ZERO } else { SILENCE };
        loop {
            let was_behind = self.is_behind();
            let entries =
                match tokio::time::timeout(std::mem::replace(&mut timeout, SILENCE), self.consumer.next())
                    .await
                {
                    Ok(Some(batch)) => self.take(batch),
                    Ok(None) => self.take(vec![Err("the consumer has ended".into())]),
                    Err(_) if was_behind => self.ask().await.into_iter().collect(),
                    Err(_) => continue,
                };
            if let Some(last) = entries.last() {
                self.next = last.sequence + 1;
                return entries;
            }
        }
    }

    fn is_behind(&self) -> bool {
        self.newest.load(SeqCst) >= self.next
    }

    fn take(&mut self, batch: Vec<Result<Entry, BoxError>>) -> Vec<Entry> {
        let count = batch.len();
        let mut entries: Vec<_> = batch.into_iter().map_while(Result::ok).collect();
        self.is_starting = entries.len() < count;
        if self.is_starting {
            self.consumer = consume(self.link, self.next, RETRY_PAUSE);
        }
        entries.retain(|entry| entry.sequence >= self.next);
        entries
    }

    async fn ask(&mut self) -> Option<Entry> {
        if !std::mem::replace(&mut self.is_starting, true) {
            self.consumer = consume(self.link, self.next, Duration::ZERO);
        }
        let message = tokio::time::timeout(RETRY_PAUSE, self.link.stream.get_raw_message(self.next))
            .await
            .ok()?
            .ok()?;
        let subject = message.subject.to_string();
        let stamp = nanoseconds(message.time);
        Some(Entry { sequence: message.sequence, stamp, subject, payload: message.payload })
    }
}

fn consume(link: &Link, from: u64, pause: Duration) -> BoxStream<'_, Vec<Result<Entry, BoxError>>> {
    let messages = stream::once(async move {
        tokio::time::sleep(pause).await;
        let messages =
            link.read(DeliverPolicy::ByStartSequence { start_sequence: from }, String::new()).await?;
        Ok::<_, BoxError>(messages.err_into::<BoxError>())
    });
    let mut delivered = 0;
    let entries = messages.try_flatten().and_then(move |message| {
        delivered += 1;
        let is_next = message.info().is_ok_and(|info| info.consumer_sequence == delivered);
        ready(if is_next { Entry::of(&message) } else { Err("a message was lost on the way".into()) })
    });
    entries.ready_chunks(MAX_BATCH).boxed()
}

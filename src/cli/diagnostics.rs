//! Messages on standard error, written by a thread of their own so that a stalled reader stalls no request.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use super::repeats::{PERIOD, Repeats};

const MAX_QUEUED: usize = 1024;

/// Dropping it waits briefly for what is queued.
pub struct Diagnostics(SyncSender<Message>);

enum Message {
    /// A warning comes with its place in the code.
    Line(String, Option<&'static str>),
    Flush(mpsc::Sender<()>),
}

struct Queue(SyncSender<Message>, Option<&'static str>);

impl Diagnostics {
    pub fn install() -> io::Result<Self> {
        let (sender, messages) = mpsc::sync_channel(MAX_QUEUED);
        std::thread::Builder::new().name("selvedge-stderr".into()).spawn(move || write_all(&messages))?;
        let subscriber =
            tracing_subscriber::fmt().with_target(false).with_writer(Queue(sender.clone(), None));
        // Libraries say the same as we do, less clearly and more often.
        subscriber
            .finish()
            .with(Targets::new().with_target("selvedge", tracing::Level::INFO))
            .try_init()
            .map_err(io::Error::other)?;
        Ok(Self(sender))
    }
}

impl Drop for Diagnostics {
    fn drop(&mut self) {
        let (done, written) = mpsc::channel();
        if self.0.try_send(Message::Flush(done)).is_ok() {
            written.recv_timeout(Duration::from_secs(1)).ok();
        }
    }
}

fn write_all(messages: &Receiver<Message>) {
    let mut repeats = Repeats::default();
    let mut due = Instant::now() + PERIOD;
    let write = |line: String| _ = io::stderr().write_all(line.as_bytes());
    loop {
        let message = messages.recv_timeout(due.saturating_duration_since(Instant::now()));
        if Instant::now() >= due || matches!(message, Ok(Message::Flush(_))) {
            repeats.summaries().for_each(write);
            due = Instant::now() + PERIOD;
        }
        match message {
            Ok(Message::Line(line, place)) if place.is_none_or(|place| repeats.admit(place, &line)) => {
                write(line)
            }
            Ok(Message::Flush(done)) => _ = done.send(()),
            Err(RecvTimeoutError::Disconnected) => return,
            Ok(Message::Line(..)) | Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

impl MakeWriter<'_> for Queue {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0.clone(), None)
    }

    /// An event's name is its file and line.
    fn make_writer_for(&self, event: &tracing::Metadata<'_>) -> Self {
        Self(self.0.clone(), (*event.level() <= tracing::Level::WARN).then(|| event.name()))
    }
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.try_send(Message::Line(String::from_utf8_lossy(line).into(), self.1)).ok();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

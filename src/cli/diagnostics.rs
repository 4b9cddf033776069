//! Messages on standard error, written by a thread of their own so that a stalled reader stalls no request.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const MAX_QUEUED: usize = 1024;

/// Dropping it waits briefly for what is queued.
pub struct Diagnostics(SyncSender<Message>);

enum Message {
    Line(Vec<u8>),
    Flush(mpsc::Sender<()>),
}

struct Queue(SyncSender<Message>);

impl Diagnostics {
    pub fn install() -> io::Result<Self> {
        let (sender, messages) = mpsc::sync_channel(MAX_QUEUED);
        std::thread::Builder::new().name("selvedge-stderr".into()).spawn(move || {
            for message in messages {
                match message {
                    Message::Line(line) => _ = io::stderr().write_all(&line),
                    Message::Flush(done) => _ = done.send(()),
                }
            }
        })?;
        let queue = sender.clone();
        let subscriber =
            tracing_subscriber::fmt().with_target(false).with_writer(move || Queue(queue.clone()));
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

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.try_send(Message::Line(line.to_vec())).ok();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

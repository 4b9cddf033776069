//! A file's bytes, read a piece at a time as they are sent.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;

use super::calls::DiskCalls;
use super::disk;
use crate::body::Polled;
use crate::net::descriptors::Outgoing;
use crate::origin::transport::Download;

const PIECE: u64 = 64 << 10;

pub struct OpenFile {
    pub file: File,
    pub _descriptor: Option<Outgoing>,
}

pub struct FileDownload {
    file: Arc<OpenFile>,
    /// What is left to send.
    part: Range<u64>,
    calls: DiskCalls,
    timeout: Duration,
    /// It is never locked. A `Download` has to be `Sync`.
    reading: Mutex<Option<BoxFuture<'static, io::Result<Vec<u8>>>>>,
}

impl FileDownload {
    pub fn new(file: OpenFile, part: Range<u64>, calls: DiskCalls, timeout: Duration) -> Self {
        Self { file: Arc::new(file), part, calls, timeout, reading: Mutex::new(None) }
    }
}

impl Download for FileDownload {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        if self.part.is_empty() {
            return Poll::Ready(None);
        }
        let reading = self.reading.get_mut().get_or_insert_with(|| {
            let open = self.file.clone();
            let calls = self.calls.clone();
            let timeout = self.timeout;
            let offset = self.part.start;
            let length = PIECE.min(self.part.end - offset) as usize;
            Box::pin(async move {
                // A large file that is all in memory would otherwise keep the thread until its end.
                tokio::task::consume_budget().await;
                calls.run(timeout, move |wait| disk::read(&open.file, offset, length, wait)).await
            })
        });
        let piece = ready!(reading.as_mut().poll(context));
        *self.reading.get_mut() = None;
        let piece = piece?;
        if piece.is_empty() {
            return Poll::Ready(Some(Err("the file became shorter while it was sent".into())));
        }
        self.part.start += piece.len() as u64;
        Poll::Ready(Some(Ok(Frame::data(piece.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.part.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.part.end - self.part.start)
    }

    fn buffered(&self, _: u64, _: u64) -> u64 {
        0
    }
}

//! The access log's writer. A request only appends to its thread's buffer, so a stalled reader of
//! the log costs lines, never time.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::BytesMut;
use parking_lot::Mutex;

use super::{Count, Counters, LogLine, thread_slot};

const FLUSH_INTERVAL: Duration = Duration::from_millis(50);
const MAX_BUFFERED_PER_THREAD: usize = 4 << 20;

pub struct AccessLog {
    buffers: Box<[Buffer]>,
    counters: Arc<Counters>,
    flush_requests: mpsc::Sender<mpsc::Sender<()>>,
}

#[derive(Default)]
#[repr(align(128))]
struct Buffer(Mutex<BytesMut>);

impl AccessLog {
    pub fn start(
        threads: usize,
        counters: Arc<Counters>,
        out: impl Write + Send + 'static,
    ) -> std::io::Result<Arc<Self>> {
        let (flush_requests, requests) = mpsc::channel();
        let buffers = (0..threads + 1).map(|_| Buffer::default()).collect();
        let log = Arc::new(Self { buffers, counters, flush_requests });
        let weak = Arc::downgrade(&log);
        std::thread::Builder::new()
            .name("selvedge-log".into())
            .spawn(move || write_out(&weak, &requests, out))?;
        Ok(log)
    }

    pub fn record(&self, line: &LogLine<'_>) {
        let mut buffer = self.buffers[thread_slot() % self.buffers.len()].0.lock();
        if buffer.len() < MAX_BUFFERED_PER_THREAD {
            line.write(&mut buffer);
        } else {
            self.counters.add(Count::LogLinesDropped, 1);
        }
    }

    /// Waits for what is buffered to be written, but not for a stalled reader.
    pub fn flush(&self) {
        let (done, written) = mpsc::channel();
        if self.flush_requests.send(done).is_ok() {
            written.recv_timeout(Duration::from_secs(1)).ok();
        }
    }
}

fn write_out(log: &Weak<AccessLog>, flush_requests: &mpsc::Receiver<mpsc::Sender<()>>, mut out: impl Write) {
    let mut spare = BytesMut::new();
    loop {
        let waiting = match flush_requests.recv_timeout(FLUSH_INTERVAL) {
            Err(RecvTimeoutError::Disconnected) => return,
            request => request.ok(),
        };
        let Some(log) = log.upgrade() else { return };
        for buffer in &log.buffers {
            std::mem::swap(&mut *buffer.0.lock(), &mut spare);
            if !spare.is_empty() && out.write_all(&spare).and_then(|()| out.flush()).is_err() {
                log.counters.add(Count::LogLinesDropped, memchr::memchr_iter(b'\n', &spare).count() as u64);
            }
            spare.clear();
        }
        if let Some(done) = waiting {
            done.send(()).ok();
        }
    }
}

//! A piece of a response that has been handed over to be sent. It is counted, and its stream is known to be waiting,
//! until it has been written or, over HTTP/3, its client has acknowledged it.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::entry::Deferred;
use crate::memory::Charge;
use crate::server::conn::stream::Stream;

#[derive(Default)]
pub struct Chunk {
    bytes: Bytes,
    /// A hit over HTTP/1 needs none of it, and hyper moves a chunk many times.
    held: Option<Box<Held>>,
}

struct Held {
    stream: Option<Arc<Stream>>,
    _charge: Option<Charge>,
    /// Its request is logged only once this has gone, so that the time of a slow visitor is all there.
    _entry: Option<Arc<Deferred>>,
}

impl Chunk {
    #[inline]
    pub fn new(
        bytes: Bytes,
        stream: Option<&Arc<Stream>>,
        _charge: Option<Charge>,
        _entry: Option<Arc<Deferred>>,
    ) -> Self {
        if let Some(stream) = stream {
            stream.pace.lock().add_unsent(1);
        }
        let held = (stream.is_some() || _charge.is_some() || _entry.is_some())
            .then(|| Box::new(Held { stream: stream.cloned(), _charge, _entry }));
        Self { bytes, held }
    }

    /// They stay counted for as long as the chunk lives.
    pub fn take_bytes(&mut self) -> Bytes {
        std::mem::take(&mut self.bytes)
    }

    #[inline]
    pub fn moved(&self, count: usize) {
        if count > 0
            && let Some(Held { stream: Some(stream), .. }) = self.held.as_deref()
        {
            stream.pace.lock().moved(count);
        }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.moved(count);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(stream) = &self.stream {
            stream.pace.lock().add_unsent(-1);
        }
    }
}

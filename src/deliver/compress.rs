//! Compression: once for each object and coding, off the I/O threads, and kept with the object so
//! that whatever removes one removes the other.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Semaphore;

use super::encoder::Encoder;
use crate::policy::Key;
use crate::policy::encoding::Coding;
use crate::store::{Content, Object, Store};

pub struct Compressor {
    store: Arc<Store>,
    turns: Semaphore,
}

impl Compressor {
    /// At most `threads` bodies are compressed at once.
    pub fn new(store: Arc<Store>, threads: usize) -> Arc<Self> {
        Arc::new(Self { store, turns: Semaphore::new(threads) })
    }

    /// Resolves once `object` has its body in `coding`, or is known to gain nothing by it.
    pub async fn compress(self: &Arc<Self>, key: Key, object: &Arc<Object>, coding: Coding) {
        let encodings = object.encodings.get_or_init(Box::default);
        let bit = 1 << coding as u8;
        if encodings.started.fetch_or(bit, SeqCst) & bit == 0 {
            let (this, object, encodings) = (self.clone(), object.clone(), encodings.clone());
            // Its own task, so that the work is not lost, or done twice, if this client leaves.
            tokio::spawn(async move {
                let _turn = this.turns.acquire().await;
                let content = object.content.clone();
                let encoded = tokio::task::spawn_blocking(move || encode(&content, coding)).await;
                let smaller = encoded
                    .ok()
                    .and_then(Result::ok)
                    .filter(|bytes| (bytes.len() as u64) < object.content.len());
                encodings.bodies[coding as usize]
                    .set(smaller.map(|bytes| this.store.budget.hold(bytes)))
                    .ok();
                this.store.reweigh(&object.meta, key);
            });
        }
        encodings.bodies[coding as usize].wait().await;
    }
}

fn encode(content: &Content, coding: Coding) -> io::Result<Vec<u8>> {
    let mut encoder = Encoder::thorough(coding, content.len())?;
    content.pieces().iter().try_for_each(|piece| encoder.write(piece))?;
    encoder.finish()
}

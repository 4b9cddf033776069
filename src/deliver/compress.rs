//! Compression: once for each object and coding, off the I/O threads, and kept with the object so
//! that whatever removes one removes the other.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::encoder::Encoder;
use crate::body::Content;
use crate::cpu::CpuPool;
use crate::memory::{Charge, Part};
use crate::policy::Key;
use crate::policy::headers::encoding::Coding;
use crate::store::{Object, Store};

pub struct Compressor {
    pub store: Arc<Store>,
    pub cpu: Arc<CpuPool>,
}

impl Compressor {
    /// Resolves once `object` has its body in `coding`, or is known to gain nothing by it. It is false at once
    /// if there is no time or room for that now.
    pub async fn compress(&self, key: Key, object: &Arc<Object>, coding: Coding) -> bool {
        // Its body was left on disk for lack of room.
        if object.content.is_file() {
            return false;
        }
        let encodings = object.encodings.get_or_init(Box::default);
        let length = object.content.len();
        let bit = 1 << coding as u8;
        if encodings.started.load(SeqCst) & bit == 0 {
            if self.cpu.is_busy(&object.meta.site, length as usize) {
                return false;
            }
            let Some(room) = self.store.budget.reserve(Part::Downloads, length / 2) else { return false };
            if encodings.started.fetch_or(bit, SeqCst) & bit == 0 {
                self.start(key, object.clone(), coding, room);
            }
        }
        encodings.bodies[coding as usize].wait().await;
        true
    }

    /// In a task of its own, so that the work is not lost, or done twice, if this client leaves.
    fn start(&self, key: Key, object: Arc<Object>, coding: Coding, room: Charge) {
        let content = object.content.clone();
        let budget = self.store.budget.clone();
        let encoding = self.cpu.run(&object.meta.site, content.len() as usize, move || {
            let _encoder = budget.charge(Part::Downloads, Encoder::THOROUGH_MEMORY);
            let smaller =
                encode(&content, coding).ok().filter(|bytes| (bytes.len() as u64) < content.len())?;
            Some(budget.charge(Part::Bodies, smaller.len() as u64).attach(smaller))
        });
        let store = self.store.clone();
        tokio::spawn(async move {
            let encoded = encoding.await.flatten();
            drop(room);
            object.encodings.get_or_init(Box::default).bodies[coding as usize].set(encoded).ok();
            store.reweigh(&object.meta, key);
        });
    }
}

fn encode(content: &Content, coding: Coding) -> io::Result<Vec<u8>> {
    let mut encoder = Encoder::thorough(coding, content.len())?;
    content.pieces().iter().try_for_each(|piece| encoder.write(piece))?;
    encoder.finish()
}

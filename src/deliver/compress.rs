//! Compression: once for each object and coding, off the I/O threads, and kept with the object so
//! that whatever removes one removes the other.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Semaphore;

use super::encoder::Encoder;
use crate::body::Content;
use crate::memory::Part;
use crate::policy::Key;
use crate::policy::headers::encoding::Coding;
use crate::store::{Object, Store};

/// A body up to this size takes a few milliseconds, and has a lane of its own.
const SMALL: u64 = 256 << 10;
const MAX_WAITING_SMALL: usize = 32;

pub struct Compressor {
    store: Arc<Store>,
    small: Lane,
    large: Lane,
}

struct Lane {
    /// For bodies that are being compressed or wait to be. One that gets none is sent plain.
    places: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

impl Compressor {
    pub fn new(store: Arc<Store>, threads: usize) -> Self {
        let lane = |turns, waiting: usize| Lane {
            places: Semaphore::new(turns + waiting).into(),
            turns: Semaphore::new(turns).into(),
        };
        Self { store, small: lane(threads, MAX_WAITING_SMALL), large: lane(threads.div_ceil(2), 0) }
    }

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
            let lane = if length <= SMALL { &self.small } else { &self.large };
            let Ok(place) = lane.places.clone().try_acquire_owned() else { return false };
            let Some(room) = self.store.budget.reserve(Part::Downloads, length / 2) else { return false };
            if encodings.started.fetch_or(bit, SeqCst) & bit == 0 {
                let store = self.store.clone();
                let turns = lane.turns.clone();
                let object = object.clone();
                let encodings = encodings.clone();
                // Its own task, so that the work is not lost, or done twice, if this client leaves.
                tokio::spawn(async move {
                    let _turn = turns.acquire().await;
                    let content = object.content.clone();
                    let _encoder = store.budget.charge(Part::Downloads, Encoder::THOROUGH_MEMORY);
                    let encoded = tokio::task::spawn_blocking(move || encode(&content, coding)).await;
                    let smaller =
                        encoded.ok().and_then(Result::ok).filter(|bytes| (bytes.len() as u64) < length);
                    let held = smaller
                        .map(|bytes| store.budget.charge(Part::Bodies, bytes.len() as u64).attach(bytes));
                    drop((place, room));
                    encodings.bodies[coding as usize].set(held).ok();
                    store.reweigh(&object.meta, key);
                });
            }
        }
        encodings.bodies[coding as usize].wait().await;
        true
    }
}

fn encode(content: &Content, coding: Coding) -> io::Result<Vec<u8>> {
    let mut encoder = Encoder::thorough(coding, content.len())?;
    content.pieces().iter().try_for_each(|piece| encoder.write(piece))?;
    encoder.finish()
}

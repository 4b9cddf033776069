//! A limit on how many may do something at once. Its size can change while places are held.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub struct Cap {
    free: Semaphore,
    state: Mutex<State>,
    waiting: AtomicUsize,
    watcher: OnceLock<Weak<dyn Watcher>>,
    /// Where a holder goes once a slow visitor sets its pace.
    pub overflow: Option<Arc<Cap>>,
}

struct State {
    size: usize,
    /// How many held places are beyond a size that was lowered. They are not handed out again.
    excess: usize,
}

/// One place under a cap. Dropping it gives the place back.
pub struct Slot(Arc<Cap>, Option<Box<dyn Send + Sync>>);

/// The place of a body that is still arriving. Another thread can move it while nobody reads that body.
pub struct SharedSlot {
    slot: Mutex<Option<Slot>>,
    /// Whether the body is read only as fast as its visitor reads.
    pub is_paced: AtomicBool,
}

/// Someone who counts as waiting for a place until this is dropped.
pub struct Wanting(Arc<Cap>);

/// Hands out a cap's places in an order of its own.
pub trait Watcher: Send + Sync {
    /// A place has been given back.
    fn freed(self: Arc<Self>);
}

impl Slot {
    /// Holds `other` for as long as this.
    pub fn with(mut self, other: impl Send + Sync + 'static) -> Self {
        self.1 = Some(Box::new((self.1.take(), other)));
        self
    }
}

impl SharedSlot {
    pub fn new(slot: Slot, is_paced: bool) -> Arc<Self> {
        Arc::new(Self { slot: Mutex::new(Some(slot)), is_paced: is_paced.into() })
    }

    /// The cap that it is under, if a visitor sets the pace and it is still held.
    pub fn cap(&self) -> Option<Arc<Cap>> {
        self.is_paced.load(Relaxed).then(|| Some(self.slot.lock().as_ref()?.0.clone()))?
    }

    /// Gives up its place for one in the cap's overflow. False if only the last quarter of that is free, which
    /// is kept for uploads.
    pub fn overflow(&self) -> bool {
        let mut slot = self.slot.lock();
        let Some(overflow) = slot.as_ref().and_then(|slot| slot.0.overflow.clone()) else { return true };
        overflow.free() > overflow.size() / 4
            && overflow.try_take().map(|moved| *slot = Some(moved)).is_some()
    }

    pub fn release(&self) {
        *self.slot.lock() = None;
    }
}

impl Drop for Wanting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

impl Cap {
    pub fn new(size: usize) -> Arc<Self> {
        Self::with_overflow(size, None)
    }

    pub fn with_overflow(size: usize, overflow: Option<Arc<Self>>) -> Arc<Self> {
        let state = Mutex::new(State { size, excess: 0 });
        Arc::new(Self {
            free: Semaphore::new(size),
            state,
            waiting: 0.into(),
            watcher: OnceLock::new(),
            overflow,
        })
    }

    /// A freed place goes to the callers of `take` first, so this never jumps their queue.
    pub fn try_take(self: &Arc<Self>) -> Option<Slot> {
        self.free.try_acquire().ok()?.forget();
        Some(Slot(self.clone(), None))
    }

    /// Waits for a place, in order of arrival.
    pub async fn take(self: &Arc<Self>) -> Option<Slot> {
        let _wanting = self.want();
        self.free.acquire().await.ok()?.forget();
        Some(Slot(self.clone(), None))
    }

    pub fn want(self: &Arc<Self>) -> Wanting {
        self.waiting.fetch_add(1, Relaxed);
        Wanting(self.clone())
    }

    /// Only the first watcher counts.
    pub fn tell(&self, watcher: Weak<dyn Watcher>) {
        self.watcher.set(watcher).ok();
    }

    pub fn resize(&self, size: usize) {
        let mut state = self.state.lock();
        let in_circulation = state.size + state.excess;
        self.free.add_permits(size.saturating_sub(in_circulation));
        let too_many = in_circulation.saturating_sub(size);
        *state = State { size, excess: too_many - self.free.forget_permits(too_many) };
    }

    pub fn size(&self) -> usize {
        self.state.lock().size
    }

    pub fn free(&self) -> usize {
        self.free.available_permits()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    pub fn held(&self) -> usize {
        let state = self.state.lock();
        state.size + state.excess - self.free.available_permits()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        if state.excess > 0 {
            state.excess -= 1;
        } else {
            self.0.free.add_permits(1);
        }
        drop(state);
        if let Some(watcher) = self.0.watcher.get().and_then(Weak::upgrade) {
            watcher.freed();
        }
    }
}

#[test]
fn places_that_are_held_count_against_the_new_size() {
    let cap = Cap::new(3);
    let mut held: Vec<_> = std::iter::from_fn(|| cap.try_take()).collect();
    cap.resize(1);
    held.truncate(1);
    assert!(cap.try_take().is_none() && cap.held() == 1);
    cap.resize(4);
    held.extend(std::iter::from_fn(|| cap.try_take()));
    assert_eq!((held.len(), cap.held()), (4, 4));
}

//! A limit on how many may do something at once. Its size can change while places are held.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub struct Cap {
    free: Semaphore,
    state: Mutex<State>,
}

struct State {
    size: usize,
    /// How many held places are beyond a size that was lowered. They are not handed out again.
    excess: usize,
}

/// One place under a cap. Dropping it gives the place back.
pub struct Slot(Arc<Cap>);

impl Cap {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self { free: Semaphore::new(size), state: Mutex::new(State { size, excess: 0 }) })
    }

    /// A freed place goes to the callers of `take` first, so this never jumps their queue.
    pub fn try_take(self: &Arc<Self>) -> Option<Slot> {
        self.free.try_acquire().ok()?.forget();
        Some(Slot(self.clone()))
    }

    /// Waits for a place, in order of arrival.
    pub async fn take(self: &Arc<Self>) -> Option<Slot> {
        self.free.acquire().await.ok()?.forget();
        Some(Slot(self.clone()))
    }

    pub fn resize(&self, size: usize) {
        let mut state = self.state.lock();
        let in_circulation = state.size + state.excess;
        self.free.add_permits(size.saturating_sub(in_circulation));
        let too_many = in_circulation.saturating_sub(size);
        *state = State { size, excess: too_many - self.free.forget_permits(too_many) };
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

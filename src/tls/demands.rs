//! The names for which handshakes are waiting. Strangers choose these, so everything here is bounded.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::clock::Time;

const MAX_PENDING: usize = 1024;
const MAX_DECLINED: usize = 10_000;
/// Short, since a new customer often tries a name just before it is approved.
const DECLINED_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Demands {
    state: Mutex<State>,
    arrived: Notify,
    /// The parent of every pending name's token.
    closed: CancellationToken,
}

#[derive(Default)]
struct State {
    /// Each token is cancelled when its name has been dealt with.
    pending: HashMap<String, CancellationToken>,
    /// Those of them that `next` has yet to give.
    new: VecDeque<String>,
    /// Names that got no certificate, oldest first, and until when they are not looked at again.
    declined: LinkedHashMap<String, Time>,
}

impl Demands {
    /// A token that is cancelled when `name` has been dealt with. With `None`, there is nothing to wait for.
    pub fn request(&self, name: &str, now: Time) -> Option<CancellationToken> {
        let mut state = self.state.lock();
        if let Some(token) = state.pending.get(name) {
            return Some(token.clone());
        }
        if state.declined.get(name).is_some_and(|until| now < *until) || state.pending.len() >= MAX_PENDING {
            return None;
        }
        let token = self.closed.child_token();
        state.pending.insert(name.to_owned(), token.clone());
        state.new.push_back(name.to_owned());
        self.arrived.notify_one();
        Some(token)
    }

    /// The caller must `finish` the name. Dropping the future loses none.
    pub async fn next(&self) -> String {
        loop {
            if let Some(name) = self.state.lock().new.pop_front() {
                return name;
            }
            self.arrived.notified().await;
        }
    }

    /// Lets the handshakes for `name` go on, if there are any.
    pub fn finish(&self, name: &str, has_certificate: bool, now: Time) {
        let mut state = self.state.lock();
        let Some(token) = state.pending.remove(name) else { return };
        token.cancel();
        if !has_certificate {
            state.declined.insert(name.to_owned(), now + DECLINED_FOR);
            if state.declined.len() > MAX_DECLINED {
                state.declined.pop_front();
            }
        }
    }

    /// Once the guard is dropped, no handshake waits.
    pub fn close_on_drop(&self) -> impl Drop + use<> {
        self.closed.clone().drop_guard()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_of_names_fills_neither_list_past_its_bound() {
        let demands = Demands::default();
        let admitted = (0..2 * MAX_PENDING).filter_map(|n| demands.request(&format!("{n}.test"), Time(0)));
        assert_eq!(admitted.count(), MAX_PENDING);
        assert!(demands.request("0.test", Time(0)).is_some(), "a pending name can still be waited for");
        for number in 0..2 * MAX_DECLINED {
            demands.finish(&demands.next().await, false, Time(0));
            assert!(demands.request(&format!("{number}.example"), Time(0)).is_some());
        }
        let state = demands.state.lock();
        assert_eq!((state.pending.len(), state.declined.len()), (MAX_PENDING, MAX_DECLINED));
    }
}

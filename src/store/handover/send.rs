//! The old process's side. Each copy leaves memory as it is sent, so the two processes hold about one store between them.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::frame;
use crate::policy::Key;
use crate::store::pool::Pool;
use crate::store::{Object, Store};

const BUFFER: usize = 64 << 10;
/// Freed memory goes back to the system each time this much has been sent.
const GIVE_BACK_AFTER: u64 = 4 << 20;
/// The pause between rounds, while this process is itself still being sent copies.
const PAUSE: Duration = Duration::from_millis(20);

struct Sender<'a, W: Write> {
    store: &'a Store,
    out: BufWriter<W>,
    freed: u64,
    give_back: &'a dyn Fn(),
}

/// Sends every live copy of a store that has retired. It blocks.
pub fn send(store: &Store, out: impl Write, give_back: &dyn Fn()) -> io::Result<()> {
    let mut sender = Sender { store, out: BufWriter::with_capacity(BUFFER, out), freed: 0, give_back };
    let mut only_queued = store.disk.as_ref().map(|disk| disk.take_unwritten()).unwrap_or_default();
    only_queued.retain(|(key, object)| {
        let in_memory = store.variants(&object.meta.site, key);
        !in_memory.is_some_and(|all| all.iter().any(|other| Arc::ptr_eq(other, object)))
    });
    loop {
        let is_last_round = store.arrivals.load().is_none();
        for (key, pool) in in_sending_order(store) {
            store.take_out(pool, key).into_iter().try_for_each(|object| sender.send(key, object))?;
        }
        only_queued.drain(..).try_for_each(|(key, object)| sender.send(key, object))?;
        sender.out.flush()?;
        if is_last_round {
            return Ok(());
        }
        std::thread::sleep(PAUSE);
    }
}

/// Those in demand go first. The rest go by their place in memory, since a page is given back only once all in it is free.
fn in_sending_order(store: &Store) -> impl Iterator<Item = (Key, &Pool)> {
    let mut all = vec![];
    for pool in store.pools() {
        for (key, variants) in pool.iter() {
            let demand = variants.iter().map(|object| object.demand.load(Relaxed)).max();
            let body = variants.first().and_then(|object| object.content.pieces().first());
            all.push(((Reverse(demand), body.map_or(0, |body| body.as_ptr().addr())), key, pool));
        }
    }
    all.sort_unstable_by_key(|(rank, ..)| *rank);
    all.into_iter().map(|(_, key, pool)| (key, pool))
}

impl<W: Write> Sender<'_, W> {
    fn send(&mut self, key: Key, object: Arc<Object>) -> io::Result<()> {
        let store = self.store;
        if object.meta.check(&store.ledger).is_ok() && !object.content.is_file() {
            let is_unwritten = store.disk.as_ref().is_none_or(|disk| disk.lacks(key, object.meta.order));
            frame::write(&mut self.out, key, &object, is_unwritten)?;
        }
        self.freed += object.weight();
        drop(object);
        if self.freed >= GIVE_BACK_AFTER {
            self.freed = 0;
            store.settle();
            (self.give_back)();
        }
        Ok(())
    }
}

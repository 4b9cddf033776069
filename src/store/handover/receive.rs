//! The new process's side. A copy is taken only where it undoes nothing and displaces nothing.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use http::StatusCode;

use super::frame::Label;
use crate::policy::Key;
use crate::store::arrivals::Arrivals;
use crate::store::{Meta, Object, Store};

const BUFFER: usize = 64 << 10;

/// While it lives, the store notes which keys change, and the sweeper keeps the marks that are newer than the lease.
pub struct Intake {
    store: Arc<Store>,
    arrivals: Arc<Arrivals>,
    numbering: Numbering,
    max_variants: usize,
    pub offered: u64,
    pub taken: u64,
}

/// Which `order` a copy gets. Either way it is below that of every fetch of this process.
pub enum Numbering {
    /// Both processes have the same disk, whose files are named by the old orders.
    Kept,
    /// From the end of these, since a URL's variants arrive newest first.
    Anew(Range<u64>),
}

impl Intake {
    /// Call it before this process can apply a purge or answer a request.
    pub fn begin(store: Arc<Store>, numbering: Numbering, max_variants: usize) -> Self {
        let arrivals = Arc::new(Arrivals::new(store.ledger.sequence()));
        store.arrivals.store(Some(arrivals.clone()));
        Self { store, arrivals, numbering, max_variants, offered: 0, taken: 0 }
    }

    /// Reads copies until the sender has no more. It blocks.
    pub fn receive(&mut self, input: impl Read, on_taken: impl Fn(&Meta)) -> io::Result<()> {
        let mut input = BufReader::with_capacity(BUFFER, input);
        while has_more(&mut input)? {
            let label = Label::read(&mut input)?;
            self.offered += 1;
            let (order, needs_file) = match &mut self.numbering {
                Numbering::Kept => (label.order, label.is_unwritten),
                Numbering::Anew(orders) => (orders.next_back().ok_or(io::ErrorKind::QuotaExceeded)?, true),
            };
            let copy = label.read_copy(&mut input, self.arrivals.lease, order, &self.store.budget)?;
            if let Some(object) = copy.map(Arc::new)
                && self.take(label.key, &object, needs_file)
            {
                self.taken += 1;
                on_taken(&object.meta);
            }
        }
        Ok(())
    }

    /// True if memory now has it.
    fn take(&self, key: Key, object: &Arc<Object>, needs_file: bool) -> bool {
        let store = &self.store;
        let meta = &object.meta;
        let is_slice = meta.status == StatusCode::PARTIAL_CONTENT;
        if (is_slice || object.content.slicing().is_some()) && store.disk.is_none() {
            return false;
        }
        let _turn = store.stripe(key).lock();
        if self.arrivals.has_changed(key) || meta.check(&store.ledger).is_err() {
            return false;
        }
        let pool = store.pool_for(meta);
        let mut objects = pool.get_again(&key).map(|present| present.to_vec()).unwrap_or_default();
        // It may have been read from disk meanwhile.
        if objects.iter().any(|other| other.meta.variant == meta.variant)
            || objects.len() >= self.max_variants
        {
            return false;
        }
        if let Some(disk) = &store.disk {
            if disk.has_later(key, meta) {
                return false;
            }
            if needs_file && !meta.is_error() && !disk.still_has(key, meta) {
                disk.write(key, object, self.max_variants);
            }
        }
        // Those in demand came first, and must not be pushed out by the rest.
        let fits = pool.size().1 + object.weight() <= pool.capacity()
            && (is_slice || object.content.bytes_held() <= store.max_body(&meta.site, meta.status));
        if fits {
            objects.push(object.clone());
            pool.put(key, objects);
            store.sizing.stored(key, object);
        }
        fits
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        self.store.arrivals.store(None);
    }
}

fn has_more(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        match input.fill_buf() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            filled => return filled.map(|bytes| !bytes.is_empty()),
        }
    }
}

//! One count of every byte that stored and filling responses hold. A charge travels with its bytes,
//! so an evicted body that a client is still reading is still counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

pub struct Budget {
    used: AtomicU64,
    limit: u64,
}

/// Given back when dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: u64,
}

struct Held {
    data: Box<[u8]>,
    _charge: Charge,
}

impl Budget {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { used: 0.into(), limit })
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn is_exceeded(&self) -> bool {
        self.used() > self.limit
    }

    pub fn reserve(self: &Arc<Self>, bytes: u64) -> Option<Charge> {
        let fitting = |used: u64| used.checked_add(bytes).filter(|total| *total <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, fitting).ok()?;
        Some(Charge { budget: self.clone(), bytes })
    }

    /// For what is small and already in memory; eviction makes up for it.
    pub fn charge(self: &Arc<Self>, bytes: u64) -> Charge {
        self.used.fetch_add(bytes, Relaxed);
        Charge { budget: self.clone(), bytes }
    }

    pub fn hold(self: &Arc<Self>, data: Vec<u8>) -> Bytes {
        if data.is_empty() { Bytes::new() } else { self.charge(data.len() as u64).attach(data) }
    }
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Moves up to `bytes` of this charge into one of its own.
    pub fn split(&mut self, bytes: u64) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { budget: self.budget.clone(), bytes }
    }

    pub fn attach(self, data: Vec<u8>) -> Bytes {
        // Shrinking in place would leave the allocator holding the spare room, uncounted.
        let data = if data.capacity() == data.len() { data.into() } else { data[..].into() };
        Bytes::from_owner(Held { data, _charge: self })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

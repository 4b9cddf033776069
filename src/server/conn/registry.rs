//! A list of things that are alive, for a thread that is not their own to look through.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use slab::Slab;

pub struct Registry<T>(Mutex<Slab<Weak<T>>>);

/// Dropping it takes its holder off the list.
pub struct Registration<T> {
    registry: Arc<Registry<T>>,
    key: usize,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Registry<T> {
    pub fn add(self: &Arc<Self>, make: impl FnOnce(Registration<T>) -> T) -> Arc<T> {
        Arc::new_cyclic(|weak| {
            let key = self.0.lock().insert(weak.clone());
            make(Registration { registry: self.clone(), key })
        })
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(|(_, weak)| weak.upgrade()).collect()
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }
}

impl<T> Drop for Registration<T> {
    fn drop(&mut self) {
        self.registry.0.lock().remove(self.key);
    }
}

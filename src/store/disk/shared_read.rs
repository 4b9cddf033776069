//! Requests that want the same key at the same time share one read of its file.

use std::sync::Arc;

use super::{Disk, SharedRead};
use crate::policy::Key;
use crate::store::{Object, Wanted};

/// Takes a read out of the table when its first reader is done or gone.
struct Reading<'a> {
    disk: &'a Disk,
    key: Key,
    read: SharedRead,
}

impl Disk {
    /// As `read`. The flag says whether other requests wanted the key meanwhile.
    pub(in crate::store) async fn read_shared(
        self: &Arc<Self>,
        key: Key,
        wanted: Arc<dyn Wanted>,
    ) -> Option<(Arc<Object>, bool)> {
        let read = self.shared_reads.lock().entry(key).or_default().clone();
        let reading = Reading { disk: self, key, read };
        let began = self.clock.now();
        let mut is_own = false;
        let own_read = || {
            is_own = true;
            self.read(key, wanted.clone(), began)
        };
        match reading.read.get_or_init(own_read).await.clone() {
            // The table and this request hold one reference each.
            found if is_own => Some((found?, Arc::strong_count(&reading.read) > 2)),
            Some(object) if wanted.suits(&object.meta) && self.still_has(key, &object.meta) => {
                Some((object, true))
            }
            // The other request wanted another variant.
            _ => Some((self.read(key, wanted, began).await?, false)),
        }
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        let mut reads = self.disk.shared_reads.lock();
        if reads.get(&self.key).is_some_and(|read| Arc::ptr_eq(read, &self.read)) {
            reads.remove(&self.key);
        }
    }
}

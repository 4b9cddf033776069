//! Reading from the store. `get` answers from memory or from disk. What it reads from disk keeps its lease,
//! so a copy is no more alive or fresh for having moved.

use std::sync::Arc;

use http::StatusCode;

use super::pool::Variants;
use super::{Object, Store, Wanted};
use crate::clock::Time;
use crate::policy::Key;

/// What the store has under one key. Dead objects are included, so check each before using it.
#[derive(Default)]
pub struct Stored {
    variants: Option<Variants>,
    errors: Option<Variants>,
    pub from_disk: Option<Arc<Object>>,
}

pub struct Query<'a> {
    pub site: &'a str,
    pub key: Key,
    /// The disk is read only if nothing in memory suits it.
    pub wanted: Arc<dyn Wanted>,
    /// Whether what is read from disk is offered to memory.
    pub promotes: bool,
    pub max_variants: usize,
    pub now: Time,
}

impl Stored {
    /// The responses below 400, newest first.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.variants.as_deref().unwrap_or_default().iter().chain(&self.from_disk)
    }

    pub fn errors(&self) -> &[Arc<Object>] {
        self.errors.as_deref().unwrap_or_default()
    }

    #[cfg(test)]
    pub fn of(objects: impl IntoIterator<Item = Arc<Object>>) -> Self {
        let (errors, others): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|object| object.meta.is_error());
        let [variants, errors] = [others, errors].map(|objects| Some(Variants::Many(objects.into())));
        Self { variants, errors, from_disk: None }
    }
}

impl Store {
    /// A first look at memory alone, for the hit path. It counts as a request for the key, and to save a
    /// lookup it leaves out stored errors when there is anything else.
    #[inline]
    pub fn peek(&self, site: &str, key: Key) -> Stored {
        let variants = self.requested_variants(site, &key);
        let errors = if variants.is_none() { self.error_variants(&key) } else { None };
        Stored { variants, errors, from_disk: None }
    }

    pub async fn get(&self, query: Query<'_>) -> Stored {
        let Query { site, key, wanted, promotes, max_variants, now } = query;
        let mut stored = self.get_again(site, key, None);
        let answers =
            |object: &Arc<Object>| wanted.suits(&object.meta) && object.meta.check(&self.ledger).is_ok();
        if let Some(disk) = &self.disk
            && !stored.objects().any(answers)
            && disk.may_have(key)
            && let Some((object, was_shared)) = Box::pin(disk.read_shared(key, wanted)).await
        {
            if promotes {
                // A stale copy is wanted in memory because that is where a failed refresh is noted.
                let is_slice = object.meta.status == StatusCode::PARTIAL_CONTENT;
                let is_stale = !is_slice && !object.meta.freshness_as_stored().is_fresh(now);
                self.promote(key, &object, max_variants, was_shared || is_stale);
            }
            stored.from_disk = Some(object);
        }
        stored
    }

    /// Memory as it is now, and the copy that an earlier `get` read, unless its file has been retired since.
    pub fn get_again(&self, site: &str, key: Key, from_disk: Option<&Arc<Object>>) -> Stored {
        let is_there = |object: &&Arc<Object>| self.disk.iter().any(|disk| disk.still_has(key, &object.meta));
        Stored {
            variants: self.variants(site, &key),
            errors: self.error_variants(&key),
            from_disk: from_disk.filter(is_there).cloned(),
        }
    }

    /// False if `get` would surely find nothing. It reads no file.
    pub fn may_have(&self, key: Key) -> bool {
        self.is_in_memory(key) || self.disk.as_ref().is_some_and(|disk| disk.may_have(key))
    }
}

//! Whether a delivery reaches what has changed. A CMS names an entry by its id or its present slug. If no stored page goes by
//! that name, some page may show the entry all the same: the origin may send no tags, or the slug may be new.

use crate::admin::objects::covering;
use crate::admin::state::Admin;
use crate::policy::headers::tags;
use crate::purge::{Purge, Selection};
use crate::store::{Meta, Store};

/// A disk with more files than this takes too long to read, and only memory is searched.
const MAX_FILES: usize = 10_000;

/// The part of a purge that must cover a stored page for the purge to be enough.
pub struct Witness {
    pub purge: Purge,
    /// It names the entry by what no edit changes.
    pub is_stable: bool,
}

/// Ask before the purge is applied. In doubt the answer is no, since purging too much is safe.
pub async fn reaches_a_page(admin: &Admin, witness: Witness) -> bool {
    let Ok((selection, understood)) = witness.purge.resolve(&admin.snapshot.load().config.sites) else {
        return false;
    };
    let now = admin.clock.now();
    let reached = &admin.invalidator.reached;
    if witness.is_stable && reached.has(&understood, now) {
        return true;
    }
    let store = admin.store.clone();
    let is_found =
        tokio::task::spawn_blocking(move || covers_a_page(&store, selection)).await.unwrap_or(false);
    if is_found && witness.is_stable {
        reached.note(&understood, now);
    }
    is_found
}

fn covers_a_page(store: &Store, selection: Selection) -> bool {
    let covers = covering(selection);
    // A 404 or a redirect at a new slug is not the entry's page, and a body that is still being read has every tag.
    let is_covered =
        |meta: &Meta| meta.status.is_success() && !tags::has_every(meta.head.tags()) && covers(meta);
    if store.scan().any(|(_, object)| is_covered(&object.meta) && object.meta.check(&store.ledger).is_ok()) {
        return true;
    }
    let mut is_found = false;
    if store.disk.as_ref().is_some_and(|disk| disk.size().0 <= MAX_FILES) {
        store.each_alive(|_, meta, _| is_found |= is_covered(meta));
    }
    is_found
}

//! Keeps slow visitors from holding a site's slots at the origin. Once more than half of the slots are in use, a
//! response that waits for its reader moves under `max_transfers`. If that is full, some client has to go.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::rank::{BRISK, Class, GREEDY};
use super::survey::Waiting;
use crate::net::Cap;

/// Any reader may keep a response waiting for this long.
const PROMPT: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Site<'a> {
    /// Those with a transfer or a slot, in order, and whether it is a slot.
    holders: Vec<(&'a Waiting, bool)>,
    fetches: Option<Arc<Cap>>,
    uploads_queued: usize,
}

/// Returns the clients to drop, and whether any site's slots are still in demand.
pub fn free_slots(all: &[Waiting]) -> (Vec<&Waiting>, bool) {
    let (mut sites, mut is_crowded) = (HashMap::<*const Cap, Site<'_>>::default(), false);
    for waiting in all {
        let responses = waiting.slots.iter().filter_map(|slot| Some((slot.cap()?, Some(slot))));
        for (cap, slot) in responses.chain(waiting.upload_cap.clone().map(|cap| (cap, None))) {
            let transfers = cap.overflow.as_ref().unwrap_or(&cap);
            let site = sites.entry(Arc::as_ptr(transfers)).or_default();
            site.uploads_queued = transfers.waiting();
            is_crowded |= site.uploads_queued > 0;
            if cap.overflow.is_none() {
                site.holders.push((waiting, false));
            } else if cap.free() * 2 < cap.size() {
                is_crowded = true;
                if waiting.wait.in_all >= PROMPT && slot.is_some_and(|slot| !slot.overflow()) {
                    site.holders.push((waiting, true));
                    site.fetches = Some(cap);
                }
            }
        }
    }
    (sites.values().flat_map(Site::victims).collect(), is_crowded)
}

impl<'a> Site<'a> {
    fn victims(&self) -> Vec<&'a Waiting> {
        let with_turns =
            || self.holders.iter().filter(|(_, has_turn)| *has_turn).map(|(waiting, _)| *waiting);
        let (wanted, half) =
            self.fetches.as_ref().map_or((0, 0), |fetches| (fetches.waiting(), fetches.size() / 2));
        // Slow readers may keep half of the slots, and all of them while nobody else wants one.
        let excess = with_turns().count().saturating_sub(half);
        let worst = if wanted + self.uploads_queued > 0 { Class::Suspect } else { Class::Stalled };
        let holders =
            self.holders.iter().map(|(waiting, _)| *waiting).filter(|waiting| waiting.class <= worst);
        let mut victims: Vec<_> = holders.take(excess + self.uploads_queued).collect();
        let may_go = |it: &&Waiting| {
            it.class == Class::Slow
                && (it.company.ahead_at_address >= GREEDY
                    || (it.wait.since_step >= BRISK && !it.wait.has_kept_up))
        };
        if victims.is_empty() && wanted > 0 {
            victims.extend(with_turns().filter(may_go).take(excess));
        }
        victims
    }
}

//! All that `decide` and `judge` know of a request.

use crate::clock::Time;
use crate::config::Route;
use crate::fetch::Purpose;
use crate::flight::Sharing;
use crate::policy::{Key, Request};

#[derive(Clone, Copy)]
pub struct Requester<'a> {
    pub request: &'a Request,
    pub route: &'a Route,
    pub purpose: &'a Purpose,
    /// Another node sent it here.
    pub from_peer: bool,
    /// Its own fetch would ask another node first.
    pub asks_a_peer: bool,
    /// The URL's last response for this audience could not be shared.
    pub hit_for_miss: bool,
    /// What the last stranger's fetch of the URL showed.
    pub sharing: Sharing,
    pub max_waiters: usize,
    pub waits: &'a Waits,
}

/// When a request arrived, and what it has learned from the flights that it has waited for in vain.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Waits {
    /// The ledger's sequence when it arrived.
    pub arrival: u64,
    pub arrived: Time,
    pub rounds: usize,
    /// Which variant it needs, once a response for some other variant has shown how the URL varies.
    pub group: Option<Key>,
    /// Waiting again would be no use, so it fetches for itself.
    pub alone: bool,
}

impl Requester<'_> {
    /// Whether its own answer may not be stored, so that only a stranger's fetch can fill the store for it.
    pub fn is_personal(&self) -> bool {
        self.request.audience.keeps_own_answer(self.route)
    }

    /// Whether it may cause a fetch whose response is stored.
    pub fn may_fill(&self) -> bool {
        !self.request.only_if_cached && self.request.read_only.is_none()
    }
}

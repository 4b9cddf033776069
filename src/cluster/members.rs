//! Who is in the cluster, and whom to ask for a key. Only the log adds members, so a node that has
//! applied a purge knows everyone who joined before it. Heartbeats only say who can be reached.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::messages::{Card, Position, Status};
use super::peer::Peer;
use super::placement::Owners;
use crate::config::{self, Placement};
use crate::policy::Key;

/// After this long without a heartbeat, a member is sent no requests and no purge waits for it.
const SILENCE: Duration = Duration::from_secs(3);

pub struct Member {
    pub node: String,
    pub card: Card,
    /// Absent for one that lacks the cluster's secret.
    pub peer: Option<Arc<Peer>>,
    pub report: Mutex<Report>,
}

#[derive(Clone, Copy)]
pub struct Report {
    pub position: Position,
    pub serving: bool,
    pub load: usize,
    pub heard: Instant,
    /// When it stops being a member, unless it is heard again.
    pub expires: Instant,
}

/// The members at one moment, by name.
pub struct Members {
    pub all: Vec<Arc<Member>>,
    owners: Owners,
    spares: Owners,
}

impl Member {
    pub fn hear(&self, status: &Status, member_timeout: Duration) {
        let &Status { position, serving, load, .. } = status;
        let now = Instant::now();
        *self.report.lock() = Report { position, serving, load, heard: now, expires: now + member_timeout };
    }

    pub fn is_silent(&self) -> bool {
        self.report.lock().heard.elapsed() > SILENCE
    }

    pub fn state(&self) -> &'static str {
        match &self.peer {
            _ if self.is_silent() => "silent",
            None => "untrusted",
            Some(_) if !self.report.lock().serving => "not-serving",
            Some(peer) if peer.is_down() => "unreachable",
            Some(_) => "up",
        }
    }
}

impl Members {
    pub fn new(mut all: Vec<Arc<Member>>, placement: Placement) -> Self {
        all.sort_by(|a, b| a.node.cmp(&b.node));
        let place = |spare: bool| {
            let chosen = all
                .iter()
                .enumerate()
                .filter(|(_, member)| member.card.spare == spare && member.peer.is_some());
            let weight = |member: &Member| member.card.weight.clamp(1, config::Cluster::MAX_WEIGHT);
            Owners::new(placement, chosen.map(|(index, member)| (index, &*member.node, weight(member))))
        };
        Self { owners: place(false), spares: place(true), all }
    }

    pub fn named(&self, node: &str) -> Option<&Arc<Member>> {
        self.all.binary_search_by(|member| member.node.as_str().cmp(node)).ok().map(|index| &self.all[index])
    }

    pub fn shares(&self) -> Vec<f64> {
        self.owners.shares(self.all.len())
    }

    /// The first two who are `usable`: the key's owner, a spare, and then the owner's successors.
    pub fn choices(&self, key: Key, usable: impl Fn(&Member) -> bool) -> SmallVec<[&Member; 2]> {
        let mut owners = self.owners.walk(key);
        let in_order = owners.next().into_iter().chain(self.spares.walk(key)).chain(owners);
        in_order.map(|index| &*self.all[index]).filter(|member| usable(member)).take(2).collect()
    }
}

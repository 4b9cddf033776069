//! What every fetch is handed.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use http::HeaderValue;
use tokio_util::task::TaskTracker;

use super::RequestContext;
use crate::clock::{Clock, Time};
use crate::cluster::Cluster;
use crate::cpu::CpuPool;
use crate::flight::{HitForMiss, Sharing, SharingNotes};
use crate::observe::Counters;
use crate::policy::Request;
use crate::policy::headers::fields;
use crate::purge::{Confirmation, Purges};
use crate::store::{RecentKeys, Store};

const UNSLICEABLE_SECONDS: u64 = 600;

pub struct Fetcher {
    pub store: Arc<Store>,
    pub(super) cluster: Option<Arc<Cluster>>,
    pub(super) clock: Clock,
    pub(super) counters: Arc<Counters>,
    pub cpu: Arc<CpuPool>,
    pub hit_for_miss: HitForMiss,
    pub(super) sharing: SharingNotes,
    /// URLs whose last body, of unknown length, turned out too large.
    pub(super) too_large: HitForMiss,
    /// URLs whose last body turned out unfit to store, once its head had gone.
    pub(super) unreadable: HitForMiss,
    /// Files for which the origin has lately answered with something else than the slice that was asked for.
    pub(super) unsliceable: RecentKeys,
    /// This process's or its cluster's name in `CDN-Loop`.
    pub name: HeaderValue,
    /// How many fills go on with nobody reading.
    pub(super) detached_fills: AtomicUsize,
    /// Has a token for each open tunnel.
    pub(super) tunnels: TaskTracker,
}

impl Fetcher {
    pub fn new(
        store: Arc<Store>,
        cluster: Option<Arc<Cluster>>,
        clock: Clock,
        counters: Arc<Counters>,
        cpu: Arc<CpuPool>,
    ) -> Arc<Self> {
        let id = cluster
            .as_ref()
            .map_or_else(|| format!("{:016x}", fastrand::u64(..)), |cluster| cluster.loop_id());
        Arc::new(Self {
            store,
            cluster,
            clock,
            counters,
            cpu,
            hit_for_miss: HitForMiss::default(),
            sharing: SharingNotes::default(),
            tunnels: TaskTracker::new(),
            too_large: HitForMiss::default(),
            unreadable: HitForMiss::default(),
            unsliceable: RecentKeys::new(1 << 12, UNSLICEABLE_SECONDS),
            name: fields::text_value(format!("selvedge; id={id}")),
            detached_fills: 0.into(),
        })
    }

    #[inline]
    pub fn purges(&self) -> Purges<'_> {
        let confirmation =
            self.cluster.as_ref().map_or(Confirmation::ALONE, |cluster| cluster.confirmation());
        Purges { ledger: &self.store.ledger, confirmation }
    }

    /// Whether a fetch for this call would ask another node before the origin.
    pub fn asks_a_peer(&self, context: &RequestContext) -> bool {
        let Some(cluster) = &self.cluster else { return false };
        !context.is_from_peer()
            && !context.purpose.is_slice()
            && context.route().coalesce
            && !cluster.peers_for(context.request.key).is_empty()
            && !context.is_for_own_file()
    }

    pub fn sharing_of(&self, request: &Request, now: Time) -> Sharing {
        self.sharing.get(request, self.store.ledger.sequence(), now)
    }

    pub fn was_too_large(&self, request: &Request) -> bool {
        self.too_large.is_set(request, self.clock.now())
    }
}

//! Each site's own counters. They go by its name, so they outlive a reload.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::{Count, Counters, Gauge, Latency, Timeline};

pub struct SiteCounters {
    pub name: Arc<str>,
    pub own: Counters,
    pub timeline: Timeline,
    edge: Arc<Counters>,
}

pub struct CountersBySite {
    pub edge: Arc<Counters>,
    threads: usize,
    by_name: RwLock<HashMap<Arc<str>, Arc<SiteCounters>>>,
}

/// A request that counts as waiting until this is dropped.
pub struct Waiting<'a>(&'a SiteCounters);

impl SiteCounters {
    /// Counts for the site and for the whole edge.
    pub fn add(&self, count: Count, amount: u64) {
        self.own.add(count, amount);
        self.edge.add(count, amount);
    }

    pub fn observe(&self, latency: Latency, took: Duration) {
        self.own.observe(latency, took);
        self.edge.observe(latency, took);
    }

    pub fn waiting(&self) -> Waiting<'_> {
        self.shift_waiting(1);
        Waiting(self)
    }

    fn shift_waiting(&self, amount: i64) {
        self.own.shift(Gauge::Waiting, amount);
        self.edge.shift(Gauge::Waiting, amount);
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.shift_waiting(-1);
    }
}

impl CountersBySite {
    pub fn new(edge: Arc<Counters>, threads: usize) -> Self {
        Self { edge, threads, by_name: RwLock::default() }
    }

    pub fn named(&self, name: &Arc<str>) -> Arc<SiteCounters> {
        if let Some(known) = self.by_name.read().get(name) {
            return known.clone();
        }
        let own = Counters::new(self.threads);
        let timeline = Timeline::default();
        let edge = self.edge.clone();
        let mut by_name = self.by_name.write();
        by_name
            .entry(name.clone())
            .or_insert_with(|| Arc::new(SiteCounters { name: name.clone(), own, timeline, edge }))
            .clone()
    }

    /// Drops those of sites that no configuration has and that have nothing in memory.
    pub fn forget_unused(&self) {
        self.by_name
            .write()
            .retain(|_, site| Arc::strong_count(site) > 1 || site.own.gauge(Gauge::Objects) > 0);
    }
}

//! What the pipeline is made of.

use std::sync::Arc;
use std::sync::atomic::AtomicU16;

use super::auth::proving::Prover;
use super::auth::verifier::Verifier;
use super::hot_pages::HotPages;
use super::pass::forward::Forwarder;
use super::pass::reads::Reads;
use super::readers::Readers;
use crate::cache::Cache;
use crate::deliver::Deliverer;
use crate::fetch::LoginChecks;
use crate::invalidate::Invalidator;
use crate::observe::Top;

pub struct Proxy {
    pub cache: Arc<Cache>,
    pub top: Top,
    pub reads: Reads,
    pub(super) readers: Readers,
    pub(super) hot_pages: HotPages,
    pub(super) prover: Prover,
    pub(super) forwarder: Arc<Forwarder>,
    pub(super) deliverer: Deliverer,
    /// Where `tls.redirect_http` sends visitors.
    pub https_port: AtomicU16,
}

impl Proxy {
    pub fn new(cache: Arc<Cache>, invalidator: Arc<Invalidator>) -> Arc<Self> {
        Arc::new(Self {
            top: Top::default(),
            reads: Reads::default(),
            readers: Readers::default(),
            hot_pages: HotPages::default(),
            prover: Prover {
                verifier: Verifier::new(cache.fetcher.cpu.clone()),
                checks: LoginChecks::default(),
            },
            forwarder: Arc::new(Forwarder::new(cache.clone(), invalidator)),
            deliverer: Deliverer::new(cache.clone()),
            cache,
            https_port: 443.into(),
        })
    }
}

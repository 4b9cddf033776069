//! Reading the file again. A bad one changes nothing, and reloads take turns.

use std::sync::{Arc, OnceLock, Weak};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::listeners::{Listeners, Switched};
use crate::admin::{Changes, Unapplied};
use crate::config::{Config, ConfigError, HostIndex, Orphans, Site};
use crate::invalidate::Invalidator;
use crate::origin::{ConfigSnapshot, OriginDeps, Origins};
use crate::tls::{self, Certificates};

pub struct Reloader {
    pub snapshot: Arc<ArcSwap<ConfigSnapshot>>,
    /// They are made after this is, and they lead to it.
    pub listeners: Arc<OnceLock<Weak<Listeners>>>,
    pub certificates: Arc<Certificates>,
    pub peer_certificates: Arc<Certificates>,
    pub deps: OriginDeps,
    pub invalidator: Arc<Invalidator>,
    pub turn: Mutex<()>,
    pub unapplied: Arc<Mutex<Option<Unapplied>>>,
}

impl Reloader {
    /// Says what the file changes, and if `applies` puts it in force.
    pub fn reload(&self, applies: bool) -> Result<Changes, ConfigError> {
        let _turn = self.turn.lock();
        let outcome = self.read_again(applies).inspect_err(|error| tracing::warn!("not reloaded: {error}"));
        if applies && self.snapshot.load().config.has_file() {
            *self.unapplied.lock() = match &outcome {
                Ok(changes) if changes.needs_restart.is_empty() => None,
                Ok(changes) => Some(Unapplied::UntilRestart(changes.needs_restart.clone())),
                Err(error) => Some(Unapplied::Everything(error.to_string())),
            };
        }
        outcome
    }

    fn read_again(&self, applies: bool) -> Result<Changes, ConfigError> {
        let running = self.snapshot.load_full();
        let mut config = running.config.read_again()?;
        let peer_certificates = match &config.cluster {
            Some(cluster) if config.cluster == running.config.cluster => Some(cluster.peer_certificates()),
            _ => None,
        };
        let needs_restart =
            config.keep_fixed_settings(&running.config).into_iter().map(String::from).collect();
        config.tls.acme.iter().try_for_each(tls::check_writable).map_err(ConfigError)?;
        let earlier = running.config.lineage();
        config.inherit(&earlier);
        let mut changes =
            Changes { needs_restart, emptied: config.emptied_since(&running.config), ..Changes::default() };
        if !applies {
            return Ok(changes);
        }
        let listeners = self.listeners.get().and_then(Weak::upgrade);
        let listeners = listeners.ok_or_else(|| ConfigError("this process is not serving".into()))?;
        let bound = listeners.bind(&config).map_err(|error| ConfigError(error.to_string()))?;
        if let Some(files) = peer_certificates {
            self.peer_certificates.set_files(&files, &HostIndex::default());
        }
        self.certificates.set_files(&config.tls.certs, &config.sites.hosts);
        let orphans = config.orphans_since(&earlier);
        if orphans.is_empty() {
            keep_routes(&self.invalidator, &config);
        }
        let origins = Origins::new(&config, Some(&running.origins), &self.deps);
        let snapshot = Arc::new(ConfigSnapshot { config, origins });
        self.learn_paths(&snapshot, &running.config);
        match bound.switch(&snapshot.config, || self.snapshot.store(snapshot.clone())) {
            Ok(Switched { opened, closed }) => (changes.opened, changes.closed) = (opened, closed),
            Err(error) => changes.needs_restart.push(format!("listen ({error})")),
        }
        changes.closed.iter().for_each(|port| tracing::info!("closed: {port}"));
        changes.opened.iter().for_each(|port| tracing::info!("{port}"));
        if !orphans.is_empty() {
            self.drop_orphans(orphans);
        }
        match changes.needs_restart.join(", ") {
            none if none.is_empty() => tracing::info!("reloaded"),
            names => tracing::warn!("reloaded, but these need a restart to change: {names}"),
        }
        changes.emptied.iter().for_each(|part| tracing::warn!("the reload has emptied {part}"));
        Ok(changes)
    }

    /// The disk keeps the earlier routes until the purge is durable, so that after a crash the next start repeats it.
    fn drop_orphans(&self, orphans: Orphans) {
        let durable = self.invalidator.drop_orphans(orphans);
        let (invalidator, snapshot) = (self.invalidator.clone(), self.snapshot.clone());
        tokio::spawn(async move {
            // The journal reports its own faults.
            if durable.await.is_ok() {
                keep_routes(&invalidator, &snapshot.load().config);
            }
        });
    }

    /// `unknown_path_share` is likely to be set during a scan, when the real pages are stored and so not fetched.
    fn learn_paths(&self, snapshot: &ConfigSnapshot, before: &Config) {
        let has_share = |site: &Site| site.limits.unknown_path_slots.is_some();
        let is_new = |site: &Site| has_share(site) && !before.sites.named(&site.name).is_some_and(has_share);
        if !snapshot.config.sites.all.iter().any(is_new) {
            return;
        }
        for (_, object) in self.invalidator.store.scan() {
            snapshot.learn_stored_path(&object.meta);
        }
    }
}

fn keep_routes(invalidator: &Invalidator, config: &Config) {
    if let Some(disk) = &invalidator.store.disk {
        disk.keep_routes(&config.lineage());
    }
}

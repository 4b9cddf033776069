//! Reading the file again. A bad one changes nothing, and reloads take turns.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::clock::Clock;
use crate::config::ConfigError;
use crate::observe::Counters;
use crate::origin::{ConfigSnapshot, Origins};
use crate::server::Certificates;

pub struct Reloader {
    pub snapshot: Arc<ArcSwap<ConfigSnapshot>>,
    pub certificates: Arc<Certificates>,
    pub peer_certificates: Arc<Certificates>,
    pub clock: Clock,
    pub counters: Arc<Counters>,
    pub turn: Mutex<()>,
}

impl Reloader {
    /// Returns the changed settings that need a restart.
    pub fn reload(&self) -> Result<Vec<&'static str>, ConfigError> {
        let _turn = self.turn.lock();
        let running = self.snapshot.load_full();
        let mut config =
            running.config.read_again().inspect_err(|error| tracing::warn!("not reloaded: {error}"))?;
        if let Some(cluster) = &config.cluster
            && config.cluster == running.config.cluster
        {
            self.peer_certificates.set_files(&cluster.peer_certificates());
        }
        let needs_restart = config.keep_fixed_settings(&running.config);
        self.certificates.set_files(&config.tls.certs);
        let origins = Origins::new(&config, Some(&running.origins), &self.clock, &self.counters);
        self.snapshot.store(Arc::new(ConfigSnapshot { config, origins }));
        match needs_restart.join(", ") {
            none if none.is_empty() => tracing::info!("reloaded"),
            names => tracing::warn!("reloaded, but these need a restart to change: {names}"),
        }
        Ok(needs_restart)
    }
}

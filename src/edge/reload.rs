//! Reading the file again. A bad one changes nothing, and reloads take turns.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::admin::Changes;
use crate::config::ConfigError;
use crate::origin::{ConfigSnapshot, Origins, Surroundings};
use crate::server::{self, Certificates};
use crate::store::disk::Disk;

pub struct Reloader {
    pub snapshot: Arc<ArcSwap<ConfigSnapshot>>,
    pub certificates: Arc<Certificates>,
    pub peer_certificates: Arc<Certificates>,
    pub surroundings: Surroundings,
    pub disk: Option<Arc<Disk>>,
    pub turn: Mutex<()>,
}

impl Reloader {
    /// Says what the file changes, and if `applies` puts it in force.
    pub fn reload(&self, applies: bool) -> Result<Changes, ConfigError> {
        let _turn = self.turn.lock();
        let running = self.snapshot.load_full();
        let mut config =
            running.config.read_again().inspect_err(|error| tracing::warn!("not reloaded: {error}"))?;
        let peer_certificates = match &config.cluster {
            Some(cluster) if config.cluster == running.config.cluster => Some(cluster.peer_certificates()),
            _ => None,
        };
        let needs_restart = config.keep_fixed_settings(&running.config);
        config
            .tls
            .acme
            .iter()
            .try_for_each(server::check_writable)
            .map_err(ConfigError)
            .inspect_err(|error| tracing::warn!("not reloaded: {error}"))?;
        config.inherit(&running.config.lineage());
        let changes = Changes { needs_restart, emptied: config.emptied_since(&running.config) };
        if !applies {
            return Ok(changes);
        }
        peer_certificates.inspect(|files| self.peer_certificates.set_files(files));
        self.certificates.set_files(&config.tls.certs);
        self.disk.iter().for_each(|disk| disk.keep_routes(&config.lineage()));
        let origins = Origins::new(&config, Some(&running.origins), &self.surroundings);
        self.snapshot.store(Arc::new(ConfigSnapshot { config, origins }));
        match changes.needs_restart.join(", ") {
            none if none.is_empty() => tracing::info!("reloaded"),
            names => tracing::warn!("reloaded, but these need a restart to change: {names}"),
        }
        changes
            .emptied
            .iter()
            .for_each(|part| tracing::warn!("the reload has changed the keys of {part}, and so emptied it"));
        Ok(changes)
    }
}

//! Reading the file again. A bad one changes nothing, and reloads take turns.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::cache::Cache;
use crate::config::ConfigError;
use crate::server::Certificates;

/// The function returns the changed settings that need a restart.
pub fn reloader(
    cache: Arc<Cache>,
    certificates: Arc<Certificates>,
    peer_certificates: Arc<Certificates>,
) -> impl Fn() -> Result<Vec<&'static str>, ConfigError> {
    let turn = Mutex::new(());
    move || {
        let _turn = turn.lock();
        let running = cache.snapshot.load_full();
        let mut config =
            running.config.read_again().inspect_err(|error| tracing::warn!("not reloaded: {error}"))?;
        if let Some(cluster) = &config.cluster
            && config.cluster == running.config.cluster
        {
            peer_certificates.set_files(&cluster.peer_certificates());
        }
        let needs_restart = config.keep_fixed_settings(&running.config);
        certificates.set_files(&config.tls.certs);
        cache.reconfigure(config);
        match needs_restart.join(", ") {
            none if none.is_empty() => tracing::info!("reloaded"),
            names => tracing::warn!("reloaded, but these need a restart to change: {names}"),
        }
        Ok(needs_restart)
    }
}

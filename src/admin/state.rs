//! What every route of the admin API is handed.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use axum::Json;
use axum::extract::State;
use serde_json::Value;

use super::error::ApiError;
use crate::cache::Cache;
use crate::config::ConfigError;
use crate::invalidate::Handled;

pub struct Admin {
    pub cache: Arc<Cache>,
    pub ready: AtomicBool,
    pub started: Instant,
    /// Stands in for a host when a site has none.
    pub public_address: std::net::SocketAddr,
    /// Reads the file again, and names the changed settings that need a restart. It blocks.
    pub reload: Box<dyn Fn() -> Result<Vec<&'static str>, ConfigError> + Send + Sync>,
}

/// Who sent a request; the server puts it in the request's extensions.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

pub type Shared = State<Arc<Admin>>;
pub type Reply = Result<Json<Value>, ApiError>;

impl Admin {
    /// Puts a refused purge on the record.
    pub(super) fn refused(&self, source: &str, error: ApiError) -> ApiError {
        let is_known = matches!(error.status.as_u16(), 400 | 503);
        let result = if is_known { Handled::Refused } else { Handled::Unauthorised };
        self.cache.invalidator.refuse_as(result, source, error.message.clone());
        error
    }
}

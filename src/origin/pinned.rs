//! Origin connections that belong to one client's connection. NTLM and Negotiate log in the connection and not
//! the request, so such a connection must never serve anyone else. It closes when the client's does.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Backend;
use super::transport::Connection;

/// One client may be logged in at this many origins at once.
const MAX_ORIGINS: usize = 8;

#[derive(Default)]
pub struct Pinned(Mutex<Vec<(Arc<Backend>, Connection)>>);

impl Pinned {
    /// The position in `backends` of one that it has a connection to.
    pub(super) fn position(&self, backends: &[Arc<Backend>]) -> Option<usize> {
        let held = self.0.lock();
        backends.iter().position(|backend| held.iter().any(|(other, _)| Arc::ptr_eq(backend, other)))
    }

    pub(super) async fn take(&self, backend: &Arc<Backend>) -> Option<Connection> {
        let (_, mut connection) =
            self.0.lock().extract_if(.., |(other, _)| Arc::ptr_eq(backend, other)).next()?;
        connection.ready().await.then_some(connection)
    }

    pub(super) fn put(&self, backend: Arc<Backend>, connection: Connection) {
        let mut held = self.0.lock();
        held.retain(|(other, _)| !Arc::ptr_eq(&backend, other));
        held.insert(0, (backend, connection));
        held.truncate(MAX_ORIGINS);
    }
}

//! The one error of starting an edge.

use std::io;

/// Why an edge could not start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
#[non_exhaustive]
pub struct StartError(pub(super) String);

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self(format!("cannot start: {error}"))
    }
}

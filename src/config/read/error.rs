//! The one error of reading a configuration.

/// A mistake in a configuration. Its message names the file, line and key, and what would be right.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
#[non_exhaustive]
pub struct ConfigError(pub(crate) String);

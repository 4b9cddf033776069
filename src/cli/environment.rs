//! What the commands take from their surroundings: the token and the default file.

use std::path::{Path, PathBuf};

use crate::config::{Secret, values};

pub const DEFAULT_FILE: &str = "edge.toml";

/// Not a flag, since other users can read a command line. An empty variable counts as unset.
pub fn admin_token() -> Option<Secret> {
    values::secret(&std::env::var("SELVEDGE_ADMIN_TOKEN").ok()?).ok()
}

pub fn default_file() -> Option<PathBuf> {
    Path::new(DEFAULT_FILE).exists().then(|| DEFAULT_FILE.into())
}

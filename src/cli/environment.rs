//! What the commands take from their surroundings: the token and the default file.

use std::path::{Path, PathBuf};

use crate::config::{Overrides, Secret, values};

pub const DEFAULT_FILE: &str = "edge.toml";
/// What the systemd service and the image serve.
pub const SERVICE_FILE: &str = "/etc/selvedge/edge.toml";

/// Not a flag, since other users can read a command line. An empty variable counts as unset.
pub fn admin_token() -> Option<Secret> {
    values::secret(&std::env::var("SELVEDGE_ADMIN_TOKEN").ok()?).ok()
}

/// What a command other than `serve` reads a file with.
pub fn token_override() -> Overrides {
    Overrides { admin_token: admin_token(), ..Overrides::default() }
}

pub fn default_file() -> Option<PathBuf> {
    Path::new(DEFAULT_FILE).exists().then(|| DEFAULT_FILE.into())
}

pub fn service_file() -> Option<PathBuf> {
    Path::new(SERVICE_FILE).exists().then(|| SERVICE_FILE.into())
}

/// Whether a file lies in the service's folder, or below it.
pub fn is_for_service(file: &Path) -> bool {
    let folder = Path::new(SERVICE_FILE).parent().unwrap_or(Path::new("/"));
    std::path::absolute(file).is_ok_and(|file| file.starts_with(folder))
}

//! `state_dir` has a folder for each directory URL. Files are replaced by rename, so a crash leaves the old or the new.
//!
//! | File | Holds |
//! |---|---|
//! | `account.json` | The account and its key |
//! | `<name>.pem` | The key and then the chain. A wildcard's `*` is written `_wildcard`. |
//! | `limits.json` | The waits that the authority has asked for, and recent orders on demand |
//! | `dns/<value>` | The name of a TXT record that has yet to be cleaned up |

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::limits::Limits;
use crate::config::Config;
use crate::config::tls::Acme;
use crate::tls::Certificates;
use crate::tls::certificate::Issued;
use crate::tls::names::Source;

/// An edge that could keep nothing would order again at each start, until the authority's rate limit stopped it.
pub fn check_writable(acme: &Acme) -> Result<(), String> {
    let saved = save(&folder(acme).join("directory.txt"), acme.directory.as_bytes());
    saved.map_err(|error| format!("{error}; set tls.acme.state_dir to a folder that the edge can write"))
}

/// Apart for each authority, so that a staging certificate is not kept after the switch to production.
pub fn folder(acme: &Acme) -> PathBuf {
    let name = acme.directory.trim_start_matches("https://");
    acme.state_dir.join(name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-', "_"))
}

pub fn certificate_path(acme: &Acme, name: &str) -> PathBuf {
    folder(acme).join(format!("{}.pem", name.replace('*', "_wildcard")))
}

pub fn read_certificate(acme: &Acme, name: &str) -> Option<Arc<Issued>> {
    Issued::new(name, &acme.directory, std::fs::read_to_string(certificate_path(acme, name)).ok()?).ok()
}

/// The names that have a file, other than wildcards.
pub fn saved_names(acme: &Acme) -> impl Iterator<Item = String> {
    let files = std::fs::read_dir(folder(acme)).into_iter().flatten().flatten();
    files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".pem")?.to_owned()))
}

/// Puts the listed names' certificates in use. Call it before accepting, so that no handshake finds one missing.
pub fn load_saved(config: &Config, certificates: &Certificates) {
    let Some(acme) = &config.tls.acme else { return };
    for name in acme.names(&config.sites).iter().filter(|name| !certificates.file_covers(name)) {
        if let Some(issued) = read_certificate(acme, name) {
            certificates.set_issued(name, Source::Listed, issued);
        }
    }
}

pub fn limits_path(acme: &Acme) -> PathBuf {
    folder(acme).join("limits.json")
}

pub fn read_limits(acme: &Acme) -> Limits {
    let path = limits_path(acme);
    let Ok(saved) = std::fs::read(&path) else { return Limits::default() };
    serde_json::from_slice(&saved).unwrap_or_else(|error| {
        tracing::warn!("cannot read {}: {error}; the authority's waits are forgotten", path.display());
        Limits::default()
    })
}

/// As `save`, off the calling thread.
pub async fn save_in_background(path: PathBuf, contents: Vec<u8>) -> Result<(), String> {
    let saved = tokio::task::spawn_blocking(move || save(&path, &contents)).await;
    saved.unwrap_or_else(|error| Err(error.to_string()))
}

pub fn save(path: &Path, contents: &[u8]) -> Result<(), String> {
    let write = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let draft = path.with_added_extension("new");
        let mut file =
            std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(contents)?;
        file.sync_all()?;
        std::fs::rename(draft, path)
    };
    write().map_err(|error| format!("cannot write {}: {error}", path.display()))
}

//! `state_dir` has a folder for each directory URL, holding `account.json` and a `<host>.pem` with
//! the key and then the chain. Files are replaced by rename, so a crash leaves the old or the new.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::config::tls::Acme;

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
    folder(acme).join(format!("{name}.pem"))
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

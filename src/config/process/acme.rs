//! `[tls.acme]`: which authority gives certificates, and for which names.

use std::path::PathBuf;
use std::time::Duration;

use rustls::pki_types::CertificateDer;

use crate::config::read::pem::read_certificates;
use crate::config::read::table::{Result, Table};
use crate::config::read::values;
use crate::config::{OriginUrl, Sites};

#[derive(Clone, Debug, PartialEq)]
pub struct Acme {
    pub contact: Option<String>,
    pub state_dir: PathBuf,
    pub directory: String,
    /// Roots for a private directory's own certificate.
    pub ca: Vec<CertificateDer<'static>>,
    /// When absent, renewal starts with a third of the lifetime left.
    pub renew_before: Option<Duration>,
}

impl Acme {
    /// The hosts that an HTTP challenge can prove, which leaves out wildcards and addresses.
    pub fn names(sites: &Sites) -> Vec<String> {
        let provable =
            |host: &&String| !host.starts_with(['*', '[']) && host.parse::<std::net::IpAddr>().is_err();
        sites.all.iter().flat_map(|site| &site.hosts).filter(provable).cloned().collect()
    }

    /// What is wrong with it beside these sites.
    pub(super) fn fault(&self, sites: &Sites) -> Option<&'static str> {
        Self::names(sites)
            .is_empty()
            .then_some(r#"needs a name to certify; give a site hosts = ["example.com"]"#)
    }

    pub(super) fn read(mut table: Table<'_>) -> Result<Option<Self>> {
        let path = table.path_parser();
        let contact = |text: &str| match text.trim_start_matches("mailto:") {
            address if address.contains('@') => Ok(format!("mailto:{address}")),
            _ => Err(format!(r#"{text:?} is not an address, such as "mailto:ops@example.com""#)),
        };
        let directory =
            |text: &str| OriginUrl::parse_with_target(text).map(|(at, path)| format!("{at}{path}"));
        let acme = Self {
            contact: table.get("contact", contact)?,
            state_dir: table
                .get("state_dir", &path)?
                .unwrap_or_else(|| default_state_dir(path("acme").unwrap_or_default())),
            directory: table
                .get("directory", directory)?
                .unwrap_or_else(|| instant_acme::LetsEncrypt::Production.url().to_owned()),
            ca: table.get("ca", |text| read_certificates(&path(text)?))?.unwrap_or_default(),
            renew_before: table.get("renew_before", values::timeout)?,
        };
        table.finish()?;
        Ok(table.is_present().then_some(acme))
    }
}

/// systemd and the container image name a writable folder in `STATE_DIRECTORY`. State that is already beside the file stays there.
fn default_state_dir(beside_file: PathBuf) -> PathBuf {
    let given =
        std::env::var_os("STATE_DIRECTORY").and_then(|folders| std::env::split_paths(&folders).next());
    match given {
        Some(folder) if folder.is_absolute() && !beside_file.exists() => folder.join("acme"),
        _ => beside_file,
    }
}

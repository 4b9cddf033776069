//! A certificate and its key as edge.toml names them. They are read with the file, so that `check` finds a bad one.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

use super::pem::read_certified_key;
use super::table::{Result, Table};
use super::values;
use crate::config::ConfigError;

#[derive(Clone, Debug)]
pub struct CertificateFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// What the files held when the configuration was read.
    pub loaded: Arc<CertifiedKey>,
    /// If it is one site's, that site's hosts. It is then shown for no others, whatever names it has.
    pub only_for: Vec<String>,
}

impl CertificateFiles {
    pub fn read(mut table: Table<'_>) -> Result<Self> {
        let cert = table.get("cert", table.path_parser())?;
        let key = table.get("key", table.path_parser())?;
        table.finish()?;
        let cert = table.require("cert", cert, r#""site.pem""#)?;
        let key = table.require("key", key, r#""site.key""#)?;
        let loaded = read_certified_key(&cert, &key).map_err(|message| table.error("cert", message))?;
        Ok(Self { cert, key, loaded, only_for: vec![] })
    }

    pub fn may_be_shown_for(&self, name: &str) -> bool {
        self.only_for.is_empty() || values::covers_host(&self.only_for, name)
    }

    /// A site with no `hosts` takes any name, and so does its certificate.
    pub fn read_for_site(table: Table<'_>, hosts: &[String]) -> Result<Self> {
        let place = table.place().unwrap_or_default();
        let files = Self { only_for: hosts.to_vec(), ..Self::read(table)? };
        let names = names_in(&files.loaded);
        let overlaps = |name: &String| {
            values::covers_host(hosts, name)
                || hosts.iter().any(|host| values::covers_host(std::slice::from_ref(name), host))
        };
        if hosts.is_empty() || names.iter().any(overlaps) {
            return Ok(files);
        }
        let names = if names.is_empty() { "no host".into() } else { names.join(", ") };
        Err(ConfigError(format!(
            "{place}: `site.cert`: {} is for {names}, and this site's hosts are {}; name the site's own certificate",
            files.cert.display(),
            hosts.join(", ")
        )))
    }
}

/// The same files, whatever they hold now.
impl PartialEq for CertificateFiles {
    fn eq(&self, other: &Self) -> bool {
        (&self.cert, &self.key) == (&other.cert, &other.key)
    }
}

/// The host names that a certificate is for, in lower case.
pub fn names_in(key: &CertifiedKey) -> Vec<String> {
    let leaf = key.cert.first().and_then(|der| x509_parser::parse_x509_certificate(der).ok());
    let alternatives = leaf.as_ref().and_then(|(_, leaf)| leaf.subject_alternative_name().ok()?);
    let names = alternatives.iter().flat_map(|extension| &extension.value.general_names);
    names
        .filter_map(|name| {
            if let GeneralName::DNSName(name) = name { Some(name.to_ascii_lowercase()) } else { None }
        })
        .collect()
}

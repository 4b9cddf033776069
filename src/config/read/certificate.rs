//! A certificate and its key as edge.toml names them. They are read with the file, so that `check` finds a bad one.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

use super::pem::{read_certificates, read_certified_key};
use super::table::{Parsed, Result, Table};
use super::values;
use crate::config::ConfigError;

#[derive(Clone, Debug)]
pub struct CertificateFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// What the files held when the configuration was read.
    pub loaded: Arc<CertifiedKey>,
    /// Given if it is one site's. It is then shown for no other site's hosts, whatever names it has.
    pub owner: Option<Owner>,
}

#[derive(Clone, Debug)]
pub struct Owner {
    /// Its position in `Sites::all`.
    pub site: usize,
    hosts: Vec<String>,
}

impl CertificateFiles {
    pub fn read(mut table: Table<'_>) -> Result<Self> {
        let cert = table.get("cert", table.path_parser())?;
        let key = table.get("key", table.path_parser())?;
        table.finish()?;
        let cert = table.require("cert", cert, r#""site.pem""#)?;
        let key = table.require("key", key, r#""site.key""#)?;
        read_certificates(&cert).map_err(|message| table.error("cert", message))?;
        let loaded = read_certified_key(&cert, &key).map_err(|message| table.error("key", message))?;
        Ok(Self { cert, key, loaded, owner: None })
    }

    pub fn read_for_site(table: Table<'_>, site: usize, hosts: &[String]) -> Result<Self> {
        let place = table.place().unwrap_or_default();
        let files = Self { owner: Some(Owner { site, hosts: hosts.to_vec() }), ..Self::read(table)? };
        files
            .check_names(&files.loaded)
            .map_err(|mistake| ConfigError(format!("{place}: `site.cert`: {mistake}")))?;
        Ok(files)
    }

    /// What the files hold now. This blocks.
    pub fn read_again(&self) -> Parsed<Arc<CertifiedKey>> {
        let key = read_certified_key(&self.cert, &self.key)?;
        self.check_names(&key).map(|()| key)
    }

    /// A site's certificate must be for one of its hosts. A site with no `hosts` takes any name.
    fn check_names(&self, key: &CertifiedKey) -> Parsed<()> {
        let Some(Owner { hosts, .. }) = &self.owner else { return Ok(()) };
        let names = names_in(key);
        if hosts.is_empty()
            || names.iter().any(|name| values::covers_host(hosts, name))
            || hosts.iter().any(|host| covers(&names, host))
        {
            return Ok(());
        }
        let names = if names.is_empty() { "no host".into() } else { names.join(", ") };
        Err(format!(
            "{} is for {names}, and this site's hosts are {}; give the site's own certificate",
            self.cert.display(),
            hosts.join(", ")
        ))
    }
}

/// The same files, whatever they hold now.
impl PartialEq for CertificateFiles {
    fn eq(&self, other: &Self) -> bool {
        (&self.cert, &self.key) == (&other.cert, &other.key)
    }
}

/// Whether a client accepts a certificate with these names for `host`. A wildcard stands for one label.
pub fn covers(names: &[String], host: &str) -> bool {
    let parent = host.split_once('.').map(|(_, parent)| parent);
    names.iter().any(|name| name == host || (parent.is_some() && name.strip_prefix("*.") == parent))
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

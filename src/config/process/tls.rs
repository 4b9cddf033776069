//! `[tls]`: certificates are read with the file, so that `check` finds a bad one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::sign::CertifiedKey;

pub use super::acme::{Acme, DnsHook, OnDemand};
use crate::config::read::pem::read_certified_key;
use crate::config::read::table::{Result, Table};
use crate::config::read::values;
use crate::config::{Listen, Sites};

#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub listen: Vec<Listen>,
    pub certs: Vec<CertificateFiles>,
    pub acme: Option<Acme>,
    pub redirect_http: bool,
    pub http3: bool,
    /// How often certificate files are read again, and ACME certificates checked for renewal.
    pub refresh_interval: Duration,
}

#[derive(Clone, Debug)]
pub struct CertificateFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// What the files held when the configuration was read.
    pub loaded: Arc<CertifiedKey>,
}

impl Tls {
    pub fn read(mut table: Table<'_>, sites: &Sites) -> Result<Self> {
        let folder = table.folder();
        let listen = table.list("listen", |text| Listen::parse(text, folder))?;
        let certs =
            table.tables("certs")?.into_iter().map(CertificateFiles::read).collect::<Result<Vec<_>>>()?;
        let acme = Acme::read(table.table("acme")?)?;
        let redirect_http = table.get("redirect_http", values::flag)?.unwrap_or(false);
        let http3 = table.get("http3", values::flag)?.unwrap_or(false);
        let refresh_interval =
            table.get("refresh_interval", values::timeout)?.unwrap_or(Duration::from_secs(2));
        table.finish()?;
        if !table.is_present() {
            return Ok(Self { refresh_interval, ..Self::default() });
        }
        let has_certificate = (!certs.is_empty() || acme.is_some()).then_some(());
        table.require(
            "certs",
            has_certificate,
            r#"[{ cert = "site.pem", key = "site.key" }], or set `acme`"#,
        )?;
        if let Some(fault) = acme.as_ref().and_then(|acme| acme.fault(sites)) {
            return Err(table.error("acme", fault));
        }
        let listen = table.require("listen", listen.filter(|all| !all.is_empty()), r#"["0.0.0.0:443"]"#)?;
        if http3 && listen.iter().all(|place| place.tcp().is_none()) {
            return Err(table.error("http3", "needs an address in `tls.listen`; a Unix socket has no UDP"));
        }
        Ok(Self { listen, certs, acme, redirect_http, http3, refresh_interval })
    }
}

impl CertificateFiles {
    pub fn read(mut table: Table<'_>) -> Result<Self> {
        let cert = table.get("cert", table.path_parser())?;
        let key = table.get("key", table.path_parser())?;
        table.finish()?;
        let cert = table.require("cert", cert, r#""site.pem""#)?;
        let key = table.require("key", key, r#""site.key""#)?;
        let loaded = read_certified_key(&cert, &key).map_err(|message| table.error("cert", message))?;
        Ok(Self { cert, key, loaded })
    }
}

/// The same files, whatever they hold now.
impl PartialEq for CertificateFiles {
    fn eq(&self, other: &Self) -> bool {
        (&self.cert, &self.key) == (&other.cert, &other.key)
    }
}

//! `[tls]`: certificates are read with the file, so that `check` finds a bad one.

use std::time::Duration;

pub use super::acme::{Acme, DnsHook, OnDemand};
pub use crate::config::read::certificate::{CertificateFiles, covers, names_in};
use crate::config::read::table::{Result, Table};
use crate::config::read::values;
use crate::config::{ConfigError, Listen, Sites};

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

impl Tls {
    /// With `has_includes`, the first certificate may come later, in a site's own file.
    pub fn read(mut table: Table<'_>, sites: &Sites, has_includes: bool) -> Result<Self> {
        let folder = table.folder();
        let listen = table.list("listen", |text| Listen::parse(text, folder))?;
        let mut certs =
            table.tables("certs")?.into_iter().map(CertificateFiles::read).collect::<Result<Vec<_>>>()?;
        let acme = Acme::read(table.table("acme")?)?;
        let redirect_http = table.get("redirect_http", values::flag)?.unwrap_or(false);
        let http3 = table.get("http3", values::flag)?.unwrap_or(false);
        let refresh_interval =
            table.get("refresh_interval", values::timeout)?.unwrap_or(Duration::from_secs(2));
        table.finish()?;
        certs.extend(sites.all.iter().filter_map(|site| site.cert.clone()));
        if !table.is_present() {
            if let Some(site) = sites.all.iter().find(|site| site.cert.is_some()) {
                let advice = r#"has no effect until the main file has [tls] with listen = ["0.0.0.0:443"]"#;
                return Err(ConfigError(format!("{}: `site.cert` of {} {advice}", site.file, site.name)));
            }
            return Ok(Self { refresh_interval, ..Self::default() });
        }
        let has_certificate = (!certs.is_empty() || acme.is_some() || has_includes).then_some(());
        table.require(
            "certs",
            has_certificate,
            r#"[{ cert = "site.pem", key = "site.key" }], or set `acme`, or give a site a `cert`"#,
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

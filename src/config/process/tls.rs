//! `[tls]`: certificates are read with the file, so that `check` finds a bad one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use crate::config::read::pem::{read_certificates, read_certified_key};
use crate::config::read::table::{Result, Table};
use crate::config::read::values;
use crate::config::{Listen, OriginUrl, Sites};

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
        if acme.is_some() && Acme::names(sites).is_empty() {
            return Err(
                table.error("acme", r#"needs a name to certify; give a site hosts = ["example.com"]"#)
            );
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

impl Acme {
    /// The hosts that an HTTP challenge can prove, which leaves out wildcards and addresses.
    pub fn names(sites: &Sites) -> Vec<String> {
        let provable =
            |host: &&String| !host.starts_with(['*', '[']) && host.parse::<std::net::IpAddr>().is_err();
        sites.all.iter().flat_map(|site| &site.hosts).filter(provable).cloned().collect()
    }

    fn read(mut table: Table<'_>) -> Result<Option<Self>> {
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

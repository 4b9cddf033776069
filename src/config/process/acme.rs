//! `[tls.acme]`: which authority gives certificates, and for which names.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rustls::pki_types::CertificateDer;

use crate::config::read::pem::read_certificates;
use crate::config::read::table::{Parsed, Result, Table};
use crate::config::read::values::{self, Secret};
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
    pub eab: Option<ExternalAccount>,
    pub dns_hook: Option<DnsHook>,
    pub on_demand: Option<OnDemand>,
}

/// Binds a new ACME account to one that the operator already has with the authority.
#[derive(Clone, Debug, PartialEq)]
pub struct ExternalAccount {
    pub key_id: String,
    hmac: Secret,
}

/// A program that adds and removes TXT records.
#[derive(Clone, Debug, PartialEq)]
pub struct DnsHook {
    /// Absolute, so that `PATH` is never searched.
    pub program: PathBuf,
    /// For each run.
    pub timeout: Duration,
}

/// Certificates for names that are first heard of in a handshake.
#[derive(Clone, Debug, PartialEq)]
pub struct OnDemand {
    /// The URL that approves a name. Its query may hold a secret.
    pub ask: Secret,
    /// How long a handshake is held while its certificate is obtained.
    pub wait: Duration,
    /// For names that have no certificate yet, in the whole fleet.
    pub orders_per_hour: usize,
}

impl Acme {
    /// The hosts that can be proved. That leaves out addresses, and wildcards unless there is a `dns_hook`.
    pub fn names(&self, sites: &Sites) -> Vec<String> {
        let is_address = |host: &str| host.contains('[') || host.parse::<std::net::IpAddr>().is_ok();
        let provable =
            |host: &&String| !is_address(host) && (self.dns_hook.is_some() || !host.starts_with('*'));
        sites.all.iter().flat_map(|site| &site.hosts).filter(provable).cloned().collect()
    }

    /// What is wrong with it beside these sites.
    pub(super) fn fault(&self, sites: &Sites) -> Option<&'static str> {
        let has_wildcard = sites.all.iter().flat_map(|site| &site.hosts).any(|host| host.starts_with('*'));
        let serves_any_host = sites.all.iter().any(|site| site.hosts.is_empty());
        if self.on_demand.is_some() {
            return (!has_wildcard && !serves_any_host).then_some(
                r#"`on_demand` is for names that no site lists, and no site would serve one; add a site without `hosts`, or with hosts = ["*.example.com"]"#,
            );
        }
        self.names(sites).is_empty().then_some(if has_wildcard {
            r#"a wildcard can be proved only through DNS; write dns_hook = "/usr/local/bin/set-txt", or set `on_demand`"#
        } else {
            r#"needs a name to certify; give a site hosts = ["example.com"], or set `on_demand`"#
        })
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
            eab: ExternalAccount::read(
                table.table_like("eab", r#"{ key_id = "...", hmac = { env = "EAB_HMAC" } }"#)?,
            )?,
            dns_hook: DnsHook::read(&mut table)?,
            on_demand: OnDemand::read(table.table_like("on_demand", &format!("{{ ask = {ASK_EXAMPLE} }}"))?)?,
        };
        table.finish()?;
        Ok(table.is_present().then_some(acme))
    }
}

impl ExternalAccount {
    pub fn key(&self) -> Vec<u8> {
        decode_key(&self.hmac).unwrap_or_default()
    }

    fn read(mut table: Table<'_>) -> Result<Option<Self>> {
        let key_id = table.get("key_id", |text| Ok(text.to_owned()))?.filter(|id| !id.is_empty());
        let hmac = table.get("hmac", |text| {
            let hmac = values::secret(text)?;
            decode_key(&hmac).ok_or("is not base64; give the HMAC key exactly as the authority shows it")?;
            Ok(hmac)
        })?;
        table.finish()?;
        if !table.is_present() {
            return Ok(None);
        }
        Ok(Some(Self {
            key_id: table.require("key_id", key_id, r#""the key's id, from the authority""#)?,
            hmac: table.require("hmac", hmac, r#"{ env = "EAB_HMAC" }"#)?,
        }))
    }
}

/// RFC 8555 has base64url, but some authorities show padding or the standard alphabet.
fn decode_key(hmac: &Secret) -> Option<Vec<u8>> {
    let text = hmac.expose().trim_end_matches('=').replace('+', "-").replace('/', "_");
    BASE64_URL_SAFE_NO_PAD.decode(text).ok().filter(|key| !key.is_empty())
}

impl DnsHook {
    /// Its keys stand in `[tls.acme]` itself.
    fn read(table: &mut Table<'_>) -> Result<Option<Self>> {
        let path = table.path_parser();
        let program = table.get("dns_hook", |text| executable(&path(text)?, text))?;
        let timeout = table.get("dns_hook_timeout", values::timeout)?;
        if program.is_none() && timeout.is_some() {
            return Err(table.error("dns_hook_timeout", "has no effect without `dns_hook`; set that too"));
        }
        Ok(program.map(|program| Self { program, timeout: timeout.unwrap_or(Duration::from_mins(5)) }))
    }
}

fn executable(path: &Path, written: &str) -> Parsed<PathBuf> {
    let shown = path.display();
    match path.metadata() {
        Ok(found) if found.is_file() && found.permissions().mode() & 0o111 != 0 => {
            std::path::absolute(path).map_err(|error| format!("cannot find {shown}: {error}"))
        }
        Ok(found) if found.is_file() => Err(format!("{shown} is not executable; run `chmod +x {shown}`")),
        Ok(_) => Err(format!("{shown} is not a file; give the path of a program")),
        // The arguments are not quoted, since they may hold a token.
        Err(_) if written.contains(' ') => {
            Err("is one program's path, and is run without a shell; put the arguments in a script".into())
        }
        Err(error) => Err(format!("cannot find {shown}: {error}; give the path of a program")),
    }
}

const ASK_EXAMPLE: &str = r#""http://127.0.0.1:3000/is-customer""#;

impl OnDemand {
    fn read(mut table: Table<'_>) -> Result<Option<Self>> {
        let url = |text: &str| {
            let (origin, target) = OriginUrl::parse_with_target(text).map_err(|_| {
                format!("is not an http or https URL without a password, such as {ASK_EXAMPLE}")
            })?;
            if target.contains("?domain=") || target.contains("&domain=") {
                return Err("the edge adds `domain=` and the name to the query; leave that out".into());
            }
            values::secret(&format!("{origin}{target}"))
        };
        let ask = table.get("ask", url)?;
        let wait = table.get("wait", values::timeout)?.unwrap_or(Duration::from_secs(30));
        let orders_per_hour =
            table.get("orders_per_hour", |text| values::count_in(text, 1, 10_000))?.unwrap_or(50);
        table.finish()?;
        if !table.is_present() {
            return Ok(None);
        }
        Ok(Some(Self { ask: table.require("ask", ask, ASK_EXAMPLE)?, wait, orders_per_hour }))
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

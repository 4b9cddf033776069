//! The small tables: `[server]`, `[admin]`, `[log]`, `[disk]` and `[limits]`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;

use crate::config::read::table::{Parsed, Result, Table};
use crate::config::read::values::{self, Secret};
use crate::config::{ConfigError, Listen, Overrides, Site, Sites};

#[derive(Clone, Debug)]
pub struct Server {
    pub listen: Vec<Listen>,
    /// Whose connections start with a PROXY header.
    proxy_senders: Vec<IpNet>,
    pub threads: usize,
    pub trusted_proxies: Vec<IpNet>,
    pub trusted_headers: Vec<HeaderName>,
    /// `trusted_proxies` is not set, so a proxy on this machine may say whether its visitor used TLS.
    pub believes_local_scheme: bool,
    pub idle_timeout: Duration,
    pub shutdown_delay: Duration,
    pub shutdown_timeout: Duration,
    pub upgrade_timeout: Duration,
}

/// One value of `proxy_protocol`.
enum ProxySenders {
    Nobody,
    TrustedProxies,
    Network(IpNet),
}

#[derive(Clone, Debug)]
pub struct Admin {
    pub listen: SocketAddr,
    pub token: Option<Secret>,
    /// Tokens that may only purge the site they name.
    pub site_tokens: Vec<(Arc<str>, Secret)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccessFormat {
    Text,
    Json,
    Combined,
    Off,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Disk {
    pub path: std::path::PathBuf,
    pub size: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub head_size: u64,
    pub url_length: u64,
    pub request_body: u64,
    pub variants: usize,
    pub connections: usize,
    pub waiters: usize,
    pub detached_fills: usize,
    pub head_timeout: Duration,
    pub body_timeout: Duration,
    pub write_timeout: Duration,
    pub handshake_timeout: Duration,
}

impl Server {
    pub fn read(mut table: Table<'_>, overrides: &Overrides) -> Result<Self> {
        let mut server = Self {
            listen: vec![Listen::Tcp(
                overrides.default_listen.unwrap_or(SocketAddr::from(([127, 0, 0, 1], 8080))),
            )],
            proxy_senders: vec![],
            believes_local_scheme: true,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            trusted_proxies: vec![],
            trusted_headers: ["x-forwarded-for", "x-forwarded-proto"].map(HeaderName::from_static).into(),
            idle_timeout: Duration::from_secs(620),
            shutdown_delay: Duration::ZERO,
            shutdown_timeout: Duration::from_secs(20),
            upgrade_timeout: Duration::from_secs(3600),
        };
        let folder = table.folder();
        table.set_list("listen", &mut server.listen, |text| Listen::parse(text, folder))?;
        let senders = table.list("proxy_protocol", ProxySenders::parse)?.unwrap_or_default();
        table.set("threads", &mut server.threads, |text| values::count_in(text, 1, 1024))?;
        if let Some(trusted) = table.list("trusted_proxies", values::network)? {
            server.trusted_proxies = trusted;
            server.believes_local_scheme = false;
        }
        table.set_list("trusted_headers", &mut server.trusted_headers, values::header_name)?;
        table.set("idle_timeout", &mut server.idle_timeout, values::timeout)?;
        table.set("shutdown_delay", &mut server.shutdown_delay, values::duration)?;
        table.set("shutdown_timeout", &mut server.shutdown_timeout, values::duration)?;
        table.set("upgrade_timeout", &mut server.upgrade_timeout, values::duration)?;
        if !overrides.listen.is_empty() {
            server.listen.clone_from(&overrides.listen);
        }
        table.finish()?;
        for sender in senders {
            match sender {
                ProxySenders::Nobody => {}
                ProxySenders::Network(network) => server.proxy_senders.push(network),
                ProxySenders::TrustedProxies if server.trusted_proxies.is_empty() => {
                    let advice = r#"is believed only from `trusted_proxies`; name who sends it, as in proxy_protocol = ["10.0.0.0/8"], or "127.0.0.1" for a Unix socket"#;
                    return Err(table.error("proxy_protocol", advice));
                }
                ProxySenders::TrustedProxies => server.proxy_senders.extend(&server.trusted_proxies),
            }
        }
        // A balancer that keeps its clients' addresses seems to connect from anywhere. Its clients are no proxies.
        let senders = &server.proxy_senders;
        server.trusted_proxies.retain(|network| network.prefix_len() > 0 || !senders.contains(network));
        Ok(server)
    }

    pub fn has_proxy_protocol(&self) -> bool {
        !self.proxy_senders.is_empty()
    }

    pub fn expects_proxy_header(&self, peer: IpAddr) -> bool {
        self.proxy_senders.iter().any(|network| network.contains(&peer))
    }

    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&peer))
    }
}

impl ProxySenders {
    fn parse(text: &str) -> Parsed<Self> {
        match values::flag(text) {
            Ok(true) => Ok(Self::TrustedProxies),
            Ok(false) => Ok(Self::Nobody),
            Err(_) => values::network(text).map(Self::Network),
        }
    }
}

impl Admin {
    /// Where the admin API is and its token: all that a client needs.
    pub fn read_endpoint(table: &mut Table<'_>, overrides: &Overrides) -> Result<Self> {
        let listen = overrides.admin.or(table.get("listen", values::address)?);
        // An overridden token may name a variable or a file that is not there.
        let from_file = table.get("token", values::secret);
        let token = if overrides.admin_token.is_some() { overrides.admin_token.clone() } else { from_file? };
        Ok(Self {
            listen: listen.unwrap_or(SocketAddr::from(([127, 0, 0, 1], 8081))),
            token,
            site_tokens: vec![],
        })
    }

    pub fn read(mut table: Table<'_>, overrides: &Overrides, sites: &Sites) -> Result<Self> {
        let mut admin = Self::read_endpoint(&mut table, overrides)?;
        for mut entry in table.tables("site_tokens")? {
            let site = entry.get("site", |name| site_name(name, sites))?;
            let token = entry.get("token", values::secret)?;
            entry.finish()?;
            let token = entry.require("token", token, r#"{ env = "NEWS_TOKEN" }"#)?;
            admin.site_tokens.push((entry.require("site", site, r#""news""#)?, token));
        }
        table.finish()?;
        if admin.token.is_none() && !admin.listen.ip().is_loopback() {
            let advice = "set `admin.token` or SELVEDGE_ADMIN_TOKEN, or listen on 127.0.0.1";
            return Err(
                table.error("listen", format_args!("{} would let anyone purge; {advice}", admin.listen))
            );
        }
        if admin.token.is_none() && !admin.site_tokens.is_empty() {
            return Err(
                table.error("site_tokens", "limit nothing while the API is open; set `admin.token` too")
            );
        }
        sites.all.iter().try_for_each(|site| admin.add_purge_tokens(site))?;
        Ok(admin)
    }

    fn add_purge_tokens(&mut self, site: &Site) -> Result<()> {
        for token in &site.purge_tokens {
            let other = self.site_tokens.iter().find(|(name, known)| known == token && *name != site.name);
            let mistake = match (&self.token, other) {
                (None, _) => {
                    "limits nothing while the admin API is open; set `admin.token` in the main file".into()
                }
                (Some(admin), _) if admin == token => {
                    "is the admin token, which may do anything; make another".into()
                }
                (_, Some((other, _))) => {
                    format!("is also the token of the site {other}; give each site its own")
                }
                _ => {
                    self.site_tokens.push((site.name.clone(), token.clone()));
                    continue;
                }
            };
            return Err(ConfigError(format!("{}: `site.purge_token` of {} {mistake}", site.file, site.name)));
        }
        Ok(())
    }
}

impl AccessFormat {
    pub fn read(mut table: Table<'_>) -> Result<Self> {
        let formats =
            [("text", Self::Text), ("json", Self::Json), ("combined", Self::Combined), ("off", Self::Off)];
        let format = table.get("access", |text| values::choice(text, &formats))?;
        table.finish().map(|()| format.unwrap_or(Self::Text))
    }
}

impl Disk {
    pub fn read(mut table: Table<'_>) -> Result<Option<Self>> {
        let path = table.get("path", table.path_parser())?;
        let size = table.get("size", |text| values::size_from(text, 256 << 10))?;
        table.finish()?;
        let complete = || {
            Ok(Self {
                path: table.require("path", path, r#""/var/cache/selvedge""#)?,
                size: table.require("size", size, r#""20GiB""#)?,
            })
        };
        table.is_present().then(complete).transpose()
    }
}

impl Limits {
    pub fn read(mut table: Table<'_>) -> Result<Self> {
        let seconds = Duration::from_secs;
        let limits = Self {
            // hyper refuses a smaller buffer.
            head_size: table.get("head_size", |text| values::size_from(text, 8 << 10))?.unwrap_or(64 << 10),
            url_length: table.get("url_length", |text| values::size_from(text, 16))?.unwrap_or(16 << 10),
            request_body: table.get("request_body", values::size)?.unwrap_or(10 << 30),
            variants: table.get("variants", values::positive_count)?.unwrap_or(64),
            connections: table.get("connections", values::positive_count)?.unwrap_or(1_000_000),
            waiters: table.get("waiters", values::positive_count)?.unwrap_or(100_000),
            detached_fills: table.get("detached_fills", values::count)?.unwrap_or(256),
            head_timeout: table.get("head_timeout", values::timeout)?.unwrap_or(seconds(15)),
            body_timeout: table.get("body_timeout", values::timeout)?.unwrap_or(seconds(60)),
            write_timeout: table.get("write_timeout", values::timeout)?.unwrap_or(seconds(60)),
            handshake_timeout: table.get("handshake_timeout", values::timeout)?.unwrap_or(seconds(10)),
        };
        table.finish().map(|()| limits)
    }
}

pub fn site_name(name: &str, sites: &Sites) -> Parsed<Arc<str>> {
    sites.require(name).map(|site| site.name.clone())
}

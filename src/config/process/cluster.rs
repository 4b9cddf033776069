//! `[cluster]`. Nothing in it has to differ from node to node.

use std::net::SocketAddr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::pki_types::{CertificateDer, ServerName};

use super::tls::CertificateFiles;
use crate::config::read::pem::read_certificates;
use crate::config::read::table::{Parsed, Result, Table};
use crate::config::read::values::{self, Secret};
use crate::config::{OriginUrl, Placement};

#[derive(Clone, PartialEq)]
pub struct Cluster {
    pub name: String,
    pub node: String,
    pub nats: Nats,
    pub listen: SocketAddr,
    /// A host, with or without a port.
    pub advertise: Option<String>,
    pub secret: Secret,
    pub tls: Option<PeerTls>,
    pub placement: Placement,
    pub weight: u8,
    pub spare: bool,
    pub member_timeout: Duration,
    pub confirm_timeout: Duration,
    pub unconfirmed_max_age: Duration,
    pub peer_timeout: Duration,
    pub hot_after: u8,
    pub spill_above: usize,
    pub handover: Duration,
}

#[derive(Clone, PartialEq)]
pub struct Nats {
    pub servers: Vec<NatsServer>,
    /// The text of a `.creds` file.
    pub credentials: Option<String>,
    pub ca: Vec<CertificateDer<'static>>,
    pub client_cert: Option<CertificateFiles>,
    /// The TLS handshake comes before the server's greeting.
    pub tls_first: bool,
    pub replicas: usize,
}

#[derive(Clone, PartialEq)]
pub struct NatsServer {
    /// `host:port`.
    pub address: String,
    pub tls: bool,
    pub user: Option<String>,
    /// A password, or with no user a token.
    pub secret: Option<Secret>,
}

#[derive(Clone, PartialEq)]
pub struct PeerTls {
    pub files: CertificateFiles,
    pub ca: Vec<CertificateDer<'static>>,
    /// What peers' certificates are checked for, in place of their advertised hosts.
    pub name: Option<String>,
}

impl Cluster {
    pub const MAX_WEIGHT: u8 = 16;

    pub fn read(mut table: Table<'_>) -> Result<Option<Self>> {
        let seconds = Duration::from_secs;
        let small =
            |most: u8| move |text: &str| values::count_in(text, 1, most.into()).map(|count| count as u8);
        let name = table.get("name", cluster_name)?;
        let node = table.get("node", Self::node_name)?;
        let nats = Nats::read(&mut table)?;
        let listen = table.get("listen", values::address)?.unwrap_or(([0, 0, 0, 0], 8082).into());
        let advertise = table.get("advertise", advertised)?;
        let secret = table.get("secret", values::secret)?;
        let tls = PeerTls::read(table.table("tls")?)?;
        let placements = Placement::ALL.map(|placement| (placement.name(), placement));
        let placement =
            table.get("placement", |text| values::choice(text, &placements))?.unwrap_or(Placement::Ring);
        let weight = table.get("weight", small(Self::MAX_WEIGHT))?.unwrap_or(1);
        let spare = table.get("spare", values::flag)?.unwrap_or(false);
        let member_timeout = table.get("member_timeout", at_least(seconds(4)))?.unwrap_or(seconds(300));
        let confirm_timeout = table.get("confirm_timeout", values::timeout)?.unwrap_or(seconds(1));
        let unconfirmed_max_age =
            table.get("unconfirmed_max_age", at_least(seconds(1)))?.unwrap_or(seconds(10));
        let peer_timeout = table.get("peer_timeout", values::timeout)?.unwrap_or(seconds(1));
        let hot_after = table.get("hot_after", small(u8::MAX))?.unwrap_or(3);
        let spill_above = table.get("spill_above", values::positive_count)?.unwrap_or(256);
        let handover = table.get("handover", values::duration)?.unwrap_or(seconds(600));
        table.finish()?;
        if !table.is_present() {
            return Ok(None);
        }
        table.require("nats", nats.servers.first(), r#"["nats://127.0.0.1:4222"]"#)?;
        let host_name = || Self::node_name(&gethostname::gethostname().to_string_lossy()).ok();
        Ok(Some(Self {
            name: name.unwrap_or_else(|| "default".into()),
            node: table.require("node", node.or_else(host_name), r#""edge-1""#)?,
            secret: table.require("secret", secret, r#"{ env = "SELVEDGE_CLUSTER_SECRET" }"#)?,
            nats,
            listen,
            advertise,
            tls,
            placement,
            weight,
            spare,
            member_timeout,
            confirm_timeout,
            unconfirmed_max_age,
            peer_timeout,
            hot_after,
            spill_above,
            handover,
        }))
    }

    pub fn peer_certificates(&self) -> Vec<CertificateFiles> {
        self.tls.iter().map(|tls| tls.files.clone()).collect()
    }

    /// It ends a NATS subject, in which a dot may not start, end or repeat.
    pub fn node_name(text: &str) -> Parsed<String> {
        match text.split('.').any(str::is_empty) {
            true => Err(format!(r#"{text:?} is not a node's name, such as "edge-1""#)),
            false => values::name(text),
        }
    }
}

impl Nats {
    fn read(table: &mut Table<'_>) -> Result<Self> {
        let path = table.path_parser();
        let mut servers = table.list("nats", NatsServer::parse)?.unwrap_or_default();
        let user = table.get("nats_user", |text| Ok(text.to_owned()))?;
        let password = table.get("nats_password", values::secret)?;
        let token = table.get("nats_token", values::secret)?;
        if user.is_some() != password.is_some() || (user.is_some() && token.is_some()) {
            return Err(table.error("nats_user", "goes with `nats_password`, and not with `nats_token`"));
        }
        for server in servers.iter_mut().filter(|server| server.secret.is_none()) {
            (server.user, server.secret) = (user.clone(), password.clone().or(token.clone()));
        }
        let credentials = table.get("nats_credentials", |text| {
            let path = path(text)?;
            let text =
                std::fs::read_to_string(&path).map_err(|error| format!("cannot read the file: {error}"))?;
            let parsed = async_nats::ConnectOptions::with_credentials(&text);
            parsed.map(|_| text).map_err(|_| format!("{} is not a NATS .creds file", path.display()))
        })?;
        let ca = table.get("nats_ca", |text| read_certificates(&path(text)?))?.unwrap_or_default();
        let client_cert = Some(table.table("nats_cert")?).filter(Table::is_present);
        let client_cert = client_cert.map(CertificateFiles::read).transpose()?;
        let tls_first = table.get("nats_tls_first", values::flag)?.unwrap_or(false);
        servers
            .iter_mut()
            .for_each(|server| server.tls |= tls_first || !ca.is_empty() || client_cert.is_some());
        let replicas = table.get("replicas", |text| values::count_in(text, 1, 5))?.unwrap_or(1);
        Ok(Self { servers, credentials, ca, client_cert, tls_first, replicas })
    }
}

impl NatsServer {
    fn parse(text: &str) -> Parsed<Self> {
        let url = url::Url::parse(&if text.contains("://") { text.into() } else { format!("nats://{text}") });
        let url = url.ok().filter(|url| matches!(url.scheme(), "nats" | "tls") && url.has_host());
        // The text is left out, since it may hold a password.
        let url = url.ok_or(r#"expected a NATS URL, such as "nats://127.0.0.1:4222""#)?;
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let secret = url.password().or(Some(url.username()).filter(|token| !token.is_empty()));
        Ok(Self {
            address: format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(4222)),
            tls: url.scheme() == "tls",
            user: url.password().map(|_| decoded(url.username())),
            secret: secret.map(|secret| values::secret(&decoded(secret))).transpose()?,
        })
    }
}

impl PeerTls {
    fn read(mut table: Table<'_>) -> Result<Option<Self>> {
        let path = table.path_parser();
        let ca = table.get("ca", |text| read_certificates(&path(text)?))?.unwrap_or_default();
        let name = table.get("name", |text| match ServerName::try_from(text) {
            Ok(_) => Ok(text.to_owned()),
            Err(_) => Err(format!(r#"{text:?} is not a host name, such as "edge.internal""#)),
        })?;
        table.is_present().then(|| Ok(Self { files: CertificateFiles::read(table)?, ca, name })).transpose()
    }
}

fn cluster_name(text: &str) -> Parsed<String> {
    let name = values::name(text).ok().filter(|name| !name.contains('.') && name.len() <= 64);
    name.ok_or_else(|| format!("{text:?} is not a cluster's name; use up to 64 letters, digits, `-` and `_`"))
}

fn advertised(text: &str) -> Parsed<String> {
    let host = if text.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{text}]") } else { text.to_owned() };
    match OriginUrl::parse(&host) {
        Ok(_) if !host.contains('/') => Ok(host),
        _ => Err(format!(r#"{text:?} is not a host or an address, such as "10.0.0.5:8082""#)),
    }
}

fn at_least(least: Duration) -> impl Fn(&str) -> Parsed<Duration> {
    move |text| match values::duration(text)? {
        short if short < least => Err(format!("must be at least {}", humantime::format_duration(least))),
        duration => Ok(duration),
    }
}

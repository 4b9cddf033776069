//! A route's origins, and how they are asked.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use rustls::pki_types::CertificateDer;

use super::rewrite;
use crate::config::read::table::{Item, Parsed, Result, Table};
use crate::config::read::{pem, values};
use crate::config::{OriginUrl, Rewrite, Root, S3};

const MAX_WEIGHT: usize = 1000;

#[derive(Clone, Debug)]
pub struct Upstream {
    /// With a `root`, these are each php-fpm and then the folder.
    pub origins: Vec<OriginUrl>,
    /// In the order of `origins`. One that has none here has a weight of 1.
    pub weights: Vec<usize>,
    /// They stand in for `origins`, so they are no part of a key.
    pub backup_origins: Vec<OriginUrl>,
    pub backup_weights: Vec<usize>,
    /// The answers after which an idempotent request goes on to the next origin.
    pub retry_statuses: Vec<StatusCode>,
    pub host: Option<HeaderValue>,
    /// When empty, the system's roots are trusted.
    pub ca: Vec<CertificateDer<'static>>,
    pub timeout: Duration,
    pub connect_timeout: Duration,
    pub idle_timeout: Duration,
    pub health_check: Option<String>,
    pub health_interval: Duration,
    pub breaker: Breaker,
    /// Nothing is sent to the origins.
    pub maintenance: bool,
    pub rewrite: Option<Rewrite>,
    pub index: Option<String>,
    pub s3: Option<S3>,
    pub http2: bool,
    /// It has a folder.
    pub root: Option<Arc<Root>>,
    /// What a rule's `root` starts from.
    root_keys: Arc<Root>,
}

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub failures: usize,
    pub cooldown: Duration,
    pub counts_5xx: bool,
}

impl Default for Upstream {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            origins: vec![],
            weights: vec![],
            backup_origins: vec![],
            backup_weights: vec![],
            retry_statuses: vec![],
            host: None,
            ca: vec![],
            timeout: seconds(60),
            connect_timeout: seconds(5),
            // Below the 5 s after which Node and Apache close an idle connection.
            idle_timeout: seconds(4),
            health_check: None,
            health_interval: seconds(2),
            breaker: Breaker { failures: 5, cooldown: seconds(2), counts_5xx: false },
            maintenance: false,
            rewrite: None,
            index: None,
            s3: None,
            http2: false,
            root: None,
            root_keys: Arc::default(),
        }
    }
}

impl Upstream {
    pub fn read(&mut self, table: &mut Table<'_>) -> Result<()> {
        if table.has("origins") || table.has("root") {
            (self.backup_origins, self.backup_weights) = Default::default();
            // These describe one server, and another is unlikely to be the same.
            (self.health_check, self.rewrite, self.index, self.s3, self.http2) = Default::default();
        }
        if let Some(origins) = weighted_origins(table, "origins")? {
            (self.origins, self.weights) = origins;
            self.root = None;
        }
        self.read_root(table)?;
        if let Some(backups) = weighted_origins(table, "backup_origins")? {
            (self.backup_origins, self.backup_weights) = backups;
        }
        if let Some(twice) = self.backup_origins.iter().find(|backup| self.origins.contains(backup)) {
            let advice = format_args!("{twice} is in `origins` too; remove it from one of the two");
            return Err(table.error("backup_origins", advice));
        }
        table.set_list("retry_statuses", &mut self.retry_statuses, error_status)?;
        table.set("index", &mut self.index, rewrite::index)?;
        self.s3 = S3::read(table.table_like(
            "s3",
            r#"{ region = "us-east-1", access_key = { env = "KEY" }, secret_key = { env = "SECRET" } }"#,
        )?)?
        .or(self.s3.take());
        let path = table.path_parser();
        table.set("origin_host", &mut self.host, origin_host)?;
        table.set("origin_ca", &mut self.ca, |text| pem::read_certificates(&path(text)?))?;
        table.set("origin_http2", &mut self.http2, values::flag)?;
        table.set("origin_timeout", &mut self.timeout, values::timeout)?;
        table.set("origin_connect_timeout", &mut self.connect_timeout, values::timeout)?;
        table.set("origin_idle_timeout", &mut self.idle_timeout, values::duration)?;
        table.set("health_check", &mut self.health_check, health_path)?;
        table.set("maintenance", &mut self.maintenance, values::flag)?;
        table.set("health_interval", &mut self.health_interval, values::timeout)?;
        table.set("breaker_failures", &mut self.breaker.failures, values::positive_count)?;
        table.set("breaker_cooldown", &mut self.breaker.cooldown, values::duration)?;
        table.set("breaker_counts_5xx", &mut self.breaker.counts_5xx, values::flag)?;
        let only_for_servers = ["s3", "origin_http2"].into_iter().find(|key| table.has(key));
        match only_for_servers.filter(|_| self.root.is_some()) {
            Some(key) => Err(table.error(key, "is for `origins`, and has no effect with `root`")),
            None => Ok(()),
        }
    }

    fn read_root(&mut self, table: &mut Table<'_>) -> Result<()> {
        if table.has("root") && table.has("origins") {
            return Err(table.error("root", "stands in place of `origins`; keep one, or give one to a rule"));
        }
        let has_folder = self.root.is_some() || table.has("root");
        let mut keys = Root::clone(&self.root_keys);
        keys.read(table)?;
        if let Some(key) = ["php_fpm", "try_files"].into_iter().find(|key| table.has(key) && !has_folder) {
            return Err(table.error(key, r#"needs a folder beside it; add root = "/var/www/site""#));
        }
        if Root::is_in(table) {
            self.root_keys = Arc::new(keys);
            if has_folder {
                self.root = Some(self.root_keys.clone());
                (self.origins, self.weights) = (self.root_keys.origins(), vec![]);
            }
        }
        Ok(())
    }

    /// For a rule that has a root of its own, once its `rewrite` has been read.
    pub(super) fn note_where_root_is_published(&mut self) {
        let Some(rewrite) = self.rewrite.as_ref().filter(|rewrite| rewrite.to == "/*") else { return };
        let keys = Arc::make_mut(&mut self.root_keys);
        for prefix in &rewrite.prefixes {
            keys.add_outer_path(&percent_encoding::percent_decode_str(prefix).decode_utf8_lossy());
        }
        self.root = Some(self.root_keys.clone());
    }

    /// Origins that have no other settings.
    pub fn of_origins(origins: Vec<OriginUrl>) -> Self {
        Self { origins, ..Self::default() }
    }

    /// `origins`, and then `backup_origins`.
    pub fn all_origins(&self) -> impl Iterator<Item = &OriginUrl> {
        self.origins.iter().chain(&self.backup_origins)
    }

    pub fn shares_origin_with(&self, other: &Self) -> bool {
        self.all_origins().any(|ours| other.all_origins().any(|theirs| ours == theirs))
    }
}

/// The URLs in a list, and their weights. Each item is a URL, or a table with `url` and `weight`.
fn weighted_origins(
    table: &mut Table<'_>,
    key: &'static str,
) -> Result<Option<(Vec<OriginUrl>, Vec<usize>)>> {
    const EXAMPLE: &str = r#""http://127.0.0.1:3000""#;
    let folder = table.folder();
    let parse_url = |text: &str| OriginUrl::of_origin(text, folder);
    let Some(items) = table.items(key)? else { return Ok(None) };
    let read = |item| match item {
        Item::Text { text, .. } => Ok((parse_url(&text).map_err(|message| table.error(key, message))?, 1)),
        Item::Table(mut origin) => {
            let url = origin.get("url", parse_url)?;
            let weight = origin.get("weight", |text| values::count_in(text, 1, MAX_WEIGHT))?;
            origin.finish()?;
            Ok((origin.require("url", url, EXAMPLE)?, weight.unwrap_or(1)))
        }
        Item::Flag(flag) => Err(table.error(key, format_args!("{flag} is not a URL, such as {EXAMPLE}"))),
    };
    items.into_iter().map(read).collect::<Result<_>>().map(Some)
}

fn error_status(text: &str) -> Parsed<StatusCode> {
    StatusCode::from_u16(values::count_in(text, 400, 599)? as u16).map_err(|error| error.to_string())
}

pub fn origin_host(text: &str) -> Parsed<HeaderValue> {
    match text.parse::<http::uri::Authority>() {
        Ok(_) => values::header_value(text),
        Err(_) => Err(format!(r#"{text:?} is not a host name, such as "example.com""#)),
    }
}

fn health_path(text: &str) -> Parsed<String> {
    let valid = text.starts_with('/') && text.parse::<http::Uri>().is_ok();
    valid.then(|| text.to_owned()).ok_or_else(|| format!(r#"{text:?} is not a path, such as "/healthz""#))
}

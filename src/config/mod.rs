//! edge.toml, validated once into types that cannot be wrong.

pub(crate) mod matching;
mod overrides;
mod process;
mod read;
pub(crate) mod redirects;
mod site;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::{Deserialize, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeArray, DeValue};

pub(crate) use self::overrides::Overrides;
pub(crate) use self::process::cluster::{Cluster, Nats, NatsServer};
pub(crate) use self::process::listen::Listen;
pub(crate) use self::process::memory::{Cache, Eviction, MemoryPlan};
pub(crate) use self::process::placement::Placement;
pub(crate) use self::process::sections::{AccessFormat, Admin, Disk, Limits, Server};
pub(crate) use self::process::senders::{
    Compat, CompatPort, Dialect, GHOST_PAGES, Notify, Provider, Webhook, standard_key,
};
pub(crate) use self::process::tls;
use self::process::tls::Tls;
pub(crate) use self::process::tracing::Tracing;
pub(crate) use self::read::by_status::{Statuses, statuses};
pub use self::read::error::ConfigError;
use self::read::include::{Files, LISTS, Roots};
use self::read::table::SourceFile;
pub(crate) use self::read::values::{Glob, Secret};
pub(crate) use self::read::{account, escapes, pem, preset, values};
pub(crate) use self::site::bodies::{Bodies, Esi};
pub(crate) use self::site::cors::Cors;
pub(crate) use self::site::forward_auth::ForwardAuth;
pub(crate) use self::site::guard::{Guard, Lifts, Rate};
pub(crate) use self::site::guard_paths::{GuardPaths, folded};
pub(crate) use self::site::guards::Guards;
pub(crate) use self::site::header_edits::HeaderEdits;
pub(crate) use self::site::hosts::HostIndex;
pub(crate) use self::site::lineage::{Lineage, Orphans};
pub(crate) use self::site::on_response::OnResponse;
pub(crate) use self::site::origin_url::{OriginKind, OriginUrl};
pub(crate) use self::site::own_answers::{ErrorPages, OwnAnswer, Page, Redirect, Respond};
pub(crate) use self::site::passwords::{Passwords, User};
pub(crate) use self::site::rewrite::Rewrite;
pub(crate) use self::site::root::{Root, TryFile, existing_folder};
pub(crate) use self::site::route::{Bypass, Keying, Lifetimes, NEVER_STORED, Route, Stamp};
pub(crate) use self::site::routing::Routing;
pub(crate) use self::site::s3::S3;
pub(crate) use self::site::sites::{Site, SiteLimits, Sites};
pub(crate) use self::site::template::{Template, Unexpanded};
pub(crate) use self::site::upstream::{Breaker, Upstream, origin_host};
pub(crate) use self::site::variant::{CaseValue, VariantHeader};

/// A checked configuration.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    pub(crate) server: Server,
    pub(crate) tls: Tls,
    pub(crate) admin: Admin,
    pub(crate) access_log: AccessFormat,
    pub(crate) tracing: Option<Tracing>,
    pub(crate) cache: Cache,
    /// The sites that have a part of `cache.memory` to themselves. A reload leaves these as they were at the start.
    pub(crate) site_memory: BTreeMap<Arc<str>, u64>,
    pub(crate) disk: Option<Disk>,
    pub(crate) cluster: Option<Cluster>,
    pub(crate) limits: Limits,
    pub(crate) sites: Sites,
    pub(crate) webhooks: Vec<Webhook>,
    pub(crate) compat: Vec<Compat>,
    /// Identifies the text that it was read from.
    pub(crate) digest: String,
    /// What a reload reads again.
    file: Option<PathBuf>,
    overrides: Overrides,
}

impl Config {
    /// Reads an edge.toml. Paths in it are relative to its folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::assemble(Some(path.as_ref()), Overrides::default())
    }

    /// Reads the text of an edge.toml. Paths in it are relative to the working directory.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        Self::read(&Files::read(SourceFile::inline(text.to_owned()))?, None, Overrides::default())
    }

    pub(crate) fn assemble(file: Option<&Path>, overrides: Overrides) -> Result<Self, ConfigError> {
        Self::read(&Files::read(source(file)?)?, file, overrides)
    }

    /// Only where the admin API is, so that a client needs none of the server's other secrets.
    pub(crate) fn admin_endpoint(file: Option<&Path>, overrides: &Overrides) -> Result<Admin, ConfigError> {
        source(file)?.with_root(|mut root| Admin::read_endpoint(&mut root.table("admin")?, overrides))
    }

    /// The file as written, with its presets and includes expanded. It holds secrets.
    pub(crate) fn expanded(file: &Path) -> Result<toml::Table, ConfigError> {
        Files::read(SourceFile::read(file)?)?.with_roots(|Roots { main, lists }| {
            let mut entries = main.entries().cloned().unwrap_or_default();
            entries.remove("include");
            for (name, tables) in LISTS.into_iter().zip(lists).filter(|(_, tables)| !tables.is_empty()) {
                let mut list = DeArray::new();
                for mut table in tables {
                    let expanded = read::preset::expand(&mut table)?.or_else(|| table.entries().cloned());
                    list.push(Spanned::new(0..0, DeValue::Table(expanded.unwrap_or_default())));
                }
                entries.insert(Spanned::new(0..0, name.into()), Spanned::new(0..0, DeValue::Array(list)));
            }
            toml::Table::deserialize(Spanned::new(0..0, entries).into_deserializer())
                .map_err(|error| ConfigError(format!("{}: {}", file.display(), error.message())))
        })
    }

    pub(crate) fn digest_of(file: &Path) -> Result<String, ConfigError> {
        Ok(Files::read(SourceFile::read(file)?)?.digest())
    }

    /// The secrets, pages and other files that `file` names. If it has a mistake, those that come before that.
    pub(crate) fn paths_named_in(file: &Path, overrides: Overrides) -> BTreeSet<PathBuf> {
        Self::files_after_reading(file, overrides).map(|files| files.named_paths()).unwrap_or_default()
    }

    /// Reads the settings only so that `Files` notes what they name. A mistake ends the reading, and is not reported.
    fn files_after_reading(file: &Path, overrides: Overrides) -> Option<Files> {
        let files = SourceFile::read(file).and_then(Files::read).ok()?;
        Self::read(&files, Some(file), overrides).ok();
        Some(files)
    }

    pub(crate) fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub(crate) fn read_again(&self) -> Result<Self, ConfigError> {
        let file =
            self.file.as_deref().ok_or_else(|| ConfigError("the edge was started without a file".into()))?;
        Self::assemble(Some(file), self.overrides.clone())
    }

    /// Each once, in the order of `[[compat]]`.
    pub(crate) fn compat_ports(&self) -> Vec<CompatPort> {
        let mut seen = HashSet::new();
        self.compat.iter().map(|entry| entry.port).filter(|port| seen.insert(*port)).collect()
    }

    /// The environment variables that its file reads now. If it has a mistake, those up to that.
    pub(crate) fn variables_of_file(&self) -> BTreeSet<String> {
        let files =
            self.file.as_deref().and_then(|file| Self::files_after_reading(file, self.overrides.clone()));
        files.map(|files| files.named_variables()).unwrap_or_default()
    }

    pub(crate) fn memory_plan(&self) -> MemoryPlan {
        self.cache.plan(self.tls.http3)
    }

    /// Puts back the settings of `running` that only a restart can change, and names those that differed.
    pub(crate) fn keep_fixed_settings(&mut self, running: &Self) -> Vec<&'static str> {
        fn keep<T: Clone + PartialEq>(name: &'static str, new: &mut T, running: &T) -> Option<&'static str> {
            (std::mem::replace(new, running.clone()) != *running).then_some(name)
        }
        let differing = [
            keep("site.memory", &mut self.site_memory, &running.site_memory),
            keep("server.threads", &mut self.server.threads, &running.server.threads),
            keep("disk", &mut self.disk, &running.disk),
            keep("cluster", &mut self.cluster, &running.cluster),
            keep("cache.memory", &mut self.cache.memory, &running.cache.memory),
            keep("cache.visitor_memory", &mut self.cache.visitor_memory, &running.cache.visitor_memory),
            keep("cache.eviction", &mut self.cache.eviction, &running.cache.eviction),
            keep("cache.max_object", &mut self.cache.max_object, &running.cache.max_object),
        ];
        let mut differing: Vec<_> = differing.into_iter().flatten().collect();
        if differing.contains(&"cache.memory") {
            // It follows that by default.
            differing.retain(|name| *name != "cache.visitor_memory");
        }
        differing
    }

    fn read(files: &Files, file: Option<&Path>, overrides: Overrides) -> Result<Self, ConfigError> {
        let mut config =
            files.with_roots(|roots| Self::from_roots(roots, files.digest(), file, overrides))?;
        let acme_state = config.tls.acme.as_ref().map(|acme| acme.state_dir.clone());
        config.sites.hide_from_roots(|| files.private_paths().into_iter().chain(acme_state));
        Ok(config)
    }

    fn from_roots(
        roots: Roots<'_>,
        digest: String,
        file: Option<&Path>,
        overrides: Overrides,
    ) -> Result<Self, ConfigError> {
        let Roots { main: mut root, lists: [sites, webhooks, compat] } = roots;
        let [server, tls, admin, log, tracing, cache, disk, cluster, limits] =
            ["server", "tls", "admin", "log", "tracing", "cache", "disk", "cluster", "limits"]
                .map(|name| root.table(name));
        let sites = Sites::read(sites, &mut root, &overrides)?;
        root.finish()?;
        if sites.all.is_empty() && root.has("include") {
            return Err(root.error("include", "matches no file that has a [[site]], and there is none here"));
        }
        if sites.all.is_empty() {
            return Err(
                root.error("site", r#"is missing; add [[site]] with origins = ["http://127.0.0.1:3000"]"#)
            );
        }
        let config = Self {
            server: Server::read(server?, &overrides)?,
            tls: Tls::read(tls?, &sites, root.has("include"))?,
            admin: Admin::read(admin?, &overrides, &sites)?,
            access_log: AccessFormat::read(log?)?,
            tracing: Tracing::read(tracing?)?,
            cache: Cache::read(cache?, &overrides, &sites)?,
            site_memory: sites
                .all
                .iter()
                .filter_map(|site| Some((site.name.clone(), site.memory?)))
                .collect(),
            disk: Disk::read(disk?)?,
            cluster: Cluster::read(cluster?)?,
            limits: Limits::read(limits?)?,
            webhooks: Webhook::read_all(webhooks, &sites)?,
            compat: Compat::read_all(compat, &sites)?,
            sites,
            digest,
            file: file.map(Path::to_owned),
            overrides,
        };
        if config.server.listen.is_empty() && config.tls.listen.is_empty() {
            let message = r#"`listen` is empty, but visitors need it; write listen = ["127.0.0.1:8080"]"#;
            return Err(root.error("server", message));
        }
        Ok(config)
    }
}

impl std::fmt::Debug for Config {
    // Header edits may hold an origin's credentials.
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Config")
            .field("file", &self.file)
            .field("sites", &self.sites.names())
            .finish_non_exhaustive()
    }
}

fn source(file: Option<&Path>) -> Result<SourceFile, ConfigError> {
    file.map_or_else(|| Ok(SourceFile::inline(String::new())), SourceFile::read)
}

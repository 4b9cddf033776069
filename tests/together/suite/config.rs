//! The edge.toml of a plan. It has keys only for what is on, so a shrunk plan has a small file.

use std::net::Ipv4Addr;

use super::features::Feature;
use super::plan::Plan;
use super::site::{Area, MIB};
use crate::support::TOKEN;

pub const RATE_BURST: u32 = 5;
pub const SMALL_MEMORY: usize = 4 * MIB;
pub const DENIED_NETWORK: Ipv4Addr = Ipv4Addr::new(127, 66, 0, 0);
pub const CLUSTER_SECRET: &str = "cluster-secret-9b27";
pub const MAINTENANCE_PAGE: &str = "<h1>Back soon</h1>";
pub const DISK_FOLDER: &str = "store";
/// It holds the line of the htpasswd file.
pub const PASSWORDS_VARIABLE: &str = "STAFF_PASSWORDS";

/// What the file depends on beside the plan.
#[derive(Clone)]
pub struct Settings {
    pub origin: String,
    /// The keys that give the TLS port and its certificate.
    pub tls: String,
    pub nats_port: Option<u16>,
    pub reloads: u32,
    pub maintenance: bool,
    pub has_one_slot: bool,
}

pub fn edge_toml(plan: &Plan, settings: &Settings, node: usize) -> String {
    let mut lines = process_keys(plan, settings, node);
    lines.extend(site_keys(plan, settings));
    for area in Area::ALL {
        if area.features().all(|feature| plan.has(feature)) {
            lines.extend(rules(plan, area));
        }
    }
    lines.join("\n") + "\n"
}

fn process_keys(plan: &Plan, settings: &Settings, node: usize) -> Vec<String> {
    let mut lines = vec![
        "server.listen = '127.0.0.1:0'".into(),
        "server.threads = 2".into(),
        "admin.listen = '127.0.0.1:0'".into(),
        format!("admin.token = '{TOKEN}'"),
        "log.access = 'json'".into(),
    ];
    if plan.protocols().iter().any(|protocol| protocol.has_tls()) {
        lines.push(settings.tls.clone());
    }
    if plan.has(Feature::Http3) {
        lines.push("tls.http3 = true".into());
    }
    if plan.has_small_memory() {
        lines.push(format!("cache.memory = '{}MiB'", SMALL_MEMORY / MIB));
    }
    if plan.has_small_memory() && plan.has(Feature::Disk) {
        // With this policy, new files are sure to push older ones out, which are then only on disk.
        lines.push("cache.eviction = 'lru'".into());
    }
    if plan.has(Feature::Slices) {
        lines.push("cache.max_object = '512KiB'".into());
    }
    if plan.has(Feature::Disk) {
        lines.push(format!("disk = {{ path = '{DISK_FOLDER}', size = '256MiB' }}"));
    }
    if let Some(port) = settings.nats_port {
        lines.push(format!("cluster.node = 'edge-{node}'"));
        lines.push(format!("cluster.nats = '127.0.0.1:{port}'"));
        lines.push("cluster.listen = '127.0.0.1:0'".into());
        lines.push(format!("cluster.secret = '{CLUSTER_SECRET}'"));
        // These are long enough that a busy machine is not taken for a fault.
        lines.push("cluster.peer_timeout = '30s'".into());
        lines.push("cluster.confirm_timeout = '30s'".into());
    }
    lines
}

fn site_keys(plan: &Plan, settings: &Settings) -> Vec<String> {
    let mut lines = vec!["\n[[site]]".into(), format!("origins = ['{}']", settings.origin)];
    let mut with = |feature: Feature, keys: &str| {
        if plan.has(feature) {
            lines.push(keys.into());
        }
    };
    with(Feature::Esi, "esi = true");
    with(Feature::Compression, "compress = true");
    with(Feature::Links, "track_links = true");
    // The burst is all that an address gets within a run, however slow the machine.
    with(Feature::RateLimits, &format!("rate_limit = 0.01\nrate_burst = {RATE_BURST}"));
    with(Feature::ConnectionLogins, "origin_idle_timeout = '10 min'");
    with(Feature::Maintenance, &format!("maintenance = {}", settings.maintenance));
    with(Feature::Maintenance, &format!("error_pages = {{ '503' = '{MAINTENANCE_PAGE}' }}"));
    // Every reload changes a key that keeps the copies. Every third also changes one that empties the site.
    if settings.has_one_slot {
        lines.push("max_fetches = 1".into());
    } else if settings.reloads > 0 {
        lines.push(format!("max_fetches = {}", 100 + settings.reloads));
    }
    if settings.reloads >= 3 {
        lines.push(format!("request_headers.set.X-Release = '{}'", settings.reloads / 3));
    }
    lines
}

fn rules(plan: &Plan, area: Area) -> Vec<String> {
    let rule = |name: &str| format!("\n[[site.rule]]\npath = '{}/{name}'", area.folder());
    let rewrite =
        |name: &str| area.is_rewritten.then(|| format!("rewrite = '{}/{name}'", area.origin_folder()));
    let mut lines = vec![];
    if area.is_guarded {
        lines.push(rule("*"));
        lines.push(format!("basic_auth = {{ env = '{PASSWORDS_VARIABLE}' }}"));
        lines.push(format!("deny = ['{DENIED_NETWORK}/16']"));
    }
    if plan.has(Feature::CachedPost) {
        lines.push(rule("search"));
        lines.push("cache_post = true".into());
        lines.extend(rewrite("search"));
    }
    if plan.has(Feature::Graphql) {
        lines.push(rule("graphql"));
        lines.push("graphql = true\npurge_on_mutation = true".into());
        lines.extend(rewrite("graphql"));
    }
    if area.is_rewritten {
        lines.push(rule("*"));
        lines.extend(rewrite("*"));
    }
    lines
}

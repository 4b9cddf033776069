//! The edge.toml of a plan. It has keys only for what is on, so a shrunk plan has a small file.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use super::features::Feature;
use super::plan::Plan;
use super::site::{Area, MIB, Resource};
use crate::support::TOKEN;

pub const RATE_BURST: u32 = 5;
/// It is so far below the site's burst that a visitor meets it before moving to a new address.
pub const RULE_BURST: u32 = 2;
pub const BODY_LIMIT: usize = 1024;
/// Of the first origin. The second has 1.
pub const WEIGHT: usize = 5;
pub const RETRIED_STATUS: u16 = 500;
pub const PARTNER_SITE: &str = "https://partner.test";
pub const OTHER_SITE: &str = "https://other.test";
pub const OFFICE_NETWORK: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 0);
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
    /// In the order of `Server::ALL`.
    pub origins: [String; 3],
    pub login_check: String,
    pub redirects_file: PathBuf,
    /// The keys that name the folder and php-fpm.
    pub root: String,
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
    lines.extend(site_tables(plan));
    for area in Area::ALL {
        if area.features().all(|feature| plan.has(feature)) {
            lines.extend(rules(plan, settings, area));
        }
    }
    // One reload adds a customer with a port, and the next takes those away.
    if settings.reloads % 2 == 1 {
        lines.push(
            "\n[[site]]\nhosts = 'customer.test'\norigins = 'http://127.0.0.1:1'\npurge_token = 'theirs'"
                .into(),
        );
        lines.push("\n[[compat]]\ndialect = 'varnish'\nlisten = 0\nsite = 'customer.test'".into());
    }
    lines.join("\n") + "\n"
}

/// The file that `redirects` names.
pub fn redirects() -> String {
    Area::ALL.map(|area| format!("{0}/old/* {0}/:splat 308\n", area.folder())).concat()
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
    if plan.has(Feature::Timing) {
        // The collector is down.
        lines.push("tracing = { otlp = 'http://127.0.0.1:1', sample = 1 }".into());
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
    let [first, second, backup] = &settings.origins;
    let mut lines = vec!["\n[[site]]".into()];
    if plan.has(Feature::Origins) {
        lines.push(format!("origins = [{{ url = '{first}', weight = {WEIGHT} }}, '{second}']"));
        lines.push(format!("backup_origins = ['{backup}']\nretry_statuses = [{RETRIED_STATUS}]"));
    } else {
        lines.push(format!("origins = ['{first}']"));
    }
    let mut with = |feature: Feature, keys: &str| {
        if plan.has(feature) {
            lines.push(keys.into());
        }
    };
    with(Feature::Esi, "esi = true");
    with(Feature::Compression, "compress = true");
    with(Feature::Dictionaries, "dictionaries = true");
    with(Feature::EarlyHints, "early_hints = true");
    with(Feature::Timing, "server_timing = true");
    with(Feature::Links, "track_links = true");
    with(Feature::Redirects, &format!("redirects = '{}'", settings.redirects_file.display()));
    with(Feature::Variants, "languages = ['en', 'de']");
    with(Feature::Cors, &format!("cors = {{ origins = ['{PARTNER_SITE}'] }}"));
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

fn site_tables(plan: &Plan) -> Vec<String> {
    let mut lines = vec![];
    if plan.has(Feature::Variants) {
        lines.push("\n[[site.variant]]\nheader = 'X-Layout'\ndefault = 'wide'".into());
        lines.push("cases = [{ value = 'narrow', when = { header = { X-Screen = 'small' } } }]".into());
    }
    if plan.has(Feature::Lifetimes) {
        lines.push("\n[[site.on_response]]\nwhen = { header = { X-Kind = 'draft' } }\nstore = false".into());
        for bulletin in Area::ALL.map(|area| area.document(Resource::Bulletin)) {
            lines.push("\n[[site.on_response]]".into());
            lines.push(format!("when = {{ status = '2xx', path = '{}' }}", bulletin.path()));
            lines.push(format!("ttl = '1h'\ntags = ['{}']", bulletin.tag()));
            lines.push("response_headers = { set = { X-Edited = 'yes' }, remove = ['X-Kind'] }".into());
        }
    }
    lines
}

fn rules(plan: &Plan, settings: &Settings, area: Area) -> Vec<String> {
    let rule = |name: &str| format!("\n[[site.rule]]\npath = '{}/{name}'", area.folder());
    let rewrite =
        |name: &str| area.is_rewritten.then(|| format!("rewrite = '{}/{name}'", area.origin_folder()));
    let mut lines = vec![];
    if area.is_guarded {
        lines.push(rule("*"));
        lines.push(format!("basic_auth = {{ env = '{PASSWORDS_VARIABLE}' }}"));
        lines.push(format!("deny = ['{DENIED_NETWORK}/16']"));
    }
    if plan.has(Feature::ForwardAuth) {
        let headers = "key_headers = ['X-Role'], copy_headers = ['X-User']";
        let check = format!(
            "forward_auth = {{ url = '{}/check', {headers}, timeout = '30s' }}",
            settings.login_check
        );
        lines.extend([rule("club-*"), check.clone(), rule("lounge"), check]);
        lines.push(format!("allow = ['{OFFICE_NETWORK}/16']\nsatisfy = 'any'"));
    }
    if plan.has(Feature::RuleLimits) {
        lines.extend([rule("sign-in"), format!("rate_limit = 0.01\nrate_burst = {RULE_BURST}")]);
        lines.extend([rule("items"), format!("request_body = '{}KiB'", BODY_LIMIT / 1024)]);
    }
    if plan.has(Feature::Conditions) {
        let pattern = |name: &str| format!("\n[[site.rule]]\npath_regex = '^{}/{name}$'", area.folder());
        let is_app = "{ header = { X-Client = 'app/*' } }";
        let for_print = format!("when = {{ query = {{ view = 'print' }} }}\nunless = {is_app}");
        for (condition, edition) in [(for_print, "print"), (format!("when = {is_app}"), "app")] {
            lines.extend([
                rule("catalog"),
                condition,
                format!("request_headers.set.X-Edition = '{edition}'"),
            ]);
            lines.extend(rewrite("catalog"));
        }
        lines.push(pattern("(?<name>cata[a-z]+)"));
        lines.push("when = { cookie = { track = { regex = '^beta[0-9]$' } } }".into());
        // Otherwise the cookie would make the request personal.
        lines.push("key_cookies = ['track']".into());
        lines.push(format!("rewrite = '{}/${{name}}?track=beta'", area.origin_folder()));
        lines.extend([pattern("go/([a-z0-9/]+)"), format!("redirect = '{}/$1'", area.folder())]);
    }
    if plan.has(Feature::Lifetimes) {
        // The account says `private` as well as `no-store`, so it must stay out of the store.
        for name in ["feed", "account"] {
            lines.extend([rule(name), "force_ttl = '1h'".into()]);
            lines.extend(rewrite(name));
        }
    }
    if plan.has(Feature::Root) {
        for name in Resource::BY_PHP.map(Resource::name) {
            lines.extend([rule(&name), settings.root.clone(), "try_files = '/index.php{path}'".into()]);
            lines.extend(rewrite(&name));
        }
        let file = area.document(Resource::Stylesheet);
        lines.extend([
            rule(&file.resource.name()),
            settings.root.clone(),
            format!("tags = '{}'", file.tag()),
        ]);
        lines.extend(rewrite(&file.resource.name()));
        if !plan.has(Feature::Cors) {
            lines.push("response_headers.set.Access-Control-Allow-Origin = '*'".into());
        }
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

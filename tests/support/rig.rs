//! An edge in this process, on a stopped clock, in front of a scripted origin.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use selvedge::{Clock, Config, Edge};
use serde_json::Value;

use super::{Message, Origin, Reply, Request, Script, block_on, until};

pub const TOKEN: &str = "admin-token-for-tests";

pub fn start_time() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_700_000_000)
}

pub struct Rig {
    pub edge: Edge,
    pub origin: Origin,
    clock: Clock,
    advance: Arc<dyn Fn(Duration) + Send + Sync>,
    text: String,
}

/// What tests do to an edge, wherever it runs.
pub trait EdgeApi {
    fn address(&self) -> SocketAddr;
    fn admin_address(&self) -> SocketAddr;

    fn request(&self, line: &str) -> Request {
        Request::new(self.address(), line)
    }

    #[track_caller]
    fn get(&self, line: &str) -> Reply {
        self.request(line).send()
    }

    #[track_caller]
    fn get_with(&self, line: &str, headers: &str) -> Reply {
        headers.lines().fold(self.request(line), Request::with).send()
    }

    fn admin(&self, line: &str) -> Request {
        Request::new(self.admin_address(), line)
            .with("host: localhost")
            .with(&format!("authorization: Bearer {TOKEN}"))
    }

    #[track_caller]
    fn purge(&self, body: Value) -> Value {
        let reply = self.admin("POST /purge").body(body.to_string()).send();
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.json()
    }

    fn stats(&self) -> Value {
        self.admin("/stats").send().json()
    }

    /// A number at the top of `/stats`.
    fn figure(&self, name: &str) -> usize {
        self.stats()[name].as_u64().unwrap() as usize
    }

    /// Waits until the figure at a JSON pointer into `/stats` has a value.
    #[track_caller]
    fn until_stat(&self, pointer: &str, value: usize) {
        until(&format!("{pointer} is {value}"), || self.stats().pointer(pointer).unwrap() == value);
    }

    /// Waits for background fetches to end.
    #[track_caller]
    fn settle(&self) {
        self.until_stat("/flights", 0);
    }
}

impl Rig {
    pub fn new(handler: impl Fn(&Message) -> Script + Send + Sync + 'static) -> Self {
        Self::with("", handler)
    }

    pub fn answering(script: Script) -> Self {
        Self::new(move |_| script.clone())
    }

    /// `site` continues the one `[[site]]`, and may go on to other tables.
    pub fn with(site: &str, handler: impl Fn(&Message) -> Script + Send + Sync + 'static) -> Self {
        Self::configured("", site, Origin::new(handler))
    }

    /// `top` holds dotted keys. `ORIGIN` in either stands for the origin's URL.
    pub fn configured(top: &str, site: &str, origin: Origin) -> Self {
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        let text = Self::toml(top, site).replace("ORIGIN", &origin.url());
        let (clock, advance) = Clock::manual(start_time());
        Self { edge: start(&text, &clock), origin, clock, advance: Arc::new(advance), text }
    }

    /// Shuts the edge down, lets `meanwhile` change its configuration or its files, and starts it again.
    pub fn restart_after(mut self, meanwhile: impl FnOnce(&mut String)) -> Self {
        block_on(self.edge.shutdown());
        meanwhile(&mut self.text);
        Self { edge: start(&self.text, &self.clock), ..self }
    }

    pub fn restart(self) -> Self {
        self.restart_after(|_| {})
    }

    pub fn toml(top: &str, site: &str) -> String {
        let token = format!("admin.token = '{TOKEN}'");
        let defaults = [
            "server.listen = '127.0.0.1:0'",
            "server.threads = 2",
            "admin.listen = '127.0.0.1:0'",
            "log.access = 'off'",
            &token,
        ];
        let top = top.replace("NO_TOKEN", "# admin.token");
        let defaults: Vec<_> =
            defaults.into_iter().filter(|line| !top.contains(line.split(' ').next().unwrap())).collect();
        let has_own = ["origins", "root"].iter().any(|key| site.trim_start().starts_with(key));
        let origins = if has_own { "" } else { "origins = ['ORIGIN']" };
        format!("{}\n{top}\n[[site]]\n{origins}\n{site}", defaults.join("\n"))
    }

    pub fn advance(&self, seconds: u64) {
        (self.advance)(Duration::from_secs(seconds));
    }

    /// For moving the clock while the edge is stopped.
    pub fn advancer(&self) -> Arc<dyn Fn(Duration) + Send + Sync> {
        self.advance.clone()
    }

    pub fn clock(&self) -> Clock {
        self.clock.clone()
    }

    /// The HTTP date `offset` seconds from where the clock starts.
    pub fn date(offset: i64) -> String {
        let shift = Duration::from_secs(offset.unsigned_abs());
        httpdate::fmt_http_date(if offset < 0 { start_time() - shift } else { start_time() + shift })
    }
}

fn start(text: &str, clock: &Clock) -> Edge {
    block_on(Edge::start_with_clock(Config::from_toml(text).unwrap(), clock.clone())).unwrap()
}

impl EdgeApi for Rig {
    fn address(&self) -> SocketAddr {
        self.edge.addresses()[0]
    }

    fn admin_address(&self) -> SocketAddr {
        self.edge.admin_address()
    }
}

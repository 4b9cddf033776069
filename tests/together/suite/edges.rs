//! The real binary, alone or as the nodes of a fleet, and what an operator does to it.

use std::any::Any;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::config::{self, PASSWORDS_VARIABLE, Settings};
use super::features::{Feature, Protocol};
use super::plan::Plan;
use super::visitors::{STAFF_PASSWORD, STAFF_USER};
use crate::support::{Authority, EdgeApi, Upgradable, until};

/// Starts a NATS server, and gives its port and something that stops it when dropped.
pub type StartNats = fn() -> (u16, Box<dyn Any + Send + Sync>);

pub struct Edges {
    pub nodes: Vec<Upgradable>,
    pub client_tls: Arc<rustls::ClientConfig>,
    /// Each node's, if the plan has TLS. An upgrade keeps them.
    tls_addresses: Vec<SocketAddr>,
    settings: Mutex<Settings>,
    _authority: Authority,
    _redirects: NamedTempFile,
    _nats: Option<Box<dyn Any + Send + Sync>>,
}

impl Edges {
    pub fn start(
        plan: &Plan,
        origins: [String; 3],
        login_check: String,
        root: String,
        start_nats: Option<StartNats>,
    ) -> Self {
        let authority = Authority::new();
        let nats = plan.has(Feature::Fleet).then(|| start_nats.expect("a fleet needs NATS")());
        let (nats_port, nats) = nats.unzip();
        let redirects = NamedTempFile::new().unwrap();
        std::fs::write(&redirects, config::redirects()).unwrap();
        let settings = Settings {
            origins,
            login_check,
            root,
            redirects_file: redirects.path().into(),
            tls: authority.edge_settings(),
            nats_port,
            reloads: 0,
            maintenance: false,
            has_one_slot: false,
        };
        let passwords = format!("{STAFF_USER}:{}", bcrypt::hash(STAFF_PASSWORD, 4).unwrap());
        let start = |node| {
            Upgradable::with_file(
                &[(PASSWORDS_VARIABLE, &passwords)],
                &config::edge_toml(plan, &settings, node),
            )
        };
        let nodes: Vec<_> = (0..plan.nodes()).map(start).collect();
        let has_tls = plan.protocols().iter().any(|protocol| protocol.has_tls());
        let edges = Self {
            tls_addresses: nodes.iter().filter(|_| has_tls).map(|node| node.tls_address()).collect(),
            nodes,
            client_tls: authority.client(),
            settings: Mutex::new(settings),
            _authority: authority,
            _redirects: redirects,
            _nats: nats,
        };
        edges.until_fleet_has_formed();
        edges
    }

    pub fn address(&self, node: usize, protocol: Protocol) -> SocketAddr {
        if protocol.has_tls() { self.tls_addresses[node] } else { self.nodes[node].address() }
    }

    pub fn settings(&self) -> Settings {
        self.settings.lock().unwrap().clone()
    }

    pub fn reload(&self, plan: &Plan, change: impl FnOnce(&mut Settings)) {
        change(&mut self.settings.lock().unwrap());
        for (index, node) in self.nodes.iter().enumerate() {
            std::fs::write(node.path("edge.toml"), config::edge_toml(plan, &self.settings(), index)).unwrap();
            let reply = node.admin("POST /reload").send();
            assert_eq!(reply.status, 200, "the reload failed: {}", reply.text());
        }
    }

    pub fn upgrade(&self, node: usize) {
        let said = self.nodes[node].upgrade();
        assert!(!said.contains("not upgraded"), "{said}");
        self.until_fleet_has_formed();
    }

    /// The sum over all nodes of the figures at these JSON pointers into `/stats`.
    pub fn total(&self, pointers: &[&str]) -> u64 {
        let figure = |stats: &Value, pointer: &str| {
            stats
                .pointer(pointer)
                .and_then(Value::as_u64)
                .unwrap_or_else(|| panic!("/stats has no {pointer}"))
        };
        let stats = self.nodes.iter().map(|node| node.stats());
        stats.map(|stats| pointers.iter().map(|pointer| figure(&stats, pointer)).sum::<u64>()).sum()
    }

    /// All that the nodes have printed, with their access logs.
    pub fn output(&self) -> String {
        self.nodes.iter().map(|node| node.process.output()).collect()
    }

    fn until_fleet_has_formed(&self) {
        if self.nodes.len() == 1 {
            return;
        }
        let sees_all = |node: &Upgradable| {
            let view = node.admin("/cluster").send().json();
            let members = view["members"].as_array().unwrap();
            let well = members.iter().filter(|member| member["state"] == "up");
            view["current"] == true && well.count() == self.nodes.len()
        };
        until("the fleet has formed", || self.nodes.iter().all(sees_all));
    }
}

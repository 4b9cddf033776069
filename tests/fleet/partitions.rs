//! Three edges on three NATS servers, with every link through a relay that the test can cut. The promise here is
//! about real time, so these tests read the real clock.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::fleet::{Fleet, Nats, cluster, free_port, page, take_turn, try_purge};
use crate::relay::Relay;
use crate::support::*;

const BOUND: Duration = Duration::from_secs(4);
const STREAM: &str = "selvedge-default";

struct Region {
    edges: Vec<Binary>,
    servers: Vec<Nats>,
    /// From one server to another.
    routes: Vec<(usize, usize, Relay)>,
    /// From each edge to the server of the same number, the only one that it knows.
    uplinks: Vec<Relay>,
    version: Arc<AtomicU64>,
    _origin: Origin,
    _turn: MutexGuard<'static, ()>,
}

impl Region {
    fn start() -> Self {
        let (_turn, ports) = (take_turn(), [(); 3].map(|()| free_port()));
        let pairs = (0..3).flat_map(|from| (0..3).filter(move |to| *to != from).map(move |to| (from, to)));
        let routes: Vec<_> = pairs.map(|(from, to)| (from, to, Relay::to(ports[to]))).collect();
        let server = |index: usize| {
            let urls = routes
                .iter()
                .filter(|route| route.0 == index)
                .map(|route| format!("nats://127.0.0.1:{}", route.2.port));
            // Servers tell each other their addresses. The one advertised leads nowhere, so they cannot go around the relays.
            let listen = format!("listen: \"127.0.0.1:{}\", advertise: \"127.0.0.1:1\"", ports[index]);
            Nats::start(&format!(
                "server_name: n{index}\ncluster {{ name: test, {listen}, routes: {} }}",
                json!(urls.collect::<Vec<_>>())
            ))
        };
        let servers: Vec<_> = (0..3).map(server).collect();
        let (uplinks, version): (Vec<_>, _) =
            (servers.iter().map(|server| Relay::to(server.port)).collect(), Arc::new(AtomicU64::new(0)));
        let current = version.clone();
        let origin = Origin::new(move |_| page(current.load(SeqCst).to_string()));
        let edge = |index: usize| {
            let settings = format!(
                "cluster = {{ node = 'edge-{index}', nats = '127.0.0.1:{}', replicas = 3, secret = 'shared', listen = '127.0.0.1:0', hot_after = 1, unconfirmed_max_age = '4s' }}",
                uplinks[index].port
            );
            let edge = Binary::configured(&settings, "", &origin);
            until("it is current", || cluster(&edge)["current"] == true);
            edge
        };
        let region = Self {
            edges: (0..3).map(edge).collect(),
            servers,
            routes,
            uplinks,
            version,
            _origin: origin,
            _turn,
        };
        region.until_healed();
        region
    }

    fn ask(&self, subject: &str) -> Value {
        self.servers[0]
            .try_request(&format!("$JS.API.{subject}.{STREAM}"), "", Duration::from_secs(5))
            .unwrap_or_default()
    }

    fn leader(&self) -> usize {
        let mut leader = None;
        until("the stream has a leader", || {
            leader = server_of(&self.ask("STREAM.INFO"));
            leader.is_some()
        });
        leader.unwrap()
    }

    fn isolate(&self, server: usize, is_cut: bool) {
        self.routes
            .iter()
            .filter(|route| route.0 == server || route.1 == server)
            .for_each(|route| route.2.set_cut(is_cut));
    }

    /// Waits until a purge is confirmed by all three, and has every edge store the page.
    fn until_healed(&self) {
        until("the fleet has healed", || {
            let is_whole = |edge| {
                cluster(edge)["current"] == true && cluster(edge)["members"].as_array().unwrap().len() == 3
            };
            self.edges.iter().all(is_whole) && try_purge(&self.edges[0]).status == 200
        });
        for edge in &self.edges {
            until("it has the page", || edge.get("/").cache() == "HIT");
            assert_eq!(edge.get("/").text(), self.version.load(SeqCst).to_string());
        }
    }

    /// Changes the page, purges it through one edge, and checks that all serve the new one from `BOUND` after that.
    fn publish_through(&self, edge: usize) {
        let version = (self.version.fetch_add(1, SeqCst) + 1).to_string();
        until("the purge is in the log", || matches!(try_purge(&self.edges[edge]).status, 200 | 202));
        let purged = Instant::now();
        until("the bound has been watched past", || {
            let is_late = purged.elapsed() >= BOUND;
            let pages: Vec<_> = self.edges.iter().map(|edge| edge.get("/").text()).collect();
            assert!(!is_late || pages == [&*version; 3], "{pages:?} after {:?}", purged.elapsed());
            purged.elapsed() > BOUND + Duration::from_secs(1)
        });
    }
}

fn server_of(info: &Value) -> Option<usize> {
    info["cluster"]["leader"].as_str()?.strip_prefix('n')?.parse().ok()
}

#[test]
fn no_purged_page_outlives_the_bound_whatever_is_cut_off() {
    let region = Region::start();
    let leader = region.leader();
    region.isolate(leader, true);
    region.publish_through((leader + 1) % 3);
    assert_eq!(cluster(&region.edges[leader])["current"], false);
    region.isolate(leader, false);
    region.until_healed();

    region.uplinks[0].set_cut(true);
    region.publish_through(1);
    region.uplinks[0].set_cut(false);
    region.until_healed();
}

#[test]
fn an_edge_stays_current_when_the_follower_with_its_consumer_is_killed() {
    let mut region = Region::start();
    // Consumers are placed at random, so an edge is restarted until its own is on a follower that it is not connected to.
    let (edge, follower) = loop {
        let leader = region.leader();
        let listed = |region: &Region| {
            region.ask("CONSUMER.LIST")["consumers"].as_array().cloned().unwrap_or_default()
        };
        let before: Vec<_> = listed(&region).iter().map(|consumer| consumer["name"].clone()).collect();
        region.edges[leader].process.kill();
        region.edges[leader] = Binary::in_folder(region.edges[leader].folder.clone());
        region.until_healed();
        let is_its = |consumer: &&Value| {
            !before.contains(&consumer["name"])
                && consumer["push_bound"] == true
                && consumer["config"]["deliver_policy"] == "by_start_sequence"
        };
        match listed(&region).iter().find(is_its).and_then(server_of) {
            Some(server) if server != leader => break (leader, server),
            _ => {}
        }
    };
    region.servers[follower].process.kill();
    let (killed, mut was_current) = (Instant::now(), Instant::now());
    until("it has been watched for long enough", || {
        if cluster(&region.edges[edge])["current"] == true {
            was_current = Instant::now();
        }
        assert!(was_current.elapsed() < Duration::from_secs(3), "{}", cluster(&region.edges[edge]));
        killed.elapsed() > 2 * BOUND
    });
    region.publish_through(3 - edge - follower);
    region.servers[follower].restart();
    region.until_healed();
}

#[test]
fn a_purge_is_split_to_fit_the_streams_own_limit() {
    let nats = Nats::start("");
    let subjects = ["log", "purge", "member.>"].map(|subject| format!("selvedge.default.{subject}"));
    nats.request(
        &format!("$JS.API.STREAM.CREATE.{STREAM}"),
        &json!({ "name": STREAM, "subjects": subjects, "max_msg_size": 8192 }).to_string(),
    );
    let fleet = Fleet::on(
        nats,
        2,
        crate::fleet::PATIENT,
        Origin::new(|request| page("").with(&format!("xkey: {}", &request.target()[1..]))),
    );
    let caches = || ["/tag-999", "/other"].map(|path| fleet.nodes[1].get(path).cache());
    caches();
    fleet.nodes[0]
        .purge(json!({ "tags": (0..1000).map(|index| format!("tag-{index}")).collect::<Vec<_>>() }));
    assert_eq!(caches(), ["MISS", "HIT"]);

    let long = format!("/q?{}", "%C3%A9".repeat(1500));
    fleet.nodes[1].get(&long);
    fleet.nodes[0].purge(json!({ "urls": long }));
    assert_eq!((fleet.nodes[1].get(&long).cache(), caches()), ("MISS".into(), ["HIT"; 2].map(String::from)));
}

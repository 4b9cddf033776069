//! Joining, leaving, spares, and who is let in.

use serde_json::json;

use crate::fleet::*;
use crate::support::*;

fn member_count(node: &Binary) -> usize {
    members(&cluster(node)).len()
}

#[test]
fn a_joining_node_fills_from_the_previous_owners_and_a_leaving_one_drains() {
    let mut fleet = Fleet::new(2, PATIENT, |request| page(request.target()));
    // Keys depend on the origin's port. A page that the first node owned would stay a hit there, and
    // never reach the newcomer, so all of these are the second node's.
    let paths: Vec<_> = (0..40).map(|index| fleet.path_of(1, &format!("/{index}"))).collect();
    let fetches = fleet.origin.count();
    fleet.add("cluster.weight = 2");
    assert!(paths.iter().all(|path| fleet.nodes[0].get(path).cache() == "HIT"));
    assert_eq!(fleet.origin.count(), fetches);
    let share = members(&cluster(&fleet.nodes[0]))[2]["share"].as_f64().unwrap();
    assert!((0.47..0.53).contains(&share), "{share}");
    let taken_over = fleet.nodes[2].stats()["peer_requests_served"].as_u64().unwrap() as usize;
    assert!(taken_over > 0);
    fleet.nodes[2].until_stat("/objects", taken_over);
    let (path, gate) = (fleet.path_of(2, "/slow"), Gate::new());
    try_purge(&fleet.nodes[0]);
    fleet.origin.answer(page("slow").after(&gate));
    let waiting = fleet.nodes[0].request(&path).spawn();
    gate.expect(1);
    fleet.nodes[2].process.signal("TERM");
    until("it has left", || member_count(&fleet.nodes[0]) == 2);
    assert_eq!(try_purge(&fleet.nodes[0]).status, 200);
    gate.open();
    assert_eq!((waiting.join().unwrap().text(), fleet.fetches_of(&path)), ("slow".into(), 2));
    assert_eq!(fleet.nodes[2].process.exit_code(), Some(0));
    assert_eq!((try_purge(&fleet.nodes[0]).status, member_count(&fleet.nodes[0])), (200, 2));
}

#[test]
fn an_upgraded_node_keeps_its_name_and_misses_no_purge() {
    let fleet = Fleet::new(1, "", |_| page("0"));
    let file = format!("disk = {{ path = 'cache', size = '8MiB' }}\n{}", fleet.file("edge-1", ""));
    let node = Upgradable::with_file(&[], &file);
    let paths: Vec<_> = (0..8).map(|number| format!("/{number}")).collect();
    for version in 1..=5 {
        paths.iter().for_each(|path| drop([(); 4].map(|()| node.get(path))));
        fleet.origin.answer(page(version.to_string()));
        std::thread::scope(|threads| {
            threads.spawn(|| assert!(node.upgrade().contains("serves now")));
            until("a purge is confirmed", || try_purge(&fleet.nodes[0]).status == 200);
            assert!(paths.iter().all(|path| node.get(path).text() == version.to_string()));
        });
    }
    assert_eq!((try_purge(&node).status, member_count(&fleet.nodes[0]), member_count(&node)), (200, 2, 2));
}

#[test]
fn an_upgraded_node_keeps_its_memory_but_for_what_was_purged_or_changed_while_it_was_away() {
    let fleet = Fleet::new(1, PATIENT, |_| page("old"));
    let other = &fleet.nodes[0];
    let node = Upgradable::with_file(&[], &fleet.file("edge-1", "cluster.hot_after = 1"));
    until("the node has joined", || member_count(other) == 2 && cluster(&node)["current"] == true);
    let paths = ["/purged", "/changed", "/kept"];
    paths.iter().for_each(|path| drop(node.get(path)));
    node.until_stat("/objects", 3);
    fleet.origin.answer(page("new"));
    let go_on = node.upgrade_with_copies_held(|| {
        until("the node has left", || member_count(other) == 1);
        assert_eq!(other.get("POST /changed").status, 200);
        other.purge(json!({ "urls": ["/purged"] }));
    });
    go_on();
    assert_eq!(node.took_over(1), "1 of 2 copies");
    assert_eq!(paths.map(|path| node.get(path).text()), ["new", "new", "old"]);
}

#[test]
fn a_silent_node_is_a_member_even_for_newcomers_until_it_is_removed() {
    let mut fleet = Fleet::new(2, "", |_| page("v1"));
    fleet.nodes[1].process.signal("STOP");
    let newcomer = Binary::with_file(&fleet.file("edge-2", ""));
    assert_eq!(try_purge(&newcomer).json()["unconfirmed"], json!(["edge-1"]));
    assert_eq!(newcomer.admin("DELETE /cluster/members/edge-9").send().status, 404);
    assert_eq!(newcomer.admin("DELETE /cluster/members/edge-1").send().status, 200);
    assert_eq!([try_purge(&newcomer).status, try_purge(&fleet.nodes[0]).status], [200, 200]);
    fleet.nodes[1].process.signal("CONT");
    fleet.nodes.push(newcomer);
    fleet.until_formed();
}

#[test]
fn a_silent_node_stops_being_a_member_in_time() {
    let mut fleet = Fleet::new(2, "cluster.member_timeout = '5s'", |_| page("v1"));
    fleet.nodes[1].process.kill();
    assert_eq!(try_purge(&fleet.nodes[0]).status, 202);
    until("it has expired", || member_count(&fleet.nodes[0]) == 1);
    assert_eq!(try_purge(&fleet.nodes[0]).status, 200);
}

#[test]
fn a_spare_owns_nothing_until_an_owner_fails() {
    let mut fleet = Fleet::new(2, PATIENT, |_| page("v1"));
    fleet.add("cluster.spare = true");
    let paths: Vec<_> = (0..5).map(|index| fleet.path_of(0, &format!("/{index}"))).collect();
    assert_eq!(fleet.nodes[2].stats()["objects"], 0);
    fleet.nodes[0].process.kill();
    assert!(paths.iter().all(|path| fleet.nodes[1].get(path).detail() == "peer"));
    assert_eq!(fleet.nodes[2].stats()["objects"], 5);
}

#[test]
fn a_duplicate_name_is_refused_and_another_fleet_is_apart() {
    let fleet = Fleet::new(1, PATIENT, |_| page("v1"));
    let (code, said) = run(selvedge(&["serve"]).current_dir(fleet.nodes[0].folder.path()));
    assert!(code == 1 && said.contains("a running node is already named \"edge-0\""), "{said}");
    let stranger = Binary::with_file(&fleet.file("edge-0", "cluster.name = 'other'"));
    stranger.get("/");
    assert_eq!((try_purge(&fleet.nodes[0]).status, stranger.get("/").cache()), (200, "HIT".into()));
}

#[test]
fn only_nodes_with_the_secret_share_copies() {
    let mut fleet = Fleet::new(1, PATIENT, |_| page("v1"));
    fleet.add("cluster.secret = 'another'");
    assert!((0..20).all(|index| fleet.nodes[0].get(&format!("/{index}")).detail().is_empty()));
    assert_eq!(try_purge(&fleet.nodes[0]).status, 200);
    let address = members(&cluster(&fleet.nodes[0]))[0]["address"].as_str().unwrap().replace("http://", "");
    for header in ["", "authorization: Selvedge 00", "authorization: Bearer shared"] {
        assert_eq!(
            Request::new(address.parse().unwrap(), "POST /v1/fetch").with(header).body("{}").send().status,
            401
        );
    }
}

#[test]
fn nats_and_peers_can_use_tls_and_passwords_which_are_never_logged() {
    let authority = Authority::new();
    authority.issue("nats", "127.0.0.1");
    authority.issue("peer", "edge.internal");
    let [ca, nats_cert, nats_key, cert, key] =
        ["ca.pem", "nats.pem", "nats.key", "peer.pem", "peer.key"].map(|name| authority.path(name));
    let nats = Nats::start(&format!(
        "tls {{ cert_file: {nats_cert:?}, key_file: {nats_key:?}, ca_file: {ca:?}, verify: true }}
        authorization {{ user: edge, password: \"hunter2\" }}"
    ));
    let settings = format!(
        "{PATIENT}cluster.nats_ca = {ca:?}\ncluster.nats_cert = {{ cert = {cert:?}, key = {key:?} }}
        cluster.nats_user = 'edge'\ncluster.nats_password = 'hunter2'
        cluster.tls = {{ cert = {cert:?}, key = {key:?}, ca = {ca:?}, name = 'edge.internal' }}"
    );
    let fleet = Fleet::on(nats, 2, &settings, Origin::new(|_| page("v1")));
    let reply = fleet.nodes[1].get(&fleet.path_of(0, "/page"));
    assert_eq!((reply.summary(), reply.detail()), ("HIT v1".into(), "peer".into()));
    assert!(members(&cluster(&fleet.nodes[0]))[1]["address"].as_str().unwrap().starts_with("https://"));
    let wrong =
        Binary::with_file(&fleet.file("edge-2", "").replace("nats = '", "nats = 'nats://edge:hunter3@"));
    assert!(
        wrong.process.after("out of touch").contains("authorization violation"),
        "{}",
        wrong.process.output()
    );
    assert!(
        !(wrong.process.output() + &fleet.nodes[0].process.output() + &cluster(&wrong).to_string())
            .contains("hunter")
    );
}

#[test]
fn nats_can_be_behind_a_proxy_that_ends_tls() {
    let (authority, nats, port) = (Authority::new(), Nats::start(""), free_port());
    authority.issue("nats", "127.0.0.1");
    std::fs::copy(authority.path("nats.key"), authority.path("nats.pem.key")).unwrap();
    let [ca, cert, settings] = ["ca.pem", "nats.pem", "haproxy.cfg"].map(|name| authority.path(name));
    let listener =
        format!("listen nats\nbind 127.0.0.1:{port} ssl crt {cert:?}\nserver a 127.0.0.1:{}\n", nats.port);
    std::fs::write(&settings, listener).unwrap();
    let _proxy = Process::start(std::process::Command::new("haproxy").arg("-db").arg("-f").arg(settings));
    until("the proxy listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());

    let fleet = Fleet::on(nats, 1, PATIENT, Origin::new(|_| page("v1")));
    let file = fleet.file("edge-1", &format!("cluster.nats_ca = {ca:?}\ncluster.nats_tls_first = true"));
    let node = Binary::with_file(&file.replace(&format!(":{}", fleet.nats.port), &format!(":{port}")));
    until("it has joined", || member_count(&fleet.nodes[0]) == 2);
    assert_eq!(try_purge(&node).status, 200);
}

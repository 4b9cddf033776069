//! The fleet as one cache.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::fleet::*;
use crate::support::*;

fn sum(fleet: &Fleet, figure: &str) -> u64 {
    fleet.nodes.iter().map(|node| node.stats()[figure].as_u64().unwrap()).sum()
}

#[test]
fn a_thousand_simultaneous_requests_over_three_nodes_make_one_fetch() {
    let (fleet, gate) = (Fleet::new(3, PATIENT, |_| page("")), Gate::new());
    fleet.origin.answer(page(pattern(5000)).after(&gate));
    let replies = all_at_once((0..1000).map(|index| fleet.nodes[index % 3].request("/")));
    until("all but the leader wait", || sum(&fleet, "waiters") == 999);
    gate.open();
    assert!(replies().iter().all(|reply| reply.status == 200 && reply.body == pattern(5000)));
    assert_eq!(fleet.origin.count(), 1);
}

#[test]
fn an_object_is_stored_once_until_it_is_hot() {
    let fleet = Fleet::new(3, PATIENT, |_| page("v1").with("age: 100"));
    let path = fleet.path_of(0, "/page");
    let (other, objects) = (&fleet.nodes[1], sum(&fleet, "objects"));
    let reply = other.get(&path);
    assert_eq!((reply.summary(), reply.detail()), ("HIT v1".into(), "peer".into()));
    assert!(
        reply.header("age").parse::<u64>().unwrap() >= 100
            && !reply.has("surrogate-key")
            && !reply.has("selvedge-note")
    );
    assert_eq!(sum(&fleet, "objects"), objects);
    assert_eq!(other.get_with(&path, &format!("if-none-match: {}", reply.header("etag"))).status, 304);
    until("it has a copy of its own", || other.get(&path).detail().is_empty());
    assert_eq!((sum(&fleet, "objects"), fleet.fetches_of(&path)), (objects + 1, 1));
    fleet.origin.answer(page("v2"));
    fleet.nodes[2].purge(json!({ "tags": "page" }));
    assert_eq!(other.get(&path).text(), "v2");
}

#[test]
fn a_stale_copy_does_not_become_fresh_by_moving() {
    let lasting = |body| {
        ok(body).with("cache-control: max-age=7200, stale-while-revalidate=86400\nsurrogate-key: page")
    };
    let (fleet, gate) =
        (Fleet::new(2, &format!("{PATIENT}cluster.hot_after = 1"), move |_| lasting("old")), Gate::new());
    let path = fleet.path_of(0, "/page");
    fleet.origin.answer(lasting("new").after(&gate));
    fleet.nodes[0].purge(json!({ "tags": "page", "soft": true }));
    for _ in 0..3 {
        assert_eq!(fleet.nodes[1].get(&path).summary(), "STALE old");
    }
    gate.open();
    until("the refresh has reached the other node", || fleet.nodes[1].get(&path).summary() == "HIT new");
    assert_eq!(fleet.fetches_of(&path), 2);
}

#[test]
fn personal_answers_and_variants_stay_apart() {
    let serial = AtomicUsize::new(0);
    let fleet =
        Fleet::new(3, &format!("{PATIENT}cluster.hot_after = 1"), move |request| match request.target() {
            "/varied" => page(request.header("accept-language")).with("vary: accept-language"),
            "/greeting" => ok("hello").with("cache-control: max-age=60, private=\"x-user\"\nx-user: first"),
            _ => ok(serial.fetch_add(1, SeqCst).to_string()).with("cache-control: private"),
        });
    let replies = all_at_once((0..30).map(|index| fleet.nodes[index % 3].request("/private")))();
    assert_eq!(
        (replies.iter().map(|reply| reply.text()).collect::<HashSet<_>>().len(), fleet.origin.count()),
        (30, 30)
    );
    assert!(replies.iter().all(|reply| reply.detail() == "private"));
    for (node, language) in fleet.nodes.iter().cycle().zip(["fr", "de"].repeat(6)) {
        assert_eq!(node.get_with("/varied", &format!("accept-language: {language}")).text(), language);
    }
    assert_eq!(fleet.fetches_of("/varied"), 2);
    for first in &fleet.nodes {
        first.purge(json!({ "all": true }));
        assert_eq!(first.get("/greeting").header("x-user"), "first");
        assert!(fleet.nodes.iter().all(|node| !node.get("/greeting").has("x-user")));
    }
}

#[test]
fn bypasses_go_straight_to_the_origin_and_a_post_reaches_every_copy() {
    let fleet = Fleet::new(3, &format!("{PATIENT}cluster.hot_after = 1"), |_| page("v1"));
    let path = fleet.path_of(0, "/page");
    fleet.nodes.iter().for_each(|node| drop(node.get(&path)));
    fleet.origin.answer(page("v2"));
    let served = sum(&fleet, "peer_requests_served");
    assert_eq!(fleet.nodes[1].get_with(&path, "if-match: *").summary(), "BYPASS v2");
    assert_eq!(fleet.nodes[1].get(&format!("POST {path}")).cache(), "BYPASS");
    assert_eq!(sum(&fleet, "peer_requests_served"), served);
    assert_eq!(fleet.nodes[1].get(&path).text(), "v2");
    until("the third node has dropped its copy", || fleet.nodes[2].get(&path).text() == "v2");
}

#[test]
fn ranges_and_stored_only_requests_use_the_owners_copy() {
    let fleet = Fleet::new(2, PATIENT, |_| page(pattern(600_000)));
    let (path, other) = (fleet.path_of(0, "/file"), &fleet.nodes[1]);
    let part = other.get_with(&path, "range: bytes=500000-500009");
    assert_eq!(
        (part.status, part.cache(), &part.body[..]),
        (206, "HIT".into(), &pattern(600_000)[500_000..500_010])
    );
    assert_eq!(other.get_with(&path, "cache-control: only-if-cached").cache(), "HIT");
    assert_eq!(other.get(&format!("HEAD {path}")).header("content-length"), "600000");
    assert!(other.get(&path).body == pattern(600_000));
    assert_eq!(fleet.fetches_of(&path), 1);
}

#[test]
fn explain_on_another_node_names_the_owner_whose_copy_would_answer() {
    let fleet = Fleet::new(2, &format!("{PATIENT}cluster.hot_after = 200"), |_| page("page"));
    let (path, owner, other) = (fleet.path_of(0, "/page"), &fleet.nodes[0], &fleet.nodes[1]);
    let explain = |node: usize, headers: &[&str]| {
        let question = json!({ "url": format!("http://site.test{path}"), "headers": headers });
        let answer = fleet.nodes[node].admin("POST /explain").body(question.to_string()).send().json();
        answer["summary"].as_str().unwrap().replace(answer["owner"].as_str().unwrap(), "OWNER")
    };
    owner.get(&path);
    assert_eq!(explain(0, &[]), "Cached: a fresh copy answers this request.");
    assert_eq!(
        explain(1, &[]),
        "Cacheable. This node has no fresh copy, and would ask OWNER, which owns it."
    );

    fleet.origin.answer(ok("own page").with("cache-control: private"));
    for headers in [&[][..], &["cookie: theme=dark"]] {
        assert_eq!(
            explain(1, headers),
            "A copy at OWNER, which owns this URL, may answer: explain it there. Without one: Not cached."
        );
    }
    assert_eq!(other.get_with(&path, "cookie: theme=dark").summary(), "HIT page");

    // This one goes straight to the origin.
    assert_eq!(explain(1, &["authorization: Bearer x"]), "Not cached.");
    assert_eq!(other.get_with(&path, "authorization: Bearer x").summary(), "MISS own page");
}

#[test]
fn warming_one_node_warms_the_owners() {
    let fleet = Fleet::new(2, PATIENT, |_| page("v1"));
    let urls: Vec<_> = (0..20).map(|index| format!("site.test/{index}")).collect();
    let order = json!({ "urls": urls, "rate": 1000 }).to_string();
    assert_eq!(fleet.nodes[0].admin("POST /warm").body(order).send().json()["stored"], 20);
    assert!((0..20).all(|index| fleet.nodes[1].get(&format!("/{index}")).cache() == "HIT"));
}

#[test]
fn an_origins_error_is_passed_on_and_an_owner_that_cannot_reach_it_is_passed_over() {
    let fleet = Fleet::new(2, PATIENT, |_| page("v1"));
    let path = fleet.path_of(0, "/page");
    fleet.nodes[0].purge(json!({ "all": true }));
    fleet.origin.answer(status(503).then("busy"));
    assert_eq!((fleet.nodes[1].get(&path).summary(), fleet.fetches_of(&path)), ("MISS busy".into(), 2));
    fleet.origin.answer(page("v1"));
    let path = fleet.path_of(0, "/other");
    fleet.nodes[0].purge(json!({ "all": true }));
    let file = std::fs::read_to_string(fleet.nodes[0].path("edge.toml")).unwrap();
    std::fs::write(
        fleet.nodes[0].path("edge.toml"),
        file + "origin_idle_timeout = 0\nbreaker_failures = 1\nbreaker_cooldown = '1h'",
    )
    .unwrap();
    assert_eq!(fleet.nodes[0].admin("POST /reload").send().status, 200);
    fleet.origin.stop();
    assert!(fleet.nodes[0].get(&path).status >= 502);
    fleet.origin.resume();
    fleet.origin.answer(page("v2"));
    assert_eq!(fleet.nodes[1].get(&path).text(), "v2");
}

#[test]
fn the_rate_limit_counts_only_what_reaches_the_origin() {
    let fleet = Fleet::with_site(2, PATIENT, "rate_limit = 0.001\nrate_burst = 1", |_| page("v1"));
    let urls: Vec<_> = (0..20).map(|index| format!("site.test/{index}")).collect();
    fleet.nodes[0].admin("POST /warm").body(json!({ "urls": urls, "rate": 1000 }).to_string()).send();
    let served = |prefix| {
        (0..20).filter(|index| fleet.nodes[1].get(&format!("/{prefix}{index}")).status == 200).count()
    };
    assert_eq!([served(""), served("new-")], [20, 2]);
}

#[test]
fn an_overloaded_owners_keys_spill_to_the_next_choice() {
    let (fleet, gate) =
        (Fleet::new(3, &format!("{PATIENT}cluster.spill_above = 2"), |_| page("")), Gate::new());
    let paths: Vec<_> = (0..8).map(|index| fleet.path_of(0, &format!("/{index}"))).collect();
    fleet.nodes[0].purge(json!({ "all": true }));
    fleet.origin.answer(page("slow").after(&gate));
    let replies = all_at_once(paths.iter().map(|path| fleet.nodes[1].request(path)));
    gate.expect(8);
    assert!(fleet.nodes[0].stats()["flights"].as_u64().unwrap() < 8);
    gate.open();
    assert!(replies().iter().all(|reply| reply.text() == "slow"));
}

#[test]
fn a_response_that_is_not_stored_keeps_its_header_names_through_a_peer() {
    use std::io::{Read, Write};
    let fleet = Fleet::new(2, PATIENT, |_| page(""));
    let path = fleet.path_of(0, "/page");
    fleet.nodes[0].purge(json!({"all": true}));
    fleet.origin.answer(ok("mine").with("cache-control: no-store\nX-MyApp-ID: 7"));
    let asked = || fleet.nodes[1].stats()["peer_requests"].as_u64().unwrap();
    let (before, mut response) = (asked(), String::new());
    let mut client = std::net::TcpStream::connect(fleet.nodes[1].address()).unwrap();
    client.write_all(&fleet.nodes[1].request(&path).with("connection: close").bytes()).unwrap();
    client.read_to_string(&mut response).unwrap();
    assert!(response.contains("\r\nX-MyApp-ID: 7\r\n"), "{response}");
    assert!(asked() > before);
}

const MULTI_PROBE: &str = "cluster.placement = 'multi-probe'\n";

#[test]
fn under_multi_probe_the_fleet_fetches_each_object_once() {
    let fleet = Fleet::new(3, &format!("{PATIENT}{MULTI_PROBE}"), |request| page(request.target()));
    let paths: Vec<_> = (0..30).map(|index| format!("/{index}")).collect();
    for node in &fleet.nodes {
        paths.iter().for_each(|path| assert_eq!(node.get(path).text(), *path));
        assert_eq!(
            (&cluster(node)["placement"], &node.stats()["troubles"]),
            (&"multi-probe".into(), &serde_json::json!([]))
        );
    }
    assert_eq!(fleet.origin.count(), 30);
    // With these names the first node owns 2% of the keys, so one of its own is looked for.
    for (index, node) in fleet.nodes.iter().enumerate() {
        let before = node.stats()["origin_fetches"].as_u64();
        let path = fleet.path_of(index, &format!("/own-{index}"));
        fleet.nodes.iter().for_each(|other| assert_eq!(other.get(&path).text(), path));
        assert!(fleet.fetches_of(&path) == 1 && node.stats()["origin_fetches"].as_u64() > before);
    }
}

#[test]
fn nodes_that_disagree_on_placement_say_so_and_still_answer_and_purge_rightly() {
    let mut fleet = Fleet::new(2, PATIENT, |request| page(format!("old {}", request.target())));
    fleet.add(MULTI_PROBE);
    fleet.nodes[0].process.after("edge-2 has `cluster.placement` \"multi-probe\" and we have \"ring\"");
    assert_eq!(fleet.nodes[2].stats()["troubles"][0]["title"], "The node edge-0 disagrees on placement");
    for version in ["old", "new"] {
        for path in (0..30).map(|index| format!("/{index}")) {
            let replies = all_at_once(fleet.nodes.iter().map(|node| node.request(&path)))();
            assert!(replies.iter().all(|reply| reply.text() == format!("{version} {path}")));
        }
        fleet.origin.set(|request| page(format!("new {}", request.target())));
        assert_eq!(try_purge(&fleet.nodes[2]).status, 200);
    }
}

#[test]
fn found_tags_reads_by_post_and_fragments_work_from_every_node() {
    let site = "esi = true\ncache_post = true\nfind_tags = ['post-{$.id}']\n";
    let version = |version: &'static str| {
        move |request: &Message| match request.target() {
            "/part" => page(format!("{{\"id\":7,\"v\":\"{version}{}\"}}", request.text()))
                .with("content-type: application/json"),
            target => {
                (if target == "/private" { |body| ok(body).with("cache-control: private") } else { page })(
                    "a<esi:include src='/part'/>",
                )
                .with("surrogate-control: content=\"ESI/1.0\"")
            }
        }
    };
    let fleet = Fleet::with_site(3, PATIENT, site, version("old"));
    for text in ["old", "new"] {
        for node in fleet.nodes.iter().chain(&fleet.nodes) {
            for path in ["/page", "/private"] {
                let replies = [node.request(path).with("range: bytes=0-0").send(), node.get(path)];
                assert!(
                    replies.iter().all(|reply| reply.text() == format!("a{{\"id\":7,\"v\":\"{text}\"}}")),
                    "{path}"
                );
            }
            assert_eq!(node.request("POST /part").body("!").send().json()["v"], format!("{text}!"));
        }
        fleet.origin.set(version("new"));
        let purge = fleet.nodes[1].admin("POST /purge").body(r#"{"tags": "post-7"}"#).send();
        assert_eq!(purge.status, 200);
    }
}

#[test]
fn a_page_counts_once_against_the_rate_limit_of_each_node_that_fetches_its_fragments() {
    let site = "esi = true\nrate_limit = 0.001\nrate_burst = 2";
    let fleet = Fleet::with_site(2, PATIENT, site, |request| match request.target().strip_prefix("/page-") {
        Some(name) => {
            page((0..24).map(|part| format!("<esi:include src='/{name}/{part}'/>")).collect::<String>())
                .with("surrogate-control: content=\"ESI/1.0\"")
        }
        None => page("x"),
    });
    let replies = ["/page-a", "/page-b", "/page-c"].map(|path| fleet.nodes[0].get(path));
    assert_eq!(replies.each_ref().map(|reply| reply.status), [200, 200, 429]);
    assert_eq!(replies[1].text(), "x".repeat(24));
}

#[test]
fn a_cookie_that_the_origin_has_set_through_one_node_is_a_session_on_all() {
    let fleet = Fleet::new(2, PATIENT, |request| match request.target() {
        "/login" => status(204).with("set-cookie: k9=a"),
        _ => page(request.header("cookie")),
    });
    let path = fleet.path_of(0, "/page");
    fleet.nodes[0].get(&path);
    for node in &fleet.nodes {
        assert_eq!(node.get_with(&path, "cookie: k9=a").summary(), "HIT ");
    }
    fleet.nodes[1].get("POST /login");
    assert_eq!(fleet.nodes[1].get_with(&path, "cookie: k9=a").text(), "k9=a");
    until("the other node knows it", || fleet.nodes[0].get_with(&path, "cookie: k9=a").text() == "k9=a");
    assert_eq!(fleet.nodes[1].get(&path).summary(), "HIT ");
}

/// Two nodes with one slot each, behind a proxy. With one thread, a fetch that is hurried has moved up before the
/// origin's next answer is read.
fn fleet_with_one_slot() -> Fleet {
    Fleet::with_site(
        2,
        &format!("{PATIENT}server.threads = 1\nserver.trusted_proxies = '127.0.0.1'"),
        "max_fetches = 1",
        |_| page("v1"),
    )
}

#[test]
fn a_reader_at_one_node_goes_first_at_the_owner_also_by_joining_a_crawlers_fetch() {
    let (fleet, gate) = (fleet_with_one_slot(), Gate::new());
    let [holder, crawled, shared, read] =
        ["/holder", "/crawled", "/shared", "/read"].map(|path| fleet.path_of(0, path));
    let (owner, other) = (&fleet.nodes[0], &fleet.nodes[1]);
    let from = |address: &str, path: &str| other.request(path).with(&format!("x-forwarded-for: {address}"));
    assert_eq!(from("192.0.2.1", &read).send().cache(), "HIT");
    owner.purge(json!({ "all": true }));
    fleet.origin.answer(page("v2").after(&gate));
    let mut waiting = vec![from("198.51.100.1", &holder).spawn()];
    gate.expect(1);
    let before = fleet.origin.count();
    for (address, path) in [("198.51.100.2", &crawled), ("198.51.100.3", &shared), ("192.0.2.1", &read)] {
        waiting.push(from(address, path).spawn());
        owner.until_stat("/sites/0/queued", waiting.len() - 1);
    }
    let served = owner.stats()["peer_requests_served"].as_u64().unwrap();
    waiting.push(from("192.0.2.1", &shared).spawn());
    owner.until_stat("/peer_requests_served", served as usize + 1);
    gate.open();
    assert!(waiting.into_iter().all(|reply| reply.join().unwrap().text() == "v2"));
    let order: Vec<_> =
        fleet.origin.seen()[before..].iter().map(|request| request.target().to_owned()).collect();
    assert_eq!(order, [shared, read, crawled]);
}

#[test]
fn a_page_that_is_hot_on_every_node_comes_back_by_one_fetch() {
    let fleet = fleet_with_one_slot();
    let path = fleet.path_of(0, "/front");
    fleet.nodes.iter().for_each(|node| (0..150).for_each(|_| _ = node.get(&path)));
    let asked = sum(&fleet, "peer_requests_served");
    fleet.origin.answer(page("v2"));
    fleet.nodes[1].purge(json!({ "all": true }));
    until("both have asked", || sum(&fleet, "peer_requests_served") > asked && sum(&fleet, "refetched") > 0);
    fleet.nodes.iter().for_each(|node| node.settle());
    assert!(fleet.nodes.iter().all(|node| node.get(&path).summary() == "HIT v2"));
    assert_eq!(fleet.fetches_of(&path), 2);
}

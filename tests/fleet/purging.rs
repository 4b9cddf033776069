//! One purge that every node confirms.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::fleet::*;
use crate::support::*;

#[test]
fn readers_on_all_nodes_get_no_old_answer_after_a_200() {
    let version = Arc::new(AtomicUsize::new(0));
    let source = version.clone();
    let fleet = Fleet::new(3, &format!("{PATIENT}cluster.hot_after = 2"), move |_| {
        let read = source.load(SeqCst);
        // The delay between reading and answering is the race under test.
        std::thread::sleep(std::time::Duration::from_micros(fastrand::u64(..3000)));
        page(read.to_string())
    });
    let (purged, reads, old, done) =
        (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    // Keys depend on the origin's port, so a page of each node has to be looked for.
    let (nodes, paths) = (&fleet.nodes, [0, 1, 2].map(|node| fleet.path_of(node, "/page")));
    std::thread::scope(|scope| {
        for node in nodes.iter().cycle().take(6) {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    let (at_least, path) = (purged.load(SeqCst), &paths[reads.fetch_add(1, SeqCst) % 3]);
                    old.fetch_add(
                        (node.get(path).text().parse::<usize>().unwrap() < at_least).into(),
                        SeqCst,
                    );
                }
            });
        }
        let editor = scope.spawn(|| {
            for edit in 1..=400 {
                version.store(edit, SeqCst);
                nodes[edit % 3].purge(json!({ "tags": "page" }));
                purged.store(edit, SeqCst);
            }
        });
        let edited = editor.join();
        done.store(true, SeqCst);
        edited.unwrap();
    });
    assert_eq!(old.load(SeqCst), 0, "old answers in {reads:?} reads");
    assert!(nodes.iter().all(|node| node.stats()["peer_requests_served"].as_u64().unwrap() > 0));
}

#[test]
fn a_purge_larger_than_a_nats_message_reaches_all_and_is_on_each_record() {
    let fleet = Fleet::on(Nats::start("max_payload: 16KB"), 2, PATIENT, Origin::new(|_| page("v1")));
    let path = fleet.path_of(1, "/page");
    let tags: Vec<_> = (0..10_000).map(|index| format!("other-{index}")).collect();
    fleet.nodes[0].purge(json!({ "tags": tags }));
    assert_eq!(fleet.nodes[1].get(&path).cache(), "HIT");
    fleet.nodes[0].purge(json!({ "tags": ([&tags[..], &["page".into()]].concat()) }));
    assert_eq!(fleet.nodes[1].get(&path).cache(), "MISS");
    let newest = &fleet.nodes[1].admin("/purges").send().json()["purges"][0];
    assert_eq!((&newest["source"], &newest["selectors_omitted"]), (&json!("api on edge-0"), &json!(9951)));
}

#[test]
fn another_system_purges_by_publishing_and_a_malformed_message_is_skipped() {
    let fleet = Fleet::new(2, PATIENT, |_| page("v1"));
    let path = fleet.path_of(0, "/page");
    for (subject, message) in
        [("purge", "{\"tagz\": 1}"), ("purge", ""), ("log", "nonsense"), ("member.x", "[]")]
    {
        fleet.nats.request(&format!("selvedge.default.{subject}"), message);
    }
    fleet.nodes[1].purge(json!({ "tags": "other" }));
    assert_eq!(fleet.nodes[0].get(&path).cache(), "HIT");
    fleet.nats.request("selvedge.default.purge", r#"{"tags": ["Page"]}"#);
    for node in &fleet.nodes {
        node.until_stat("/purges", 2);
        let history = node.admin("/purges").send().text();
        assert!(
            history.contains("unknown field `tagz`") && history.matches("refused").count() == 3,
            "{history}"
        );
    }
    assert_eq!(fleet.nodes[1].get(&path).cache(), "MISS");
}

#[test]
fn every_way_in_says_who_has_not_confirmed() {
    let mut fleet = Fleet::new(2, "", |_| page("v1"));
    let senders = "[[webhook]]\nname = 'cms'\nprovider = 'token'\nsecret = 's'\n[[compat]]\ndialect = 'varnish'\nlisten = 0\ntoken = 't'";
    fleet.nodes.push(Binary::with_file(&(fleet.file("edge-2", "") + senders)));
    fleet.until_formed();
    fleet.nodes[0].process.kill();
    let node = &fleet.nodes[2];
    let hook = node.request("POST /.selvedge/hooks/cms?token=s").body(r#"{"tags": ["page"]}"#).send();
    for reply in [try_purge(node), hook] {
        assert_eq!((reply.status, &reply.json()["unconfirmed"]), (202, &json!(["edge-0"])));
    }
    let compat = Request::new(node.process.after("compat port on http://").parse().unwrap(), "PURGE /")
        .with("x-key: t")
        .send();
    assert_eq!((compat.status, compat.header("selvedge-unconfirmed")), (202, "edge-0".into()));
    let (code, said) = node.command(&["purge", "--all"]);
    assert!(code == 1 && said.contains("not confirmed by edge-0"), "{said}");
}

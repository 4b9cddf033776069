//! Nodes and NATS that die, freeze and come back.

use serde_json::json;

use crate::fleet::*;
use crate::support::*;

#[test]
fn killing_or_freezing_a_node_fails_no_request_on_the_others() {
    for signal in ["KILL", "STOP"] {
        let (fleet, gate) = (Fleet::new(3, "", |request| page(request.target())), Gate::new());
        let (awaited, begun) = (fleet.path_of(0, "/awaited"), fleet.path_of(0, "/begun"));
        try_purge(&fleet.nodes[0]);
        let (held, body) = (gate.clone(), pattern(900_000));
        fleet.origin.set(move |request| match request.target() {
            path if path.starts_with("/awaited") => page(path).after(&held),
            path if path.starts_with("/begun") => page(&body[..400_000]).pause(&held).then(&body[400_000..]),
            path => page(path),
        });
        let (waiting, mut reading) =
            (fleet.nodes[1].request(&awaited).spawn(), fleet.nodes[2].request(&begun).open());
        reading.read_at_least(100_000);
        gate.expect(2);
        fleet.nodes[0].process.signal(signal);
        gate.open();
        for (index, node) in fleet.nodes[1..].iter().cycle().take(60).enumerate() {
            assert_eq!(node.get(&format!("/{}", index / 2)).text(), format!("/{}", index / 2), "{signal}");
        }
        assert_eq!(waiting.join().unwrap().text(), awaited, "{signal}");
        assert!(reading.finish().unwrap().body == pattern(900_000), "{signal}");
    }
}

#[test]
fn a_body_that_has_changed_or_is_personal_is_never_joined_to_a_dead_peers_part() {
    let same_start = || page(vec![1; 400_000]).then(vec![2; 400_000]);
    let others = ["cache-control: private", "vary: cookie", "set-cookie: a=1", "surrogate-key: more"];
    for other in others.map(|header| same_start().with(header)).into_iter().chain([page(vec![2; 800_000])]) {
        let (mut fleet, gate) = (Fleet::new(2, PATIENT, |_| page("")), Gate::new());
        let path = fleet.path_of(0, "/file");
        try_purge(&fleet.nodes[0]);
        fleet.origin.answer(page(vec![1; 400_000]).pause(&gate).then(vec![1; 400_000]));
        let mut reading = fleet.nodes[1].request(&path).open();
        reading.read_at_least(100_000);
        fleet.origin.answer(other);
        let fetches = fleet.fetches_of(&path);
        fleet.nodes[0].process.kill();
        assert!(reading.finish().is_err());
        assert_eq!(fleet.fetches_of(&path), fetches + 1, "the origin was asked to take over");
        gate.open();
    }
}

#[test]
fn a_node_that_is_cut_off_does_not_renew_a_copy_by_its_validator() {
    let mut fleet = Fleet::new(1, "", |_| ok("old").with("cache-control: no-cache\netag: \"same\""));
    fleet.nodes[0].get("/");
    fleet.nats.process.kill();
    until("it knows", || cluster(&fleet.nodes[0])["current"] == false);
    fleet.origin.set(|request| if request.has("if-none-match") { status(304) } else { ok("new") });
    assert_eq!(fleet.nodes[0].get("/").text(), "new");
}

#[test]
fn a_node_that_was_stopped_during_a_purge_never_serves_the_page_from_its_disk() {
    let mut fleet = Fleet::new(2, DISK, |request| match request.target().starts_with("/kept") {
        true => ok("kept").with("cache-control: max-age=3600"),
        false => page("old"),
    });
    let kept = fleet.path_of(1, "/kept");
    for trouble in ["none", "NATS is down", "the log is trimmed"] {
        fleet.origin.answer(page("old"));
        let path = fleet.path_of(1, &format!("/{}", trouble.len()));
        fleet.nodes[1].until_stat("/disk/queued", 0);
        fleet.nodes[1].process.kill();
        fleet.origin.answer(page("new"));
        assert_eq!(try_purge(&fleet.nodes[0]).json()["unconfirmed"], json!(["edge-1"]));
        match trouble {
            "NATS is down" => fleet.nats.process.kill(),
            "the log is trimmed" => fleet.nats.request("$JS.API.STREAM.PURGE.selvedge-default", ""),
            _ => {}
        }
        fleet.restart(1);
        assert_eq!(fleet.nodes[1].get(&path).text(), "new", "{trouble}");
        if trouble == "NATS is down" {
            fleet.nats.restart();
        }
        fleet.until_formed();
        assert_eq!(fleet.nodes[1].get(&path).text(), "new", "{trouble}");
        assert_eq!(fleet.nodes[1].get(&kept).text() == "kept", trouble != "the log is trimmed", "{trouble}");
    }
}

#[test]
fn without_nats_the_site_stays_up_within_the_bound_and_a_purge_is_sent_on_later() {
    let mut fleet = Fleet::new(2, "cluster.unconfirmed_max_age = '3s'", |request| {
        match request.target().starts_with("/kept") {
            true => ok("kept").with("cache-control: max-age=3600"),
            false => page("v1"),
        }
    });
    let (here, there, kept) =
        (fleet.path_of(0, "/here"), fleet.path_of(1, "/there"), fleet.path_of(1, "/kept"));
    let untouched = fleet.path_of(1, "/untouched");
    fleet.nats.process.kill();
    until("both know", || fleet.nodes.iter().all(|node| cluster(node)["current"] == false));
    fleet.origin.answer(page("v2"));
    let refused = try_purge(&fleet.nodes[0]);
    assert!(
        refused.status == 503
            && refused.text().contains("in force on this node, but has not reached the others")
    );
    assert_eq!(
        (fleet.nodes[0].get(&here).text(), fleet.nodes[0].get(&there).text()),
        ("v2".into(), "v2".into())
    );
    until("the other node's copy is too old", || fleet.nodes[1].get(&there).detail() == "unconfirmed");
    assert_eq!(fleet.nodes[1].get(&there).text(), "v2");
    assert_eq!(fleet.nodes[1].get("/.selvedge/readyz").status, 200);
    fleet.nats.restart();
    fleet.until_formed();
    until("the purge is in the log", || cluster(&fleet.nodes[0])["unlogged_purges"] == 0);
    assert_eq!(
        (fleet.nodes[1].get(&untouched).text(), fleet.nodes[1].get(&kept).summary()),
        ("v2".into(), "HIT kept".into())
    );
}

#[test]
fn a_frozen_nats_is_noticed_and_holds_up_no_purge() {
    let fleet = Fleet::new(2, "", |_| page("v1"));
    fleet.nats.process.signal("STOP");
    assert_eq!(try_purge(&fleet.nodes[0]).status, 503);
    until("it knows", || cluster(&fleet.nodes[1])["current"] == false);
    assert_eq!(fleet.nodes[1].get("/").status, 200);
    fleet.nats.process.signal("CONT");
    until("a purge is confirmed", || try_purge(&fleet.nodes[0]).status == 200);
}

#[test]
fn a_stream_that_is_created_anew_or_rolled_back_drops_every_copy() {
    let mut fleet = Fleet::new(2, PATIENT, |_| page("v1"));
    let copy = |from: &str, to: &str, fleet: &Fleet| {
        let script = format!("rm -rf {to} && cp -R {from} {to}");
        assert_eq!(
            run(std::process::Command::new("sh").args(["-c", &script]).current_dir(fleet.nats.folder.path()))
                .0,
            0
        );
    };
    for trouble in ["empty", "deleted", "rolled-back"] {
        fleet.nats.process.kill();
        copy("data", "backup", &fleet);
        fleet.nats.restart();
        until("a purge is confirmed", || try_purge(&fleet.nodes[0]).status == 200);
        fleet.until_formed();
        let (path, drops) = (fleet.path_of(1, &format!("/{trouble}")), |node: &Binary| {
            node.process.output().matches("is dropped").count()
        });
        let before: Vec<_> = fleet.nodes.iter().map(drops).collect();
        match trouble {
            "empty" => fleet.nats.restart_empty(),
            "deleted" => fleet.nats.request("$JS.API.STREAM.DELETE.selvedge-default", ""),
            _ => {
                fleet.nats.process.kill();
                copy("backup", "data", &fleet);
                fleet.nats.restart();
            }
        }
        until("both have noticed", || {
            fleet.nodes.iter().zip(&before).all(|(node, before)| drops(node) > *before)
        });
        fleet.until_formed();
        assert_eq!(fleet.nodes[1].get(&path).cache(), "MISS", "{trouble}");
    }
    assert_eq!(try_purge(&fleet.nodes[1]).status, 200);
}

//! A scanner that asks for made-up paths gets only its share of the origin.

use serde_json::json;

use crate::support::*;

const SHARE: &str = "max_fetches = 8\nmax_queue = 20\nunknown_path_share = 0.25";

/// Paths under `/scan` are missing, and are answered only once the gate opens.
fn origin(gate: &Gate) -> Origin {
    let gate = gate.clone();
    Origin::new(
        move |request| {
            if request.target().starts_with("/scan") { status(404).after(&gate) } else { cached("page") }
        },
    )
}

/// Takes the whole share, and has `queued` more waiting.
fn flood(rig: &Rig, gate: &Gate, queued: usize) -> impl FnOnce() -> Vec<Reply> + use<> {
    let requests: Vec<_> = (0..2 + queued).map(|path| rig.request(&format!("/scan/{path}"))).collect();
    let replies = all_at_once(requests);
    gate.expect(2);
    rig.until_stat("/sites/0/queued", queued);
    replies
}

#[test]
fn known_pages_pass_a_flood_and_a_new_page_is_served_after_it() {
    let gate = Gate::new();
    let rig = Rig::configured("", SHARE, origin(&gate));
    rig.get("/known");
    rig.purge(json!({ "all": true }));
    let replies = flood(&rig, &gate, 9);
    let new = rig.request("/new").spawn();
    rig.until_stat("/sites/0/queued", 10);
    let refused = rig.get("/scan/one-too-many");
    assert_eq!((refused.status, refused.detail()), (503, "unknown-path".into()));
    assert_eq!(["/known", "/known?page=2", "POST /known"].map(|line| rig.get(line).status), [200; 3]);
    assert_eq!(rig.stats()["sites"][0]["fetches"], 2);
    (0..9).for_each(|path| _ = rig.get(&format!("/scan/more/{path}")));
    let [trouble] = &crate::admin::watching::troubles(&rig, "")[..] else { panic!("not one trouble") };
    assert!(trouble.starts_with("The site default seems to be scanned. 10 requests"), "{trouble}");
    gate.open();
    assert!(replies().iter().all(|reply| reply.status == 404));
    assert_eq!(new.join().unwrap().summary(), "MISS page");
}

#[test]
fn another_visitors_new_page_does_not_wait_behind_the_scanners_queue() {
    let gate = Gate::new();
    let settings = "max_fetches = 4\nunknown_path_share = 0.25";
    let rig = Rig::configured("server.trusted_proxies = ['127.0.0.1']", settings, origin(&gate));
    let replies = all_at_once((0..20).map(|path| rig.request(&format!("/scan/{path}"))));
    rig.until_stat("/sites/0/queued", 19);
    // Any one of them may share the scanner's lane.
    let visitors = all_at_once((0..6).map(|visitor| {
        rig.request(&format!("/new/{visitor}")).with(&format!("x-forwarded-for: 192.0.2.{visitor}"))
    }));
    rig.until_stat("/sites/0/queued", 25);
    gate.open();
    assert!(visitors().iter().all(|reply| reply.status == 200) && replies().len() == 20);
    assert!(rig.origin.seen()[1].target().starts_with("/new/"));
}

#[test]
fn a_path_stays_unknown_while_it_answers_404_and_a_warm_up_needs_no_share() {
    let gate = Gate::new();
    let rig = Rig::configured("", SHARE, Origin::new(|_| status(404).with("cache-control: no-store")));
    rig.get("/missing");
    let held = gate.clone();
    rig.origin.set(
        move |request| if request.target() == "/warmed" { cached("") } else { status(404).after(&held) },
    );
    let replies = flood(&rig, &gate, 0);
    let again = rig.request("/missing").spawn();
    rig.until_stat("/sites/0/queued", 1);
    let warmed =
        rig.admin("POST /warm").body(json!({ "urls": ["http://site.test/warmed"] }).to_string()).send();
    assert_eq!(warmed.json()["stored"], 1);
    gate.open();
    assert_eq!((replies().len(), again.join().unwrap().status), (2, 404));
}

#[test]
fn after_a_restart_a_page_that_was_served_from_disk_is_known() {
    let (gate, folder) = (Gate::new(), tempfile::tempdir().unwrap());
    let rig =
        Rig::configured(&crate::store::disk::disk_settings(folder.path(), "64MiB"), SHARE, origin(&gate));
    rig.get("/known");
    let rig = rig.restart();
    assert_eq!(rig.get("/known").cache(), "HIT");
    rig.purge(json!({ "all": true }));
    let replies = flood(&rig, &gate, 1);
    assert_eq!(rig.get("/known").summary(), "MISS page");
    gate.open();
    replies();
}

#[test]
fn a_reload_that_adds_the_share_knows_the_pages_in_memory() {
    let gate = Gate::new();
    let origin = origin(&gate);
    let edge = Binary::configured("", "", &origin);
    edge.get("/known");
    std::fs::write(edge.path("edge.toml"), Rig::toml("", SHARE).replace("ORIGIN", &origin.url())).unwrap();
    assert_eq!(edge.admin("POST /reload").send().status, 200);
    edge.purge(json!({ "all": true }));
    let replies = all_at_once((0..3).map(|path| edge.request(&format!("/scan/{path}"))));
    edge.until_stat("/sites/0/queued", 1);
    assert_eq!(edge.get("/known").summary(), "MISS page");
    gate.open();
    replies();
}

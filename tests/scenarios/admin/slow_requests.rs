//! Where a request's time went. Each test holds one step at a gate while real time passes, and checks only that the time
//! is given to that step. Nothing here depends on how quick the rest is.

use std::time::Duration;

use serde_json::{Value, json};

use super::tailing::watch;
use crate::support::*;

const HELD: Duration = Duration::from_millis(150);
const STEPS: [&str; 5] = ["queue", "connect", "origin", "wait", "visitor"];

fn let_time_pass() {
    std::thread::sleep(HELD);
}

fn millis(line: &Value, step: &str) -> f64 {
    line[format!("{step}_ms")].as_f64().unwrap_or(0.0)
}

/// The held time is all under `step`, the steps fit in the whole, and `delay` names the longest.
#[track_caller]
fn assert_held_at(line: &Value, step: &str) {
    let whole = millis(line, "duration");
    let in_steps: f64 = STEPS.iter().map(|step| millis(line, step)).sum();
    assert!(millis(line, step) >= HELD.as_millis() as f64 && in_steps <= whole + 0.01, "{line}");
    let times = STEPS.iter().map(|step| (*step, millis(line, step))).chain([("edge", whole - in_steps)]);
    assert_eq!(line["delay"], times.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0, "{line}");
}

/// The next lines, in the order of their targets.
fn by_target<const N: usize>(lines: &mut impl Iterator<Item = Value>) -> [Value; N] {
    let mut all = std::array::from_fn(|_| lines.next().unwrap());
    all.sort_by_key(|line: &Value| (line["target"].to_string(), line["origin"].is_null()));
    all
}

fn slowest(rig: &Rig, query: &str) -> Vec<Value> {
    rig.admin(&format!("/slow{query}")).send().json()["requests"].as_array().unwrap().clone()
}

#[test]
fn a_full_queue_a_slow_origin_and_anothers_fetch_are_told_apart() {
    let gate = Gate::new();
    let rig = Rig::with("max_fetches = 1", |_| cached("quick"));
    let mut lines = watch(&rig, "");
    rig.origin.answer(cached("slow").after(&gate));
    let leader = rig.request("/a").spawn();
    gate.expect(1);
    let others = [rig.request("/a").spawn(), rig.request("/b").spawn()];
    rig.until_stat("/waiters", 1);
    rig.until_stat("/sites/0/queued", 1);
    let_time_pass();
    gate.open();
    others.into_iter().chain([leader]).for_each(|reply| drop(reply.join().unwrap()));
    let [leader, waiter, queued] = by_target(&mut lines);
    assert_held_at(&leader, "origin");
    assert_held_at(&waiter, "wait");
    assert_held_at(&queued, "queue");
    assert_eq!([&leader["origin"], &queued["origin"]], [&json!(rig.origin.url()); 2]);
    assert!(waiter["origin_ms"].is_null() && waiter["origin"].is_null(), "{waiter}");

    let costliest = rig.admin("/top").send().json()["costliest"].clone();
    let cost = costliest.as_array().unwrap().iter().find(|row| row["url"] == "http://site.test/b").unwrap();
    assert!(millis(cost, "origin") <= millis(&queued, "origin").max(1.0), "the queue is no cost: {cost}");

    rig.get("/a");
    let hit = lines.next().unwrap();
    assert!(STEPS.iter().all(|step| hit[format!("{step}_ms")].is_null()) && hit["origin"].is_null(), "{hit}");
    for line in [leader, waiter, queued] {
        assert!(
            slowest(&rig, "").iter().any(|kept| kept["id"] == line["id"] && kept["delay"] == line["delay"])
        );
    }
}

#[test]
fn a_slow_connection_is_timed_and_the_origin_that_answered_is_named() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let site = format!(
        "origins = ['https://{}']\nbackup_origins = ['ORIGIN']\norigin_connect_timeout = '200ms'",
        silent.local_addr().unwrap()
    );
    let rig = Rig::with(&site, |_| ok("page"));
    let mut lines = watch(&rig, "status=200");
    until("the backup has answered", || rig.get("/").status == 200);
    let line = lines.next().unwrap();
    assert_held_at(&line, "connect");
    assert_eq!(line["origin"], rig.origin.url());
    assert_eq!(line["failed_origin"], format!("https://{}", silent.local_addr().unwrap()));
}

#[test]
fn an_error_that_stands_because_the_backup_is_down_is_its_own_origins() {
    let (_reserved, down) = reserve_port();
    let rig = Rig::with(&format!("backup_origins = ['{down}']\nretry_statuses = [503]"), |_| status(503));
    let mut lines = watch(&rig, "");
    assert_eq!(rig.get("/").status, 503);
    let line = lines.next().unwrap();
    assert_eq!(
        [&line["origin"], &line["failed_origin"]],
        [&json!(rig.origin.url()), &json!(format!("http://{down}"))]
    );
}

#[test]
fn behind_a_login_check_a_slow_body_is_the_pages_origins_and_its_waiter_only_waits() {
    let (check, gate) = (Origin::new(|_| ok("").with("x-role: member")), Gate::new());
    let site = format!("forward_auth = {{ url = '{}/check', key_headers = ['X-Role'] }}", check.url());
    let rig = Rig::with(&site, |_| ok(""));
    rig.origin.answer(cached(pattern(300_000)).chunked().pause(&gate).then("end"));
    let mut lines = watch(&rig, "");
    let replies = ["ada", "bob"].map(|name| rig.request("/").with(&format!("cookie: session={name}")).open());
    let reading = replies.map(|reply| std::thread::spawn(move || reply.finish().unwrap()));
    std::thread::sleep(4 * HELD);
    gate.open();
    reading.into_iter().for_each(|reply| drop(reply.join().unwrap()));
    let mut both = [(); 2].map(|()| lines.next().unwrap());
    both.sort_by_key(|line| !line["wait_ms"].is_null());
    assert_held_at(&both[0], "origin");
    assert_eq!(both[0]["origin"], rig.origin.url());
    assert_held_at(&both[1], "wait");
}

#[test]
fn an_event_stream_is_not_among_the_slowest() {
    let gate = Gate::new();
    let rig =
        Rig::answering(ok("a").with("content-type: text/event-stream").chunked().pause(&gate).then("b"));
    let mut lines = watch(&rig, "");
    let replies = ["/", "POST /"].map(|line| rig.request(line).open());
    let_time_pass();
    gate.open();
    for reply in replies {
        reply.finish().unwrap();
        assert_held_at(&lines.next().unwrap(), "origin");
    }
    assert_eq!(slowest(&rig, "").len(), 0);
}

#[test]
fn a_body_that_comes_slowly_is_the_origins_time_whether_it_is_stored_or_passed() {
    for start in [cached("start"), ok("start").with("cache-control: no-store")] {
        let gate = Gate::new();
        let rig = Rig::answering(start.chunked().pause(&gate).then("end"));
        let mut lines = watch(&rig, "");
        let reply = rig.request("/").open();
        let_time_pass();
        gate.open();
        reply.finish().unwrap();
        assert_held_at(&lines.next().unwrap(), "origin");
    }
}

#[test]
fn a_visitor_who_reads_or_uploads_slowly_is_not_taken_for_a_slow_origin() {
    let rig = Rig::with("", |request| cached(pattern(if request.method() == "GET" { 4 << 20 } else { 1 })));
    rig.get("/large");
    rig.settle();
    let mut lines = watch(&rig, "outcome=hit,bypass");
    let reply = rig.request("/large").open();
    let_time_pass();
    reply.finish().unwrap();
    assert_held_at(&lines.next().unwrap(), "visitor");

    // A small body is read before the origin is asked, and a large one while it waits.
    for length in [10, 200_000] {
        let head = format!("POST / HTTP/1.1\r\nhost: site.test\r\ncontent-length: {length}\r\n\r\n");
        let mut connection = Connection::raw(rig.address(), head + &"x".repeat(length - 1));
        rig.until_stat("/waiting", 1);
        std::thread::sleep(2 * HELD);
        connection.write("x");
        assert_eq!(connection.whole_reply().status, 200);
        assert_held_at(&lines.next().unwrap(), "visitor");
    }
}

#[test]
fn a_request_whose_visitor_gives_up_is_logged_with_what_it_waited_for() {
    let gate = Gate::new();
    let rig = Rig::answering(cached("page").after(&gate));
    let mut lines = watch(&rig, "");
    let connection = rig.request("/").start().unwrap();
    gate.expect(1);
    let_time_pass();
    drop(connection);
    let line = lines.next().unwrap();
    gate.open();
    assert_held_at(&line, "origin");
    assert_eq!([&line["status"], &line["reason"]], [&json!(499), &json!("visitor-left")]);
    assert_eq!(line["origin"], rig.origin.url());
}

#[test]
fn the_slowest_are_listed_with_no_log_a_few_of_each_cause_and_only_for_a_while() {
    let gate = Gate::new();
    let rig = Rig::with("name = 'news'\n[[site]]\nhosts = ['shop.test']\norigins = ['ORIGIN']", |_| ok(""));
    rig.origin.answer(cached("page").after(&gate));
    let paths = (0..8).map(|index| format!("/{index}?token=secret"));
    let replies = all_at_once(paths.chain(["/0?token=secret".into()]).map(|path| rig.request(&path)));
    gate.expect(8);
    rig.until_stat("/waiters", 1);
    let_time_pass();
    gate.open();
    replies();
    let listed = slowest(&rig, "?site=news");
    let count = |delay: &str| listed.iter().filter(|line| line["delay"] == delay).count();
    assert_eq!([count("origin"), count("wait")], [5, 1], "{listed:?}");
    assert!(listed.is_sorted_by(|a, b| millis(a, "duration") >= millis(b, "duration")));
    assert!(listed.iter().all(|line| line["target"].as_str().unwrap().ends_with("?token=***")));
    assert_eq!(slowest(&rig, "?site=shop.test").len(), 0);
    rig.advance(601);
    assert_eq!(slowest(&rig, "").len(), 0);
}

#[test]
fn the_text_log_and_the_json_log_have_the_steps_and_the_origin() {
    let gate = Gate::new();
    let origin = Origin::new(|_| ok(""));
    origin.answer(cached("page").after(&gate));
    let edges =
        ["text", "json"].map(|format| Binary::configured(&format!("log.access = '{format}'"), "", &origin));
    let replies = all_at_once(edges.iter().map(|edge| edge.request("/slow")));
    gate.expect(2);
    let_time_pass();
    gate.open();
    replies();
    let text = edges[0].process.after("site.test/slow 200 MISS");
    let names: Vec<_> = text.split("; ").filter_map(|part| Some(part.split_once('=')?.0)).collect();
    assert!(names.ends_with(&["delay", "queue_ms", "connect_ms", "origin_ms", "origin"]), "{text}");
    assert!(text.ends_with(&format!("; origin={}", origin.url())), "{text}");
    let line: Value =
        serde_json::from_str(&format!("{{\"time\"{}", edges[1].process.after("{\"time\""))).unwrap();
    assert_held_at(&line, "origin");
    assert_eq!([&line["site"], &line["scheme"]], ["default", "http"]);
}

#[test]
fn server_timing_is_made_for_each_response_and_a_hit_has_none_of_the_origins() {
    let gate = Gate::new();
    let rig =
        Rig::with("server_timing = true\n[[site.rule]]\npath = '/off'\nserver_timing = false", |_| ok(""));
    rig.origin.answer(cached("page").with("server-timing: db;dur=53").after(&gate));
    let names = |reply: &Reply| -> Vec<String> {
        reply
            .header("server-timing")
            .split(", ")
            .map(|metric| metric.split(";dur=").next().unwrap().into())
            .collect()
    };
    let miss = rig.request("/").spawn();
    gate.expect(1);
    let_time_pass();
    gate.open();
    let miss = miss.join().unwrap();
    assert_eq!(names(&miss), ["db", "cache;desc=MISS", "queue", "connect", "origin", "edge"]);
    let header = miss.header("server-timing");
    let at_origin: f64 =
        header.split("origin;dur=").nth(1).unwrap().split(',').next().unwrap().parse().unwrap();
    assert!(at_origin >= HELD.as_millis() as f64 && !header.contains("127.0.0.1"), "{header}");
    assert_eq!(names(&rig.get("/")), ["cache;desc=HIT", "edge"]);
    assert_eq!([names(&rig.get("/off")), names(&rig.get("/off"))], [["db"], ["db"]]);
}

#[test]
fn the_edges_own_error_pages_carry_the_id_that_the_log_has() {
    let site = "hosts = ['site.test']\n[[site.rule]]\npath = '/own'\nerror_pages = { '5xx' = 'Sorry' }";
    let rig =
        Rig::with(site, |request| if request.target() == "/500" { status(500) } else { Script::hang_up() });
    let mut lines = watch(&rig, "");
    for (path, host) in [("/", "site.test"), ("/", "other.test"), ("/own", "site.test")] {
        let reply = rig.get_with(path, &format!("host: {host}"));
        let id = lines.next().unwrap()["id"].as_str().unwrap().to_owned();
        assert_eq!(reply.header("x-request-id"), id);
        let end = if path == "/own" { "Sorry".into() } else { format!("\nRequest id: {id}\n") };
        assert!(reply.text().ends_with(&end), "{}", reply.text());
    }
    assert!(!rig.get("/500").has("x-request-id"));
}

//! Bodies that the edge reads stay within the memory account, however many are read at once and however they are shaped.

use serde_json::json;

use super::finding::typed;
use crate::server::crowds::{Crowd, slow_reader, turned_away};
use crate::support::*;

const STATED_MEMORY: &str = "cache.memory = '256MiB'";

fn private_html(body: impl AsRef<[u8]>) -> Script {
    ok(body).with("cache-control: private\ncontent-type: text/html")
}

#[test]
fn those_who_do_not_read_an_assembled_page_are_dropped_and_others_get_theirs() {
    let _crowd = Crowd::of(0);
    let fragment = private_html(pattern(200_000));
    let page =
        typed("text/html", "<esi:include src='/fragment'/>").with("surrogate-control: content=\"ESI/1.0\"");
    let origin =
        Origin::new(move |request| if request.target() == "/" { page.clone() } else { fragment.clone() });
    let rig = Rig::configured(STATED_MEMORY, "esi = true", origin);
    let stall = |_| slow_reader(&rig.request("/")).reply(false);
    let _stalled: Vec<_> = (0..340).map(stall).collect();
    until("some are dropped", || rig.figure("clients_dropped") > 0);
    assert!((0..20).all(|_| rig.get("/").body == pattern(200_000)));
}

#[test]
fn private_pages_without_markup_are_all_read_for_it_and_served() {
    let _crowd = Crowd::of(0);
    let body = vec![b'x'; 500_000];
    for (settings, is_chunked) in [("", false), ("", true), (STATED_MEMORY, false), (STATED_MEMORY, true)] {
        let gate = Gate::new();
        let page = private_html(&body[..40_000]).pause(&gate).then(&body[40_000..]);
        let page = if is_chunked { page.chunked() } else { page };
        let rig = Rig::configured(settings, "esi = 'always'", Origin::new(move |_| page.clone()));
        let visitors: Vec<_> = (0..250).map(|number| rig.request(&format!("/{number}")).spawn()).collect();
        until("each has begun", || rig.origin.count() == 250);
        gate.open();
        let replies = visitors.into_iter().map(|visitor| visitor.join().unwrap());
        let failed: Vec<_> =
            replies.filter(|reply| reply.body != body).map(|reply| reply.cache_status()).collect();
        assert_eq!((failed, turned_away(&rig)), (vec![], 0), "{settings}, chunked: {is_chunked}");
    }
}

#[test]
fn pages_whose_origin_pauses_keep_only_the_room_that_they_use() {
    let _crowd = Crowd::of(0);
    let gate = Gate::new();
    let page = private_html(vec![b'x'; 80_000]).chunked().pause(&gate).then("end");
    let rig = Rig::configured(STATED_MEMORY, "esi = 'always'", Origin::new(move |_| page.clone()));
    let visitors: Vec<_> = (0..40).map(|number| rig.request(&format!("/{number}")).spawn()).collect();
    until("each has begun", || rig.origin.bytes_sent() > 40 * 80_000);
    let held = || rig.figure("visitor_memory_bytes");
    until("they hold their starts and no more", || (40 * (200 << 10)..40 * (400 << 10)).contains(&held()));
    gate.open();
    assert!(visitors.into_iter().all(|visitor| visitor.join().unwrap().body.len() == 80_003));
}

#[test]
fn visitors_who_wait_for_one_template_share_its_bytes() {
    let gate = Gate::new();
    let page = typed("text/html", vec![b'x'; 1 << 20]).pause(&gate).then("<esi:remove>y</esi:remove>z");
    let rig = Rig::configured("", "esi = 'always'", Origin::new(move |_| page.clone()));
    let replies = all_at_once(vec![rig.request("/"); 100]);
    rig.until_stat("/sites/0/waiting", 100);
    until("the template has begun", || rig.figure("memory_bytes") > 1 << 20);
    assert!(rig.figure("visitor_memory_bytes") < 8 << 20, "{}", rig.stats());
    gate.open();
    assert!(replies().iter().all(|reply| reply.body.len() == (1 << 20) + 1));
}

#[cfg(target_os = "linux")]
#[test]
fn pages_that_are_read_for_links_stay_within_the_plan() {
    let _crowd = Crowd::of(0);
    let page = typed("text/html", format!("<a href=/a>{}", "<p>text</p>".repeat(21_800)));
    let origin = Origin::new(move |_| page.clone());
    let edge = Binary::configured("cache.memory = '64MiB'", "track_links = true", &origin);
    let before = edge.mebibytes("VmRSS");
    let visitors: Vec<_> =
        (0..600).map(|number| edge.request(&format!("/{number}")).start().unwrap()).collect();
    // So small a plan has no room for them all at once, and a slow machine may refuse some.
    let is_served = |visitor: Connection| {
        visitor.reply(false).and_then(Reply::finish).is_ok_and(|reply| reply.status == 200)
    };
    let visitors: Vec<_> =
        visitors.into_iter().map(|visitor| std::thread::spawn(move || is_served(visitor))).collect();
    let served = visitors.into_iter().map(|visitor| visitor.join().unwrap()).filter(|served| *served).count();
    assert!(served > 200, "{}", edge.stats());
    // The plan is 144 MiB, of which an optimised program takes about 16 with no visitors.
    assert!(edge.mebibytes("VmHWM") - before <= 128, "{} MiB more", edge.mebibytes("VmHWM") - before);
}

#[test]
fn a_small_template_does_not_wait_for_another_sites_large_pages() {
    let large = typed("text/html", "<a href=/a>".repeat((2 << 20) / 11));
    let origin = Origin::new(move |request| match request.target() {
        "/template" => private_html("<esi:remove>a</esi:remove>small"),
        _ => large.clone(),
    });
    let other = "hosts = 'site.test'\nesi = 'always'\n[[site]]\nname = 'large'\nhosts = 'large.test'\norigins = 'ORIGIN'\ntrack_links = true";
    let rig = Rig::configured("", other, origin);
    let read = |number| rig.request(&format!("/{number}")).with("host: large.test").open();
    let mut large: Vec<_> = (0..40).map(read).collect();
    // Its last byte is held back until its links have been read.
    large.iter_mut().for_each(|reply| _ = reply.read_at_least((2 << 20) - 20));
    assert_eq!(rig.get("/template").text(), "small");
    assert!(rig.figure("flights") > 0, "it has passed those that were queued before it");
}

#[test]
fn a_page_with_a_huge_base_is_stored_and_goes_with_any_purge_of_a_link() {
    let links = "<a href=a>".repeat(25_000);
    let page = typed("text/html", format!("<base href=/{}/>{links}", "b".repeat(200_000)));
    let rig = Rig::with("track_links = true", move |_| page.clone());
    assert_eq!([rig.get("/").cache(), rig.get("/").cache()], ["MISS", "HIT"]);
    rig.purge(json!({ "links_to": "/unrelated" }));
    assert_eq!(rig.get("/").cache(), "MISS");
}

#[test]
fn a_graphql_answer_of_many_objects_is_stored_where_there_is_room_to_parse_it() {
    let answer = format!(r#"{{"data":{{"list":[{}{{"a":1}}]}}}}"#, r#"{"a":1},"#.repeat(39_999));
    for (settings, expected) in [("", "HIT"), (STATED_MEMORY, "HIT"), ("cache.memory = '8MiB'", "MISS")] {
        let script = typed("application/json", &answer);
        let rig = Rig::configured(settings, "graphql = true", Origin::new(move |_| script.clone()));
        let replies = [(); 2].map(|()| rig.get("/graphql?query=%7Blist%7Ba%7D%7D"));
        assert!(replies.iter().all(|reply| reply.text() == answer));
        assert_eq!(replies[1].cache(), expected, "{settings}");
    }
}

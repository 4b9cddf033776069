//! Large files, with a disk.

use super::bodies::{file, file_bytes};
use crate::store::disk::{disk_settings, with_disk};
use crate::support::*;

const MIB: usize = 1 << 20;

fn range(rig: &Rig, part: std::ops::Range<usize>) -> Request {
    rig.request("/video").with(&format!("range: bytes={}-{}", part.start, part.end - 1))
}

#[test]
fn seeking_in_a_10_gb_file_pulls_only_what_is_watched_once_for_everyone() {
    let (rig, _folder) = with_disk("", |request| file(10_000_000_000, request));
    let (near_end, across) = (9_999_000_000..9_999_000_100, 5000 * MIB - 50..5000 * MIB + 50);
    let first = range(&rig, near_end.clone()).send();
    assert_eq!(first.header("content-range"), "bytes 9999000000-9999000099/10000000000");
    assert_eq!(first.body, file_bytes(near_end.clone()));
    for reply in all_at_once((0..20).map(|_| range(&rig, across.clone())))() {
        assert_eq!((reply.status, &reply.body), (206, &file_bytes(across.clone())));
    }
    assert_eq!(rig.origin.count(), 4, "the head and three slices");
    let rig = rig.restart();
    for part in [near_end, across] {
        let reply = range(&rig, part.clone()).send();
        assert_eq!((reply.cache(), &reply.body), ("HIT".into(), &file_bytes(part)));
    }
    assert_eq!(
        (range(&rig, 0..10).send().cache_status().contains("fwd=partial"), rig.origin.count()),
        (true, 5)
    );
    rig.purge(serde_json::json!({ "urls": "/video" }));
    assert_eq!(range(&rig, 0..10).send().cache(), "MISS");
}

#[test]
fn a_file_larger_than_memory_is_served_whole_from_disk() {
    let folder = tempfile::tempdir().unwrap();
    let top = format!("cache.memory = '4MiB'\n{}", disk_settings(folder.path(), "64MiB"));
    let rig = Rig::configured(&top, "", Origin::new(|request| file(12 * MIB + 7, request)));
    assert!(rig.get("/video").body == file_bytes(0..12 * MIB + 7));
    let (rig, fetches) = (rig.restart(), 14);
    let reply = rig.get("/video");
    assert!(reply.cache() == "HIT" && reply.body == file_bytes(0..12 * MIB + 7));
    assert_eq!(rig.get("HEAD /video").header("content-length"), (12 * MIB + 7).to_string());
    assert_eq!(rig.origin.count(), fetches);
}

#[test]
fn a_file_that_changes_between_slices_is_never_mixed() {
    let changed = |request: &Message| {
        let bounds = request.header("range").replace("bytes=", "");
        let (first, last) = bounds.split_once('-').unwrap();
        let length = last.parse::<usize>().unwrap() + 1 - first.parse::<usize>().unwrap();
        let head =
            format!("cache-control: max-age=60\netag: \"b\"\ncontent-range: bytes {bounds}/{}", 100 * MIB);
        status(206).with(&head).then(vec![255; length])
    };
    for starts_in_stored_slice in [true, false] {
        let (rig, _folder) = with_disk("", |request| file(100 * MIB, request));
        range(&rig, 0..10).send();
        rig.origin.set(changed);
        if starts_in_stored_slice {
            assert!(range(&rig, MIB - 10..MIB + 10).try_send().is_err(), "it must break off");
        } else {
            assert_eq!(range(&rig, MIB..MIB + 10).send().body, [255; 10]);
        }
        let reply = range(&rig, MIB - 10..MIB + 10).send();
        assert_eq!((reply.header("etag"), &reply.body[..]), ("\"b\"".into(), &[255; 20][..]));
    }
}

#[test]
fn revalidating_a_sliced_file_keeps_its_slices() {
    let (rig, _folder) = with_disk("", |request| match request.has("if-none-match") {
        true => status(304).with("etag: \"a\""),
        false => file(100 * MIB, request),
    });
    range(&rig, 0..10).send();
    rig.advance(61);
    let reply = range(&rig, 5..15).send();
    assert_eq!(
        (reply.cache(), &reply.body, rig.origin.count()),
        ("REVALIDATED".into(), &file_bytes(5..15), 3)
    );
}

#[test]
fn what_one_visitor_gets_for_a_slice_is_not_stored_and_does_not_drop_the_file() {
    let (rig, _folder) = with_disk("", |request| match (request.has("cookie"), request.has("user-agent")) {
        (true, _) => file(100 * MIB, request).with("cache-control: private"),
        (_, true) => status(403),
        _ => file(100 * MIB, request),
    });
    range(&rig, 0..10).send();
    assert_eq!(range(&rig, MIB..MIB + 10).with("cookie: member=1").send().status, 206);
    assert_eq!(range(&rig, 2 * MIB..2 * MIB + 10).with("cookie: theme=a").send().status, 206);
    assert!(!rig.origin.last().has("cookie"), "a slice is fetched as a stranger");
    assert_eq!(range(&rig, MIB..MIB + 10).with("user-agent: bot").send().status, 403);
    assert_eq!(range(&rig, MIB..MIB + 10).with("cache-control: only-if-cached").send().status, 504);
    assert_eq!(
        [range(&rig, 0..10).send().cache(), range(&rig, MIB..MIB + 10).send().cache()],
        ["HIT", "MISS"]
    );
}

#[test]
fn slices_come_from_the_origin_that_has_the_same_validator() {
    let other = Origin::new(|_| status(206).with("etag: \"b\""));
    let site = format!("origins = ['ORIGIN', '{}']", other.url());
    let (rig, _folder) = with_disk(&site, |request| file(100 * MIB, request));
    assert!(range(&rig, 0..3 * MIB).send().body == file_bytes(0..3 * MIB));
}

#[test]
fn slices_count_against_the_rate_limit_and_a_huge_length_is_not_sliced() {
    let (rig, _folder) = with_disk("rate_limit = 0.01\nrate_burst = 2", |request| file(100 * MIB, request));
    assert_eq!(
        [0, 1, 2, 0].map(|slice| range(&rig, slice * MIB..slice * MIB + 1).send().status),
        [206, 206, 429, 206]
    );
    let (rig, _folder) = with_disk("", |request| file(usize::MAX - 1, request));
    assert_eq!(range(&rig, usize::MAX - 3..usize::MAX - 1).send().detail(), "partial");
}

#[test]
fn stalled_readers_neither_exceed_memory_nor_send_others_to_the_origin() {
    let folder = tempfile::tempdir().unwrap();
    let top = format!("cache.memory = '4MiB'\n{}", disk_settings(folder.path(), "256MiB"));
    let rig = Rig::configured(&top, "", Origin::new(|request| file(40 * MIB, request)));
    for slice in 0..40 {
        range(&rig, slice * MIB..slice * MIB + 1).send();
        rig.until_stat("/disk/queued", 0);
    }
    let (fetches, start) = (rig.origin.count(), |index: usize| index * MIB / 2 + 7);
    let stalled: Vec<_> =
        (0..24).map(|index| range(&rig, start(index)..start(index) + 12 * MIB).open()).collect();
    assert!(rig.stats()["memory_bytes"].as_u64().unwrap() < 5 << 20);
    for (index, reply) in stalled.into_iter().enumerate().step_by(8) {
        assert!(reply.finish().unwrap().body == file_bytes(start(index)..start(index) + 12 * MIB));
    }
    assert_eq!(rig.origin.count(), fetches);
}

#[test]
fn a_slice_is_bound_by_all_that_binds_its_request() {
    let (rig, _folder) = with_disk("read_only_user_agents = '*bot*'", |request| file(100 * MIB, request));
    range(&rig, 0..10).send();
    let only_if_cached = |request: Request| request.with("cache-control: only-if-cached").send();
    for request in [rig.request("/video"), range(&rig, 0..MIB + 1)] {
        let reply = only_if_cached(request);
        assert_eq!((reply.status, reply.detail()), (504, "only-if-cached".into()));
    }
    assert_eq!((only_if_cached(range(&rig, 0..MIB)).status, rig.origin.count()), (206, 2));
    assert!(range(&rig, 0..2 * MIB).with("user-agent: a-bot").send().body == file_bytes(0..2 * MIB));
    assert_eq!(range(&rig, MIB..MIB + 1).send().cache(), "MISS");
}

#[test]
fn clients_share_a_slices_fetch_whatever_limits_their_requests() {
    for (site, agent) in [
        ("read_only_user_agents = '*bot*'", "a-bot"),
        ("coalesce = false", "a"),
        ("[limits]\nwaiters = 1", "a"),
    ] {
        let (rig, _folder) = with_disk(site, |request| file(100 * MIB, request));
        range(&rig, 0..10).send();
        let gate = Gate::new();
        let held = gate.clone();
        rig.origin.set(move |request| file(100 * MIB, request).after(&held));
        let replies =
            all_at_once((0..4).map(|_| range(&rig, MIB - 5..MIB + 5).with(&format!("user-agent: {agent}"))));
        rig.until_stat("/waiters", 3);
        gate.open();
        assert!(replies().iter().all(|reply| reply.body == file_bytes(MIB - 5..MIB + 5)));
        assert_eq!(rig.origin.count(), 3, "{site}");
    }
}

#[test]
fn the_rate_limit_refuses_a_download_before_it_begins() {
    let (rig, _folder) = with_disk("rate_limit = 0.01\nrate_burst = 1", |request| file(100 * MIB, request));
    range(&rig, 0..10).send();
    assert_eq!(range(&rig, 0..2 * MIB).send().status, 429);
}

#[test]
fn a_file_whose_head_is_only_on_disk_is_served_while_memory_is_full() {
    let folder = tempfile::tempdir().unwrap();
    let top = format!("cache.memory = '4MiB'\n{}", disk_settings(folder.path(), "256MiB"));
    let rig = Rig::configured(&top, "", Origin::new(|request| file(100 * MIB, request)));
    let film = |rig: &Rig| rig.get_with("/film", "range: bytes=0-9");
    film(&rig);
    let rig = rig.restart();
    range(&rig, 0..10).send();

    let gate = Gate::new();
    let held = gate.clone();
    rig.origin.set(move |request| file(100 * MIB, request).after(&held));
    let viewers = all_at_once((1..9).map(|slice| range(&rig, slice * MIB..slice * MIB + 10)));
    // Each has reserved room for its slice, which is twice the memory in all.
    gate.expect(8);
    let reply = film(&rig);
    assert_eq!((reply.status, &reply.body), (206, &file_bytes(0..10)));
    gate.open();
    assert!(viewers().iter().all(|reply| reply.status == 206));
}

/// A file of `length` whose slices after the first two come from `other`.
fn with_second_server(
    length: usize,
    other: impl Fn(&Message) -> Script + Send + Sync + 'static,
) -> (Rig, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let top = format!("cache.memory = '16MiB'\n{}", disk_settings(folder.path(), "64MiB"));
    let rig = Rig::configured(&top, "", Origin::new(move |request| file(length, request)));
    range(&rig, 0..2 * MIB).send();
    rig.origin.set(other);
    (rig, folder)
}

fn whole_file(bytes: Vec<u8>, etag: &str) -> Script {
    ok(bytes).with(&format!("cache-control: max-age=60\naccept-ranges: bytes\netag: \"{etag}\""))
}

#[test]
fn a_download_goes_on_when_a_slice_is_answered_with_the_whole_file_or_by_another_server() {
    let length = 9 * MIB;
    for (etag, part) in [("a", 0..length), ("a", MIB..3 * MIB), ("b", 0..length), ("b", 0..3 * MIB)] {
        let script = whole_file(file_bytes(0..length), etag);
        let (rig, _folder) = with_second_server(length, move |_| script.clone());
        assert!(range(&rig, part.clone()).send().body == file_bytes(part), "{etag}");
        rig.advance(120);
        let fetches = rig.origin.count();
        let again = rig.get("/video");
        assert!(again.body == file_bytes(0..length));
        assert_eq!(
            (again.detail(), rig.origin.count()),
            ("too-large".into(), fetches + 1),
            "it is passed whole"
        );
    }
}

#[test]
fn a_download_does_not_go_on_from_another_file_or_from_a_private_one() {
    let length = 9 * MIB;
    let private = whole_file(file_bytes(0..length), "a").with("cache-control: private");
    for script in
        [whole_file(file_bytes(1..length + 1), "b"), whole_file(file_bytes(0..length + 1), "b"), private]
    {
        let (rig, _folder) = with_second_server(length, move |_| script.clone());
        assert!(rig.request("/video").try_send().is_err());
    }
}

#[test]
fn maintenance_refuses_a_download_that_is_not_all_stored_before_it_begins() {
    let (rig, _folder) = with_disk("", |request| file(100 * MIB, request));
    range(&rig, 0..10).send();
    let rig = rig.restart_after(|text| text.push_str("\nmaintenance = true"));
    assert_eq!(range(&rig, 0..10).send().body, file_bytes(0..10));
    let refused = range(&rig, 0..2 * MIB).send();
    assert_eq!((refused.status, refused.detail()), (503, "maintenance".into()));
}

#[test]
fn a_download_goes_on_when_one_slice_fails() {
    let length = 9 * MIB;
    let third_slice = format!("bytes={}-{}", 2 * MIB, 3 * MIB - 1);
    let (rig, _folder) =
        with_second_server(length, move |request| match request.header("range") == third_slice {
            true => status(503),
            false => file(length, request),
        });
    assert!(rig.get("/video").body == file_bytes(0..length));
}

#[test]
fn a_download_goes_on_when_memory_has_no_room_for_its_next_slice() {
    let folder = tempfile::tempdir().unwrap();
    let top = format!("cache.memory = '4MiB'\n{}", disk_settings(folder.path(), "256MiB"));
    let rig = Rig::configured(&top, "", Origin::new(|request| file(100 * MIB, request)));
    range(&rig, 0..10).send();
    let rig = rig.restart();

    let gate = Gate::new();
    let held = gate.clone();
    rig.origin.set(move |request| match request.header("range").starts_with(&format!("bytes={MIB}-")) {
        true => file(100 * MIB, request),
        false => file(100 * MIB, request).after(&held),
    });
    // Each viewer reserves room for a slice, until one finds none and is passed on.
    let viewers = all_at_once((2..80).map(|slice| range(&rig, slice * MIB..slice * MIB + 10)));
    let is_passed = |request: &Message| {
        (2..80).any(|slice| request.header("range") == format!("bytes={}-{}", slice * MIB, slice * MIB + 9))
    };
    until("there is no room", || rig.origin.seen().iter().any(is_passed));
    assert!(range(&rig, MIB - 10..MIB + 10).send().body == file_bytes(MIB - 10..MIB + 10));
    gate.open();
    assert!(viewers().iter().all(|reply| reply.status == 206));
}

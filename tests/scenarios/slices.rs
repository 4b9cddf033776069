//! Large files, with a disk.

use crate::bodies::{file, file_bytes};
use crate::disk::{disk_settings, with_disk};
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

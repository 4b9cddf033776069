//! Copies that a stop, a backup or the clock has put in doubt.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::disk::{disk_settings, with_disk};
use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);
const HOOK: &str = "[[webhook]]\nname = 'cms'\nprovider = 'token'\nsecret = 'shh'";

/// Fresh for a year, with every stale window.
fn page(version: &'static str) -> impl Fn(&Message) -> Script {
    move |request| {
        let etag = format!("\"{version}\"");
        let script = if request.header("if-none-match") == etag { status(304) } else { ok(version) };
        let windows = "stale-while-revalidate=31536000, stale-if-error=31536000";
        script.with(&format!("etag: {etag}\ncache-control: max-age=31536000, {windows}"))
    }
}

#[track_caller]
fn assert_revalidated_once(rig: &Rig, path: &str) {
    let before = rig.origin.count();
    assert_eq!([rig.get(path).text(), rig.get(path).summary()], ["old", "HIT old"]);
    assert_eq!(
        (rig.origin.count() - before, rig.origin.last().header("if-none-match")),
        (1, "\"old\"".into())
    );
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").arg(from.join(".")).arg(to).status().unwrap().success());
}

#[test]
fn after_a_stop_each_copy_of_a_site_with_a_sender_is_revalidated_once() {
    for sender in [HOOK, "[[compat]]\ndialect = 'varnish'\nlisten = '127.0.0.1:0'\nallow = '127.0.0.1'"] {
        let plain = "[[site]]\nhosts = 'plain.test'\norigins = 'ORIGIN'";
        let (rig, _folder) =
            with_disk(&format!("name = 'news'\n{plain}\n{sender}\nsite = 'news'"), page("old"));
        _ = ["/same", "/edited", "/outage"].map(|path| rig.get(path));
        rig.get_with("/", "host: plain.test");
        // Its stale window must not stand in for the start's.
        rig.purge(json!({ "all": true, "site": "news", "soft": true }));
        let rig = rig.restart();
        assert_revalidated_once(&rig, "/same");
        rig.origin.set(page("new"));
        assert_eq!(rig.get("/edited").text(), "new");
        assert_eq!(rig.get_with("/", "host: plain.test").summary(), "HIT old");
        rig.origin.stop();
        assert_eq!(rig.get("/outage").status, 502);
    }
}

#[test]
fn an_upgrade_loses_no_webhook_and_keeps_its_hits() {
    let (folder, origin) = (tempfile::tempdir().unwrap(), Origin::new(page("old")));
    let edge = Upgradable::configured(&disk_settings(folder.path(), "64MiB"), HOOK, &origin);
    edge.get("/");
    edge.until_stat("/disk/writes", 1);
    assert!(edge.upgrade().contains("serves now"));
    assert_eq!((edge.get("/").summary(), origin.count()), ("HIT old".into(), 1));
}

#[test]
fn each_copy_in_a_restored_folder_is_revalidated_once() {
    for empties_first in [true, false] {
        let ((rig, folder), backup) = (with_disk("", page("old")), tempfile::tempdir().unwrap());
        _ = ["/same", "/purged", "/later"].map(|path| rig.get(path));
        let rig = rig.restart_after(|_| copy(folder.path(), backup.path()));
        assert_eq!(rig.get("/same").cache(), "HIT", "taking a backup changes nothing");
        rig.purge(json!({ "urls": "/purged" }));
        let rig = rig.restart_after(|_| {
            if empties_first {
                std::fs::remove_dir_all(folder.path()).unwrap();
            }
            copy(backup.path(), folder.path());
        });
        assert_revalidated_once(&rig, "/same");
        let rig = rig.restart();
        rig.origin.set(page("new"));
        assert_eq!(["/purged", "/later", "/same"].map(|path| rig.get(path).text()), ["new", "new", "old"]);
    }
}

#[test]
fn after_the_machine_has_stopped_under_the_edge_each_copy_is_revalidated_once() {
    let (rig, folder) = with_disk("", page("old"));
    rig.get("/");
    let rig = rig.restart_after(|_| {
        let path = folder.path().join("selvedge-run.json");
        let mut note: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        note["at"]["boot"] = "an earlier one".into();
        note["has_ended"] = false.into();
        std::fs::write(path, note.to_string()).unwrap();
    });
    assert_revalidated_once(&rig, "/");
}

#[test]
fn a_clock_that_is_set_back_changes_no_lifetime() {
    let dated = |offset| ok("").with(&format!("cache-control: max-age=2\ndate: {}", Rig::date(offset)));
    let rig = Rig::answering(dated(0));
    rig.get("/before");
    rig.clock().set_back(HOUR);
    rig.origin.answer(dated(-3600));
    rig.get("/after");
    rig.advance(1);
    assert_eq!(["/before", "/after"].map(|path| rig.get(path).cache_status()), ["selvedge; hit; ttl=1"; 2]);
    rig.advance(1);
    assert_eq!(["/before", "/after"].map(|path| rig.get(path).cache()), ["MISS"; 2]);
}

#[test]
fn a_bucket_is_given_the_date_that_the_clock_was_set_back_to() {
    let rig = Rig::with("s3 = { region = 'eu-west-1', access_key = 'a', secret_key = 'b' }", |_| ok(""));
    rig.clock().set_back(HOUR);
    rig.get("/a");
    assert_eq!(rig.origin.last().header("x-amz-date"), "20231114T211320Z");
}

#[test]
fn a_clock_that_is_set_back_lengthens_no_lifetime_across_a_restart() {
    // In the last two, the clock shows a time within the copy's lifetime again.
    for (is_running, later) in [(false, 0), (false, 3630), (true, 3630)] {
        let (rig, _folder) = with_disk("", |_| cached("old"));
        let clock = rig.clock();
        let advance = rig.advancer();
        let set_back = || {
            clock.set_back(HOUR);
            advance(Duration::from_secs(later));
        };
        rig.get("/");
        let rig = if is_running {
            set_back();
            rig.restart()
        } else {
            rig.restart_after(|_| set_back())
        };
        rig.origin.answer(cached("new"));
        assert_eq!(rig.get("/").text(), "new");
        assert_eq!(rig.restart().get("/").summary(), "HIT new");
    }
}

#[test]
fn a_copy_in_doubt_is_neither_held_back_from_a_refetch_nor_served_under_maintenance() {
    let (rig, _folder) =
        with_disk(&format!("min_refetch_interval = '1h'\nmaintenance = false\n{HOOK}"), page("old"));
    _ = ["/a", "/b"].map(|path| rig.get(path));
    let rig = rig.restart();
    rig.origin.set(page("new"));
    assert_eq!(rig.get("/a").text(), "new");
    let rig = rig.restart_after(|text| *text = text.replace("maintenance = false", "maintenance = true"));
    assert_eq!(rig.get("/b").status, 503);
}

//! A disk that hangs keeps no visitor waiting. A FIFO stands for a file that never answers.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, RenameFlags, mknodat, renameat_with};
use serde_json::json;

use super::disk::{disk_settings, files, pages, with_disk};
use crate::support::*;

fn hang(path: &Path) {
    fs::remove_file(path).ok();
    mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
}

/// What the trouble of a slow disk says, or nothing.
fn slowness(edge: &impl EdgeApi) -> String {
    let stats = edge.stats();
    let trouble = stats["troubles"].as_array().unwrap().iter().find(|it| it["title"] == "The disk is slow");
    trouble.map(|trouble| trouble["detail"].as_str().unwrap().to_owned()).unwrap_or_default()
}

/// The clock moves until the request is answered.
fn as_time_passes(rig: &Rig, request: &Request) -> Reply {
    let sent = request.spawn();
    until("it is answered", || {
        rig.advancer()(std::time::Duration::from_millis(10));
        sent.is_finished()
    });
    sent.join().unwrap()
}

/// An edge that has these pages on disk only, and a second name for each file, all of which hang.
fn with_hung_files(paths: &[String]) -> (Rig, tempfile::TempDir, Vec<PathBuf>) {
    let (rig, folder) = with_disk("", |request| ok(request.target()).with("cache-control: max-age=86400"));
    paths.iter().for_each(|path| drop(rig.get(path)));
    let rig = rig.restart();
    let mut links = vec![];
    for file in files(&folder.path().join("objects")) {
        hang(&file);
        links.push(folder.path().join(format!("link-{}", links.len())));
        fs::hard_link(file, links.last().unwrap()).unwrap();
    }
    (rig, folder, links)
}

/// Ends the reads that wait for these, and says how many of them had any.
fn wake(fifos: &[PathBuf]) -> usize {
    use std::os::unix::fs::OpenOptionsExt;
    let open = |fifo| File::options().write(true).custom_flags(libc::O_NONBLOCK).open(fifo);
    fifos.iter().filter(|fifo| open(*fifo).is_ok()).count()
}

#[test]
fn a_read_that_hangs_is_one_miss_for_all_who_ask_and_a_trouble_while_it_lasts() {
    let (rig, _folder, fifos) = with_hung_files(&["/a".into()]);
    assert_eq!(slowness(&rig), "");
    let others = all_at_once((0..5).map(|_| rig.request("/a")));
    assert_eq!(as_time_passes(&rig, &rig.request("/a")).text(), "/a");
    assert!(others().iter().all(|reply| reply.text() == "/a"));
    assert_eq!(rig.origin.count(), 2);
    rig.advance(3600);
    assert!(slowness(&rig).contains("Reads have taken too long"));
    until("the trouble has ended", || wake(&fifos) == 0 && slowness(&rig).is_empty());
}

#[test]
fn once_several_reads_hang_no_other_is_begun_until_they_end() {
    let paths: Vec<_> = (0..20).map(|number| format!("/{number}")).collect();
    let (rig, _folder, fifos) = with_hung_files(&paths);
    for path in &paths[..8] {
        assert_eq!(as_time_passes(&rig, &rig.request(path)).cache(), "MISS");
    }
    // The clock stands still, so a request that waited for the disk would never be answered.
    assert!(paths[8..].iter().all(|path| rig.get(path).cache() == "MISS"));
    assert!(wake(&fifos) <= 8);
    rig.advance(61);
    until("the trouble has ended", || wake(&fifos) == 0 && slowness(&rig).is_empty());
}

#[test]
fn a_write_that_hangs_holds_up_no_post() {
    let (rig, folder) = with_disk("", pages);
    rig.get("/stored");
    rig.until_stat("/disk/writes", 1);
    let draft = folder.path().join("selvedge-draft");
    hang(&draft);
    _ = ["/writing", "/queued"].map(|path| rig.get(path));
    for path in ["/nothing", "/stored", "/writing", "/queued"] {
        assert_eq!(rig.get(&format!("POST {path}")).status, 200);
    }
    assert!(files(&folder.path().join("objects")).is_empty());
    // It lets the writer go on.
    File::options().read(true).write(true).open(&draft).unwrap();
}

#[test]
fn writes_that_fall_behind_are_a_trouble_and_a_stop_does_not_wait_for_them() {
    let origin = Origin::new(pages);
    let mut edge = Binary::configured(&disk_settings("store".as_ref(), "64MiB"), "", &origin);
    edge.get("/stored");
    edge.until_stat("/disk/writes", 1);
    hang(&edge.path("store/selvedge-draft"));
    edge.get("/queued");
    until("it is a trouble", || slowness(&edge).contains("It has 1 file to write"));
    edge.process.signal("TERM");
    assert_eq!(edge.process.exit_code(), Some(0));
    assert_eq!(Binary::in_folder(edge.folder.clone()).get("/stored").cache(), "HIT");
}

#[test]
fn an_upgrade_does_not_wait_for_the_writer_and_the_new_process_does_its_work() {
    let origin = Origin::new(pages);
    let edge = Upgradable::configured(&disk_settings("store".as_ref(), "64MiB"), "", &origin);
    _ = ["/posted", "/purged", "/replaced"].map(|path| edge.get(path));
    edge.until_stat("/disk/writes", 3);
    hang(&edge.path("store/selvedge-draft"));
    let queued: Vec<_> = (0..50).map(|number| format!("/{number}")).collect();
    queued.iter().for_each(|path| drop(edge.get(path)));
    edge.get("POST /posted");
    edge.purge(json!({ "tags": "purged" }));
    // Its file is retired, and the writer never gets to it.
    origin.answer(ok("now private").with("cache-control: private"));
    edge.purge(json!({ "tags": "replaced", "soft": true }));
    until("it is fetched again", || edge.get("/replaced").text() == "now private");
    edge.until_stat("/disk/queued", 50);

    assert!(edge.upgrade().contains("serves now"));
    assert_eq!(edge.took_over(1), "50 of 50 copies");
    edge.until_stat("/disk/writes", 50);
    until("only those have files", || files(&edge.path("store/objects")).len() == 50);
    for path in ["/posted", "/purged", "/replaced"] {
        assert_eq!(edge.get(path).text(), "now private");
    }
    assert!(queued.iter().all(|path| edge.get(path).cache() == "HIT"));
}

#[test]
fn a_folder_that_cannot_be_let_go_of_holds_up_no_post_and_stops_an_upgrade_before_the_ports_close() {
    let origin = Origin::new(pages);
    let edge = Upgradable::configured(&disk_settings("store".as_ref(), "64MiB"), "", &origin);
    edge.get("/");
    edge.until_stat("/disk/writes", 1);
    // The writer opens this under the same lock as it renames.
    hang(&edge.path("fifo"));
    fs::rename(edge.path("fifo"), edge.path("store/selvedge-identity")).unwrap();
    let mut numbers = 0..;
    until("the writer hangs", || {
        edge.get(&format!("/{}", numbers.next().unwrap()));
        slowness(&edge.0).contains("to write")
    });
    assert_eq!(edge.get("POST /nothing").status, 200);
    assert!(!slowness(&edge.0).contains("Deletions"));
    assert!(edge.upgrade().contains("goes on: the disk does not answer"));
    assert_eq!(edge.get("/").cache(), "HIT");
}

#[test]
fn a_deletion_that_the_disk_has_not_made_stays_final_after_a_crash() {
    for is_made_in_time in [false, true] {
        let origin = Origin::new(pages);
        let mut edge = Binary::configured(&disk_settings("store".as_ref(), "64MiB"), "", &origin);
        edge.get("/posted");
        edge.until_stat("/disk/writes", 1);
        let file = files(&edge.path("store/objects")).remove(0);
        edge.get("/other");
        edge.until_stat("/disk/writes", 2);
        // A folder in the file's place cannot be unlinked.
        let aside = edge.path("aside");
        let swap = || renameat_with(CWD, &aside, CWD, &file, RenameFlags::EXCHANGE).unwrap();
        fs::create_dir(&aside).unwrap();
        swap();
        assert_eq!(edge.get("POST /posted").status, 200);
        if !is_made_in_time {
            edge.process.kill();
        }
        swap();
        if is_made_in_time {
            until("nothing is owed", || fs::read(edge.path("store/selvedge-debt")).unwrap() == b"0");
            edge.process.kill();
        }
        let edge = Binary::in_folder(edge.folder.clone());
        let other = if is_made_in_time { "HIT" } else { "MISS" };
        assert_eq!([edge.get("/posted").cache(), edge.get("/other").cache()], ["MISS", other]);
    }
}

//! Whatever happens to the folder, the answer is right, and a purged copy stays away.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use serde_json::json;

use super::disk::{disk_settings, files, pages, with_disk};
use crate::support::*;

#[test]
fn a_truncated_altered_or_missing_file_is_one_miss() {
    let (mut rig, folder) = with_disk("", |_| cached(pattern(3000)));
    rig.get("/");
    let changes: [fn(&mut Vec<u8>); 7] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(30),
        |bytes| _ = bytes.pop(),
        |bytes| bytes[13] ^= 0x40,
        |bytes| bytes[50] ^= 1,
        |bytes| bytes[200] ^= 1,
        |bytes| *bytes.last_mut().unwrap() ^= 1,
    ];
    for change in changes {
        rig = rig.restart_after(|_| {
            let [file] = &files(&folder.path().join("objects"))[..] else { panic!("not one file") };
            let mut bytes = fs::read(file).unwrap();
            change(&mut bytes);
            fs::write(file, bytes).unwrap();
        });
        let reply = rig.get("/");
        assert_eq!((reply.cache(), &reply.body), ("MISS".into(), &pattern(3000)));
        assert_eq!(rig.stats()["disk"]["errors"], 1);
    }
    let rig = rig.restart();
    rig.until_stat("/disk/files", 1);
    fs::remove_dir_all(folder.path().join("objects")).unwrap();
    assert_eq!(rig.get("/").cache(), "MISS");
    assert_eq!(rig.restart().get("/").cache(), "HIT");
}

#[test]
fn a_write_that_fails_costs_no_answer_and_leaves_no_older_copy() {
    let (rig, folder) = with_disk("", |_| cached("old"));
    rig.get("/");
    rig.until_stat("/disk/writes", 1);
    let draft = folder.path().join("selvedge-draft");
    // The first gives ENOSPC, and the second another error.
    let full = || std::os::unix::fs::symlink("/dev/full", &draft);
    let blocked = || fs::create_dir(&draft);
    let faults: &[&dyn Fn() -> std::io::Result<()>] =
        if fs::exists("/dev/full").unwrap() { &[&full, &blocked] } else { &[&blocked] };
    rig.origin.answer(cached("new"));
    for (earlier, fault) in faults.iter().enumerate() {
        fault().unwrap();
        rig.advance(61);
        assert_eq!(rig.get("/").summary(), "MISS new");
        rig.until_stat("/disk/errors", earlier + 1);
        assert_eq!(rig.get("/").summary(), "HIT new");
    }
    rig.origin.stop();
    assert_eq!(rig.restart().get("/").status, 502);
}

#[test]
fn a_lost_or_damaged_journal_takes_every_copy_with_it() {
    let changes: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(5000),
        |bytes| bytes[..100].fill(7),
        |bytes| bytes[4096..].iter_mut().step_by(61).for_each(|byte| *byte ^= 1),
    ];
    for change in changes {
        let (rig, folder) = with_disk("", pages);
        _ = ["/a", "/b"].map(|path| rig.get(path));
        let rig = rig.restart();
        rig.purge(json!({ "tags": "a" }));
        let rig = rig.restart_after(|_| {
            let journal = folder.path().join("selvedge-journal.redb");
            let mut bytes = fs::read(&journal).unwrap();
            change(&mut bytes);
            fs::write(journal, bytes).unwrap();
        });
        assert_eq!([rig.get("/a").cache(), rig.get("/b").cache()], ["MISS", "MISS"]);
        assert_eq!(rig.restart().get("/b").cache(), "HIT");
    }
}

#[test]
fn a_journal_that_has_lost_its_last_commit_is_not_believed() {
    let origin = Origin::new(pages);
    let mut edge = Binary::configured(&disk_settings("store".as_ref(), "64MiB"), "", &origin);
    edge.get("/a");
    edge.until_stat("/disk/writes", 1);
    let (journal, object) =
        (edge.path("store/selvedge-journal.redb"), files(&edge.path("store/objects")).remove(0));
    let before = [&journal, &object].map(|file| (file, fs::read(file).unwrap()));
    edge.purge(json!({ "tags": "a" }));
    edge.process.kill();
    before.into_iter().for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
    let edge = Binary::in_folder(edge.folder.clone());
    until("the dead file is deleted", || !object.exists());
    assert_eq!(edge.get("/a").cache(), "MISS");
}

#[test]
fn a_journal_that_cannot_be_written_is_reported_and_no_older_copy_comes_back() {
    let origin = Origin::new(pages);
    let mut first = Binary::configured(&disk_settings("store".as_ref(), "64MiB"), "", &origin);
    first.get("/a");
    first.until_stat("/disk/writes", 1);
    first.process.kill();
    // No file may grow past 4 MiB, which the second purge needs.
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -f 8192; exec \"$0\" serve", binary_path()]);
    let mut edge =
        Binary::watch(Process::start(limited.current_dir(first.folder.path())), Arc::clone(&first.folder));
    assert_eq!(edge.get("/a").cache(), "HIT");
    let tags: Vec<_> =
        (0..100).map(|index| format!("{index}{}", "x".repeat(60_000))).chain(["a".into()]).collect();
    edge.purge(json!({ "tags": tags }));
    edge.process.after("the disk is out of use");
    assert!(edge.command(&["stats"]).1.contains("OUT OF USE"));
    edge.process.kill();
    assert_eq!(Binary::in_folder(edge.folder.clone()).get("/a").cache(), "MISS");
}

#[test]
fn a_folder_in_use_or_of_a_newer_format_is_refused_and_left_alone() {
    let origin = Origin::new(pages);
    let mut edge = Binary::configured(&disk_settings("store".as_ref(), "64MiB"), "", &origin);
    edge.get("/a");
    edge.until_stat("/disk/writes", 1);
    let second = |edge: &Binary| run(selvedge(&["serve"]).current_dir(edge.folder.path()));
    assert_eq!(
        second(&edge),
        (1, "selvedge: another selvedge is using store; give each its own `disk.path`\n".into())
    );
    edge.process.kill();
    fs::write(edge.path("store/selvedge-format"), "2\n").unwrap();
    let contents =
        || files(&edge.path("store")).iter().map(|file| fs::read(file).unwrap()).collect::<Vec<_>>();
    let before = contents();
    let (code, said) = second(&edge);
    assert!(code == 1 && said.contains("has disk format 2, and this version reads up to 1"), "{said}");
    assert!(contents() == before);
}

#[test]
fn files_that_we_did_not_write_are_never_deleted() {
    let (rig, folder) = with_disk("", pages);
    rig.get("/a");
    rig.until_stat("/disk/writes", 1);
    let ours = files(&folder.path().join("objects")).remove(0);
    let theirs = [
        folder.path().join("notes.txt"),
        ours.with_extension("selvedge.bak"),
        ours.with_file_name("x.selvedge"),
    ];
    theirs.iter().for_each(|file| fs::write(file, "mine").unwrap());
    let rig = rig.restart();
    rig.purge(json!({ "all": true }));
    until("the purged file is deleted", || !ours.exists());
    rig.until_stat("/purge_marks", 0);
    assert!(theirs.iter().all(|file| file.exists()));
}

#[test]
fn a_repeat_that_cannot_be_read_becomes_a_purge_of_everything_and_says_so() {
    let origin = Origin::new(|_| ok("page").with("cache-control: max-age=3600"));
    let mut edge = Binary::configured("disk = { path = 'cache', size = '64MiB' }", "", &origin);
    edge.get("/");
    edge.process.signal("TERM");
    edge.process.exit_code();

    let journal = redb::Database::open(edge.path("cache/selvedge-journal.redb")).unwrap();
    let writing = journal.begin_write().unwrap();
    let repeats = redb::TableDefinition::<u64, (u64, &str)>::new("repeats");
    writing.open_table(repeats).unwrap().insert(7, (1, r#"{"from": "a later release"}"#)).unwrap();
    writing.commit().unwrap();
    drop(journal);

    let edge = Binary::in_folder(edge.folder.clone());
    edge.process.after("a repeat in the journal cannot be read");
    edge.until_stat("/purges", 1);
    assert_eq!(edge.get("/").cache(), "MISS");
    assert!(edge.admin("/purges").send().text().contains("a repeat that could not be read"));
}

//! Real readers racing an editor who purges. No reader may get a version older than the last one
//! whose purge had answered when its request began, and none may starve.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::support::*;

const READERS: usize = 8;
const EDITS: usize = 150;

#[test]
fn readers_racing_an_editor_never_get_an_old_answer() {
    let version = Arc::new(AtomicUsize::new(0));
    let source = version.clone();
    let rig = Rig::new(move |request| {
        let (read, mut random) = (source.load(SeqCst), fastrand::Rng::new());
        // The delay between reading and answering is the race under test.
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..4000)));
        let script = match request.header("if-none-match") == format!("\"{read}\"") {
            true => status(304),
            false if random.bool() => ok(read.to_string()).chunked(),
            false => ok(read.to_string()),
        };
        script.with(&format!(
            "cache-control: max-age=2, stale-while-revalidate=2\netag: \"{read}\"\nsurrogate-key: page"
        ))
    });
    let (purged, done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let (reads, old): ([AtomicUsize; READERS], AtomicUsize) = Default::default();
    std::thread::scope(|scope| {
        for count in &reads {
            scope.spawn(|| {
                let mut connection = Connection::raw(rig.address(), "");
                while !done.load(SeqCst) {
                    let at_least = purged.load(SeqCst);
                    connection.write(rig.request("/").bytes());
                    let mut reply = connection.whole_reply();
                    old.fetch_add((reply.text().parse::<usize>().unwrap() < at_least).into(), SeqCst);
                    connection = reply.connection.take().unwrap();
                    count.fetch_add(1, SeqCst);
                }
            });
        }
        let mut random = fastrand::Rng::with_seed(1);
        let mut edit = || {
            let edit = version.fetch_add(1, SeqCst) + 1;
            rig.purge(
                [json!({ "tags": "page" }), json!({ "tags": "page" }), json!({ "urls": "/" })]
                    [random.usize(..3)]
                .clone(),
            );
            purged.store(edit, SeqCst);
            rig.advance(random.u64(..4));
        };
        let editing = std::panic::AssertUnwindSafe(|| {
            for _ in 0..EDITS / 10 {
                // Every reader must get through while the purges keep coming.
                let before: Vec<_> = reads.iter().map(|count| count.load(SeqCst)).collect();
                until("every reader has had ten answers", || {
                    edit();
                    reads.iter().zip(&before).all(|(count, before)| count.load(SeqCst) >= before + 10)
                });
            }
        });
        let edited = std::panic::catch_unwind(editing);
        done.store(true, SeqCst);
        edited.unwrap();
    });
    let total: usize = reads.iter().map(|count| count.load(SeqCst)).sum();
    assert_eq!(old.load(SeqCst), 0, "old answers in {total} reads under {} purges", purged.load(SeqCst));
    assert!(rig.stats()["collapsed"].as_u64().unwrap() > 0, "the readers never shared a flight");
}

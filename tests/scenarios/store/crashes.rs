//! The real process, killed at seeded moments amid fills and purges. `CRASH_ROUNDS` sets how often.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::disk::disk_settings;
use crate::support::*;

const PAGES: usize = 60;

#[derive(Default)]
struct Page {
    version: AtomicUsize,
    /// The newest version whose purge has been acknowledged.
    purged: AtomicUsize,
}

fn body(page: usize, version: usize) -> Vec<u8> {
    let unit = format!("{version} of page {page}\n");
    unit.repeat(1 + page * page * 6).into_bytes()
}

/// Whether it was a hit, unless the edge died meanwhile.
fn read(edge: &Binary, pages: &[Page], page: usize) -> Option<bool> {
    let at_least = pages[page].purged.load(SeqCst);
    let reply = edge.request(&format!("/{page}")).try_send().ok()?;
    let version: usize = reply.header("x-version").parse().unwrap();
    assert!(reply.body == body(page, version), "page {page} has a wrong body");
    assert!(version >= at_least, "page {page} is back at version {version}, after {at_least} was purged in");
    Some(reply.cache() == "HIT")
}

fn edit(edge: &Binary, pages: &[Page], page: usize, by_tag: bool) -> Option<()> {
    let version = pages[page].version.fetch_add(1, SeqCst) + 1;
    let query = if by_tag { format!("tag=page-{page}") } else { format!("url=/{page}") };
    assert_eq!(edge.admin(&format!("POST /purge?{query}")).try_send().ok()?.status, 200);
    pages[page].purged.fetch_max(version, SeqCst);
    Some(())
}

#[test]
fn no_wrong_body_and_no_purged_copy_follows_a_kill() {
    let rounds: u64 = std::env::var("CRASH_ROUNDS").map_or(20, |rounds| rounds.parse().unwrap());
    let pages: Arc<[Page]> = (0..PAGES).map(|_| Page::default()).collect();
    let source = pages.clone();
    let origin = Origin::new(move |request| {
        let page: usize = request.target()[1..].parse().unwrap();
        let version = source[page].version.load(SeqCst);
        ok(body(page, version))
            .with(&format!("cache-control: max-age=86400\nsurrogate-key: page-{page}\nx-version: {version}"))
    });
    let top = format!("cache.memory = '2MiB'\n{}", disk_settings("store".as_ref(), "6MiB"));
    let (mut edge, mut survivors) = (Binary::configured(&top, "", &origin), 0);
    for round in 0..rounds {
        let (mut random, steps) = (fastrand::Rng::with_seed(round), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for worker in 0..4 {
                let (mut random, edge, pages, steps) = (random.fork(), &edge, &pages, &steps);
                scope.spawn(move || {
                    let mut step = || match random.usize(..PAGES) {
                        page if worker == 0 && random.u8(..4) == 0 => edit(edge, pages, page, random.bool()),
                        page => read(edge, pages, page).map(drop),
                    };
                    while step().is_some() {
                        steps.fetch_add(1, SeqCst);
                    }
                });
            }
            // Some rounds last until a pass has dropped the journal's purges.
            if round % 10 == 9 {
                let marks = || edge.stats()["purge_marks"].as_u64().unwrap();
                let mut most = 0;
                until("marks have been dropped", || marks() < std::mem::replace(&mut most, marks()));
            }
            let moment = random.usize(1..300);
            until("the moment has come", || steps.load(SeqCst) >= moment);
            edge.process.signal("KILL");
        });
        edge.process.kill();
        edge = Binary::in_folder(edge.folder.clone());
        survivors += (0..PAGES).filter(|page| read(&edge, &pages, *page).unwrap()).count();
        assert_eq!(edge.stats()["disk"]["errors"], 0, "a file was torn");
    }
    assert!(survivors as u64 > rounds * 10, "only {survivors} copies came from disk");
}

#[test]
fn what_a_post_has_changed_stays_gone_after_a_kill() {
    let origin = Origin::new(|request| match request.target() {
        "/page" => cached("old"),
        _ => cached(vec![b'x'; 24 << 20]),
    });
    let mut edge = Binary::configured("disk = { path = 'store', size = '512MiB' }", "", &origin);
    for round in 0..3 {
        edge.get("/page");
        edge.until_stat("/disk/queued", 0);
        let page = crate::store::disk::files(&edge.path("store/objects"))
            .into_iter()
            .find(|file| file.metadata().unwrap().len() < 4096);
        // The writer is busy with this when the POST arrives.
        edge.get(&format!("/large-{round}"));
        assert_eq!(edge.get("POST /page").status, 200);
        assert!(!page.unwrap().exists());
        edge.process.kill();
        edge = Binary::in_folder(edge.folder.clone());
        assert_eq!(edge.get("/page").cache(), "MISS");
    }
}

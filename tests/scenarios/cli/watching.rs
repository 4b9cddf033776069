//! `serve --watch`.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use crate::support::*;

/// A folder that changes as a Kubernetes volume does: each file is a link through `..data`, which is moved.
struct Volume {
    folder: Arc<tempfile::TempDir>,
    origin: Origin,
    versions: usize,
}

impl Volume {
    fn new() -> Self {
        let origin = Origin::new(|_| cached("page"));
        Self { folder: Arc::new(tempfile::tempdir().unwrap()), origin, versions: 0 }
    }

    fn write(&mut self, top: &str, site: &str, others: &[(&str, &str)]) {
        self.versions += 1;
        let version = format!("..{}", self.versions);
        let path = |name: &str| self.folder.path().join(name);
        fs::create_dir(path(&version)).unwrap();
        let settings = Rig::toml(top, site).replace("ORIGIN", &self.origin.url());
        let files = [&[("edge.toml", &*settings)], others].concat();
        for (name, text) in &files {
            fs::write(path(&version).join(name), text).unwrap();
        }
        symlink(&version, path("..next")).unwrap();
        fs::rename(path("..next"), path("..data")).unwrap();
        for (name, _) in files.iter().filter(|(name, _)| !path(name).is_symlink()) {
            symlink(format!("..data/{name}"), path(name)).unwrap();
        }
    }

    fn serve(&self) -> Binary {
        let process = Process::start(selvedge(&["serve", "--watch"]).current_dir(self.folder.path()));
        Binary::watch(process, self.folder.clone())
    }
}

fn troubles(edge: &Binary) -> String {
    edge.stats()["troubles"].to_string()
}

#[test]
fn a_changed_file_and_a_changed_secret_are_taken_up_and_the_copies_stay() {
    let mut volume = Volume::new();
    volume.write("", "", &[]);
    let edge = volume.serve();
    assert_eq!(edge.get("/").cache(), "MISS");

    let site = "response_headers.set.X-Word = { file = 'word' }";
    for word in ["first", "other"] {
        volume.write("", site, &[("word", word)]);
        until("the header has changed", || edge.get("/").header("x-word") == word);
    }
    assert_eq!((edge.get("/").cache(), volume.origin.count()), ("HIT".into(), 1));
    until("both reloads are logged", || edge.process.output().matches("reloaded").count() == 2);
}

#[test]
fn a_file_that_names_a_missing_one_is_a_trouble_until_that_one_comes() {
    let mut volume = Volume::new();
    volume.write("", "", &[]);
    let edge = volume.serve();
    volume.write("", "response_headers.set.X-Word = { file = 'word' }", &[]);
    until("it says why", || troubles(&edge).contains("cannot read word"));
    assert!(troubles(&edge).contains("The last reload failed"));
    assert_eq!(edge.get("/").text(), "page");

    fs::write(edge.path("word"), "late").unwrap();
    until("the trouble has passed", || troubles(&edge) == "[]");
    assert_eq!(edge.get("/").header("x-word"), "late");

    volume.write("cache.eviction = 'lru'", "", &[]);
    until("it names what must wait", || troubles(&edge).contains("a restart to change: cache.eviction"));
}

#[test]
fn a_new_file_in_an_included_folder_is_taken_up() {
    let mut volume = Volume::new();
    fs::create_dir(volume.folder.path().join("sites")).unwrap();
    volume.write("include = 'sites/*.toml'", "", &[]);
    let edge = volume.serve();
    fs::write(edge.path("sites/new.toml"), "[[site]]\nhosts = 'new.test'\nrespond.body = 'new'").unwrap();
    until("it serves the site", || edge.get_with("/", "host: new.test").text() == "new");
}

//! `include`: a file for each site.

use std::sync::Arc;

use crate::support::*;

fn folder(files: &[(&str, &str)]) -> Arc<tempfile::TempDir> {
    let folder = tempfile::Builder::new().prefix("odd [name]").tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    Arc::new(folder)
}

fn site(host: &str, origin: &str) -> String {
    format!("[[site]]\nhosts = '{host}'\norigins = '{origin}'\n")
}

#[test]
fn included_sites_are_served_and_a_reload_finds_a_new_file() {
    let origin = Origin::new(|request| cached(request.header("host")));
    let main = Rig::toml("include = ['sites/*.toml', '*.toml', 'sites/a.toml']", "hosts = 'site.test'");
    let hook = "[[webhook]]\nname = 'a'\nprovider = 'token'\nsite = 'a.test'\nsecret = { file = 'secret' }";
    let edge = Binary::in_folder(folder(&[
        ("edge.toml", &main.replace("ORIGIN", &origin.url())),
        ("sites/a.toml", &format!("\u{feff}{}{hook}", site("a.test", &origin.url())).replace('\n', "\r\n")),
        ("sites/secret", "hunter2"),
        ("sites/.#a.toml", "an editor's lock"),
        ("sites/empty.toml", ""),
    ]));
    assert_eq!(edge.get_with("/", "host: a.test").summary(), "MISS a.test");
    assert_eq!(edge.get_with("/", "host: b.test").status, 421);

    std::fs::write(edge.path("sites/b.toml"), site("b.test", &origin.url())).unwrap();
    let file = edge.path("edge.toml").display().to_string();
    assert!(edge.command(&["explain", "/", "--config", &file]).1.contains("which differs from them"));
    assert_eq!(edge.admin("POST /reload").send().status, 200);
    assert_eq!(edge.get_with("/", "host: b.test").summary(), "MISS b.test");
    assert_eq!(edge.get_with("/", "host: a.test").summary(), "HIT a.test");

    let (code, printed) = run(&mut selvedge(&["check", "--print", &file]));
    assert_eq!(
        (code, printed.matches("[[site]]").count(), printed.matches("[[webhook]]").count()),
        (0, 3, 1)
    );
    assert!(!printed.contains("include"), "{printed}");
}

#[test]
fn a_mistake_names_the_file_and_the_line_that_it_is_in() {
    let good = site("a.test", "web:80");
    for (include, included, expected) in [
        (
            "sites/*.toml",
            format!("{good}ttl = 'soon'"),
            "sites/b.toml:4: `site.ttl`: \"soon\" is not a duration",
        ),
        ("sites/*.toml", format!("{good}ttl = 5m"), "sites/b.toml:4: `ttl`"),
        (
            "sites/*.toml",
            format!("{good}{good}"),
            "sites/b.toml:5: `site.hosts`: a.test already belongs to the site",
        ),
        (
            "sites/*.toml",
            format!("{good}[cache]"),
            "sites/b.toml:4: unknown key `cache`; an included file holds only",
        ),
        (
            "sites/*.toml",
            "include = 'x'".into(),
            "sites/b.toml:1: unknown key `include`; an included file holds only",
        ),
        (
            "sites/*.toml",
            format!("{good}include = 'x'"),
            "sites/b.toml:4: unknown key `site.include`; move it above",
        ),
        ("stes/*.toml", good.clone(), "edge.toml:2: `include`: cannot read stes: No such file"),
        ("sites/c.toml", good.clone(), "edge.toml:2: `include`: cannot read sites/c.toml: No such file"),
        ("sites", good.clone(), r#"edge.toml:2: `include`: "sites" is a folder; write "sites/*.toml""#),
        ("sites/*.conf", good.clone(), "edge.toml:2: `include`: matches no file that has a [[site]]"),
    ] {
        let folder =
            folder(&[("edge.toml", &format!("\ninclude = '{include}'")), ("sites/b.toml", &included)]);
        let (code, output) = run(selvedge(&["check"]).current_dir(folder.path()));
        assert!(code == 2 && output.contains(expected), "{expected}: {output}");
    }
}

//! `selvedge init`. tests/external runs it on real applications.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::*;

struct Written {
    code: i32,
    report: String,
    folder: Arc<tempfile::TempDir>,
}

impl Written {
    fn by(arguments: &[&str]) -> Self {
        Self::in_folder(Arc::new(tempfile::tempdir().unwrap()), arguments)
    }

    fn in_folder(folder: Arc<tempfile::TempDir>, arguments: &[&str]) -> Self {
        let (code, report) = run(selvedge(&["init"]).args(arguments).current_dir(folder.path()));
        Self { code, report, folder }
    }

    fn file(&self) -> Option<String> {
        std::fs::read_to_string(self.folder.path().join("edge.toml")).ok()
    }

    fn site(&self, key: &str) -> Option<String> {
        let file: toml::Table = self.file().expect(&self.report).parse().unwrap();
        file["site"][0].get(key).map(|value| value.as_str().map_or(value.to_string(), Into::into))
    }

    fn serve(&self) -> Binary {
        let mut command = selvedge(&["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
        Binary::watch(Process::start(command.current_dir(self.folder.path())), self.folder.clone())
    }

    #[track_caller]
    fn says(&self, text: &str) {
        assert!(self.report.contains(text), "{text:?} is not in:\n{}", self.report);
    }
}

fn html(body: impl AsRef<[u8]>) -> Script {
    ok(body).with("content-type: text/html")
}

fn redirect(to: &str) -> Script {
    status(301).with(&format!("location: {to}"))
}

#[test]
fn what_it_says_will_be_cached_is_what_the_file_then_caches() {
    let origin = Origin::new(|request| match request.target() {
        "/" => html(
            r#"<script src="//cdn.test/a.js"></script><link rel="stylesheet" href="/a.css?v=1&amp;w=2">"#,
        )
        .with("set-cookie: sid=1\ncache-control: max-age=60"),
        "/a.css?v=1&w=2" => ok("a {}").with("content-type: text/css\ncache-control: max-age=300"),
        _ => status(404),
    });
    let written = Written::by(&[&origin.url()]);
    assert_eq!((written.code, written.site("preset")), (0, None));
    written.says("/ will not be cached. ");
    written.says("cookie");
    written.says("/a.css will be cached for 300 s");
    written.says("1. Start the edge: selvedge serve\n");
    written.says("curl -i http://127.0.0.1:8080/\n");

    let edge = written.serve();
    let second = |target| [edge.get(target), edge.get(target)][1].cache();
    assert_eq!([second("/"), second("/a.css?v=1&w=2")], ["MISS", "HIT"]);
}

#[test]
fn an_application_is_known_by_its_marks_and_not_by_a_page_that_speaks_of_it() {
    let origin = Origin::new(|_| status(500));
    let about = r#"<p>Write &lt;meta name="generator" content="WordPress 6"&gt; in /wp-includes/ or /_next/static/</p>
        <img src="https://blog.test/wp-content/uploads/a.png"><meta name="generator" content="Ghostwriter">"#;
    for (page, preset) in [
        (html("").with(r#"link: <http://a.test/wp-json/>; rel="https://api.w.org/""#), Some("wordpress")),
        (html(b"\xE9\xFF<META NAME=generator CONTENT='WordPress 6.8'>"), Some("wordpress")),
        (html(r#"<meta name="generator" content="Ghost 5.130">"#), Some("ghost")),
        (html("").with("x-generator: Drupal 11 (https://www.drupal.org)"), Some("drupal")),
        (html(r#"<p data-block-key="a1b2c">Hello</p>"#), Some("wagtail")),
        (
            html(r#"<link rel="stylesheet" href="/wp-includes/a.css"><script src="/_next/static/a.js">"#),
            Some("nextjs"),
        ),
        (html(r#"<link href="http://127.0.0.1:8080/blog/wp-content/themes/a/a.css">"#), Some("wordpress")),
        (html(r#"<img alt="" src="/media/images/cat.2e16d0ba.fill-80x80.jpg">"#), Some("wagtail")),
        (
            html(
                r#"<link href="https://blog.test/wp-includes/a.css"><script src="//a.test/_next/static/a.js">"#,
            ),
            None,
        ),
        (html(about), None),
    ] {
        origin.answer(page);
        let written = Written::by(&["--origin", &origin.address.to_string()]);
        assert_eq!(written.site("preset").as_deref(), preset, "{}", written.report);
    }
}

#[test]
fn it_follows_redirects_to_the_applications_own_address_but_asks_only_the_origin() {
    let origin = Origin::new(|request| {
        match (&*request.header("x-forwarded-proto"), &*request.header("host"), request.target()) {
            ("https", "example.test", "/") => redirect("/it's/"),
            ("https", "example.test", _) => cached("page"),
            _ => redirect("https://example.test/").with("x-redirect-by: WordPress"),
        }
    });
    let written = Written::by(&[&origin.url()]);
    assert_eq!((written.site("preset").as_deref(), written.site("hosts")), (Some("wordpress"), None));
    written.says("The origin sends visitors to https://example.test.");
    written.says("/it's/ will be cached for");
    written.says(
        r"curl -i 'http://127.0.0.1:8080/it'\''s/' -H 'Host: example.test' -H 'X-Forwarded-Proto: https'",
    );
    Written::by(&[&origin.url(), "--host", "www.example.test"]).says("not among the site's `hosts`");

    let login = Origin::new(|_| ok(""));
    origin.answer(redirect(&format!("http://localhost:{}/login", login.address.port())));
    Written::by(&[&origin.url()]).says("The front page answers 301");
    origin.answer(redirect("/"));
    Written::by(&[&origin.url()]).says("The front page answers 301");
    assert_eq!(login.connections(), 0);
}

#[test]
fn an_origin_that_knows_only_its_own_name_is_sent_that() {
    let origin = Origin::new(|_| status(404));
    let own_name = origin.address.to_string();
    let known = own_name.clone();
    origin.set(move |request| if request.header("host") == known { cached("page") } else { status(404) });
    let written = Written::by(&[&origin.url(), "--host", "site.test,*.site.test"]);
    assert_eq!(written.site("origin_host"), Some(own_name));
    assert_eq!(written.site("hosts").unwrap(), r#"["site.test", "*.site.test"]"#);
    assert_eq!(written.serve().get("/").text(), "page");

    let has_started = AtomicBool::new(false);
    origin.set(move |_| if has_started.swap(true, SeqCst) { cached("page") } else { status(503) });
    assert_eq!(Written::by(&[&origin.url()]).site("origin_host"), None);
}

#[test]
fn a_mistake_writes_nothing_and_names_its_cause() {
    let (_reserved, closed) = reserve_port();
    let closed = closed.to_string();
    let plain = TcpListener::bind("127.0.0.1:0").unwrap();
    let as_https = format!("https://{}", plain.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in plain.incoming().flatten().take(2) {
            client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").ok();
            client.read_to_end(&mut vec![]).ok();
        }
    });
    for (arguments, code, message) in [
        (&[][..], 2, "required"),
        (&[&*closed], 1, "start the origin, or name its application"),
        (&[&*as_https], 1, "write http://"),
        (&["http://user:hunter2@127.0.0.1"], 2, "cannot hold a user name or password"),
        (&[&format!("http://{closed}/blog")], 2, "an origin has no path"),
        (&[&*closed, "--host", "https://a.test/"], 2, "is not a host name"),
        (&[&*closed, "--host", "a.test\"]\nbypass = [\""], 2, "is not a host name"),
        (&[&*closed, "--preset", "joomla"], 2, "wordpress"),
        (&[&*closed, "--preset", "none", "--output", "gone/edge.toml"], 1, "cannot write gone/edge.toml"),
    ] {
        let written = Written::by(arguments);
        written.says(message);
        assert_eq!((written.code, written.file()), (code, None), "{}", written.report);
        assert!(!written.report.contains("hunter2"));
    }
}

#[test]
fn with_a_preset_it_needs_no_origin_and_only_force_replaces_a_file() {
    let (_reserved, closed) = reserve_port();
    let closed = closed.to_string();
    let first = Written::by(&[&closed, "--preset", "Ghost"]);
    first.says("The origin was not tried");
    let again = Written::in_folder(first.folder.clone(), &[&closed, "--preset", "none"]);
    again.says("edge.toml exists");
    assert_eq!((again.code, again.site("preset").as_deref()), (1, Some("ghost")));
    let forced = Written::in_folder(first.folder.clone(), &[&closed, "--preset", "none", "--force"]);
    assert_eq!((forced.code, forced.site("preset")), (0, None));
}

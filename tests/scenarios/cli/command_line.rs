//! The real binary.

use crate::support::*;

fn serve(arguments: &[&str]) -> std::process::Command {
    selvedge(&[&["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"], arguments].concat())
}

#[test]
fn serve_needs_only_an_origin_and_logs_each_request_safely() {
    let origin = Origin::new(|_| cached("page").with("surrogate-key: home"));
    let mut edge = Binary::from_command(
        serve(&["--origin", &origin.address.to_string()]).env("SELVEDGE_PORT", "tcp://10.0.0.1:80"),
    );
    assert_eq!([edge.get("/").cache(), edge.get("/").cache()], ["MISS", "HIT"]);
    assert_eq!(
        edge.command(&["purge", "--tag", "home", "--count"]),
        (0, "Purged tag home (id 1, 1 stored object)\n".into())
    );
    assert_eq!(edge.get("/").cache(), "MISS");
    edge.get_with("/\"é?access_token=hunter2&page=2", "authorization: Bearer hunter2\ncookie: sid=hunter2");

    edge.process.signal("TERM");
    assert_eq!(edge.process.exit_code(), Some(0));
    assert!(edge.process.after("127.0.0.1 GET site.test/ 200 HIT 4B ").contains("; hit; ttl="));
    let line = edge.process.after("GET site.test/\\x22\\xC3\\xA9?access_token=***&page=2 200 MISS 4B ");
    assert!(line.contains(&format!(
        "id={}; fwd=uri-miss; fwd-status=200; detail=authorization; ",
        origin.last().header("x-request-id")
    )));
    assert!(!edge.process.output().contains("hunter2"));
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let origins = ["file", "variable", "flag"]
        .map(|name| Origin::new(move |request| ok(format!("{name} {}", request.header("host")))));
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("my.toml");
    std::fs::write(folder.path().join("host.txt"), "from-file.test\r\n").unwrap();
    std::fs::write(
        &file,
        format!("[[site]]\norigins = ['{}']\norigin_host = {{ file = 'host.txt' }}", origins[0].url()),
    )
    .unwrap();
    let mut command = serve(&["--config", file.to_str().unwrap(), "--memory", "1 MB"]);
    assert_eq!(Binary::from_command(&mut command).get("/").text(), "file from-file.test");
    command.env("SELVEDGE_ORIGIN", origins[1].url()).env("SELVEDGE_MEMORY", "5g");
    assert_eq!(Binary::from_command(&mut command).get("/").text(), "variable from-file.test");
    let edge =
        Binary::from_command(command.args(["--origin", &origins[2].url(), "--origin-host", "flag.test"]));
    assert_eq!(
        (edge.get("/").text(), edge.stats()["memory_limit"].as_u64()),
        ("flag flag.test".into(), Some(1_000_000))
    );
}

#[test]
fn mistakes_exit_with_2_and_failures_with_1_and_both_say_why() {
    let (origin, (_reserved, closed)) = (Origin::new(|_| ok("not json")), reserve_port());
    let (taken, closed) = (origin.address.to_string(), closed.to_string());
    for (arguments, code, message) in [
        (&["serve"][..], 2, "give --origin URL"),
        (&["serve", "--origin", "http://a.test/blog"], 2, "write \"http://a.test\""),
        (&["serve", "--origin", "http://user:hunter2@a.test"], 2, "cannot hold a user name or password"),
        (&["serve", "--origin", "a.test", "--memory", "lots"], 2, "is not a size"),
        (&["serve", "--origin", "a.test", "--admin", "0.0.0.0:0"], 2, "SELVEDGE_ADMIN_TOKEN"),
        (&["serve", "--origin", "a.test", "--listen", &taken], 1, "stop the program that has the port"),
        (&["serve", "--origin", "a.test", "--watch"], 2, "no file to watch"),
        (&["ready", "--admin", &closed], 1, "is the edge running"),
        (&["manual", "/dev/null/man"], 1, "cannot write to /dev/null/man"),
        (&["check", "missing.toml"], 2, "missing.toml: cannot read it"),
        (&["purge"], 2, "--tag"),
        (&["purge", "--all", "--admin", &closed], 1, "is the edge running"),
        (&["purge", "--all", "--admin", &taken], 1, "not the admin API"),
    ] {
        let (actual, output) = run(&mut selvedge(arguments));
        assert!(
            actual == code && output.contains(message) && !output.contains("hunter2"),
            "{arguments:?}: {actual} {output}"
        );
    }
}

#[test]
fn purge_finds_the_address_and_token_in_the_file() {
    let origin = Origin::new(|_| cached(""));
    let edge = Binary::configured("", "hosts = ['site.test']", &origin);
    let client_file = format!(
        "admin.listen = '{}'\nadmin.token = '{TOKEN}'\n[[site]]\norigins = {{ env = 'UNSET' }}",
        edge.admin_address()
    );
    std::fs::write(edge.path("edge.toml"), client_file).unwrap();
    let purge = |arguments: &[&str]| run(selvedge(&["purge"]).args(arguments).current_dir(edge.path("")));
    let (code, output) = purge(&["--url", "/a", "--prefix", "/b", "--host", "site.test", "--soft", "--json"]);
    let expected = serde_json::json!({ "id": 1, "urls": ["/a"], "prefixes": ["/b"], "hosts": ["site.test"], "soft": true });
    assert_eq!((code, serde_json::from_str::<serde_json::Value>(&output).unwrap()), (0, expected));
    assert_eq!(
        purge(&["--host", "other.test"]),
        (1, "selvedge: no site serves the host other.test; check its spelling, or add it to a site's `hosts` and reload (400 Bad Request)\n".into())
    );
    assert!(
        purge(&["--all", "--admin", &edge.admin_address().to_string()])
            .1
            .contains("set SELVEDGE_ADMIN_TOKEN")
    );
}

#[test]
fn the_edge_toml_in_the_repository_is_valid() {
    let (code, output) = run(selvedge(&["check"]).current_dir(env!("CARGO_MANIFEST_DIR")));
    assert!(code == 0 && output.starts_with("edge.toml is valid"), "{output}");
}

#[test]
fn explain_names_what_is_removed_plain_text_and_a_file_that_is_not_in_force() {
    let origin = Origin::new(|_| cached("text ".repeat(100)).with("content-type: text/html"));
    let edge = Binary::configured("", "strip_cookies = ['*']\nstrip_query = 'utm_*'", &origin);
    let file = edge.path("edge.toml");
    let explain = || {
        edge.command(&["explain", "/?utm_a=1", "-H", "Cookie: session=1", "--config", file.to_str().unwrap()])
            .1
    };
    let said = explain();
    for words in [
        "the cookie session, by `strip_cookies`",
        "the parameter utm_a",
        "`compress = true`",
        "gzip_proxied any",
    ] {
        assert!(said.contains(words), "{said}");
    }
    assert!(!said.contains("running edge's settings"), "{said}");
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + "\nttl = 5").unwrap();
    assert!(explain().contains("running edge's settings, not by"));
}

#[test]
fn ready_needs_no_token_and_fails_once_a_shutdown_has_begun() {
    let origin = Origin::new(|_| cached(""));
    let edge = Binary::configured("server.shutdown_delay = '1h'", "", &origin);
    let ready = || run(&mut selvedge(&["ready", "--admin", &edge.admin_address().to_string()]));
    assert_eq!(ready(), (0, "The edge is ready.\n".into()));
    edge.process.signal("TERM");
    until("it is not ready", || ready().0 == 1);
    assert!(ready().1.contains("shutting down"));
}

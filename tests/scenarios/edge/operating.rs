//! The real binary: reloading, logs and completions.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn twenty_reloads_keep_the_cache_a_websocket_a_download_and_health() {
    let (gate, (_held, dead)) = (Gate::new(), reserve_port());
    let held = gate.clone();
    let origin = Origin::new(move |request| match request.target() {
        "/live" => status(101).with("connection: upgrade\nupgrade: websocket").then_echo(),
        "/download" => ok("start").pause(&held).then("end"),
        _ => cached("page"),
    });
    let site = format!("origins = ['ORIGIN', '{dead}']\nbreaker_failures = 1\nbreaker_cooldown = '1h'");
    let edge = Binary::configured("", &site, &origin);
    let mut socket = edge
        .request("/live")
        .with("connection: upgrade")
        .with("upgrade: websocket")
        .open()
        .connection
        .take()
        .unwrap();
    let download = edge.request("/download").open();
    edge.get("/");
    let file = std::fs::read_to_string(edge.path("edge.toml")).unwrap();
    for round in 0..20 {
        let addition =
            if round == 7 { "ttll = 5".into() } else { format!("response_headers.set.X-Round = '{round}'") };
        std::fs::write(edge.path("edge.toml"), format!("{file}\n{addition}")).unwrap();
        if round % 2 == 0 {
            edge.process.signal("HUP");
            until("it has reloaded", || edge.get("/").header("x-round") == round.to_string());
        } else {
            let reply = edge.admin("POST /reload").send();
            assert_eq!(
                reply.text().contains("nothing was changed: edge.toml:12: unknown key `site.ttll`"),
                round == 7,
                "{}",
                reply.text()
            );
        }
        let reply = edge.get("/");
        assert_eq!(
            (reply.cache(), reply.header("x-round")),
            ("HIT".into(), if round == 7 { 6 } else { round }.to_string())
        );
        assert_eq!(edge.stats()["origins"][1]["up"], false);
    }
    gate.open();
    assert_eq!(download.finish().unwrap().text(), "startend");
    socket.assert_echoes();
}

#[test]
fn a_reload_names_what_needs_a_restart_and_a_changed_key_empties_only_its_route() {
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::configured("", "[[site.rule]]\npath = '/api/*'", &origin);
    _ = ["/", "/api/a"].map(|path| edge.get(path));
    let file = std::fs::read_to_string(edge.path("edge.toml")).unwrap();
    std::fs::write(
        edge.path("edge.toml"),
        format!("disk = {{ path = 'a', size = '1g' }}\n{file}\nkey_headers = 'x-plan'"),
    )
    .unwrap();
    assert_eq!(edge.admin("POST /reload").send().json()["needs_restart"], json!(["disk"]));
    assert_eq!(["/", "/api/a"].map(|path| edge.get(path).cache()), ["HIT", "MISS"]);
}

#[test]
fn json_and_combined_logs_have_the_request_id_no_secrets_and_escaped_text() {
    for format in ["json", "combined"] {
        let origin = Origin::new(|_| cached("page"));
        let edge = Binary::configured(&format!("log.access = '{format}'"), "", &origin);
        edge.get_with("/a?api_key=hunter2&q=1", "user-agent: a\" 200\t\\\nreferer: http://b.test/?token=hunter2\nauthorization: Bearer hunter2\ncookie: a=hunter2");
        let id = origin.last().header("x-request-id");
        edge.process.after(&id);
        let output = edge.process.output();
        let line = output.lines().find(|line| line.contains(&id)).unwrap();
        assert!(!output.contains("hunter2"), "{output}");
        if format == "json" {
            let entry: Value = serde_json::from_str(line).unwrap();
            assert_eq!(
                (&entry["target"], &entry["user_agent"], &entry["reason"]),
                (&json!("/a?api_key=***&q=1"), &json!("a\" 200\t\\"), &json!("authorization"))
            );
        } else {
            let expected = format!(
                r#"] "GET /a?api_key=***&q=1 HTTP/1.1" 200 4 "http://b.test/?token=***" "a\x22 200\x09\x5C" MISS {id}"#
            );
            assert!(line.starts_with("127.0.0.1 - - [") && line.ends_with(&expected), "{line}");
        }
    }
}

#[test]
fn every_command_has_examples_and_completions() {
    let (_, script) = run(&mut selvedge(&["completions", "zsh"]));
    for command in ["serve", "check", "purge", "explain", "warm", "stats", "completions"] {
        assert!(
            run(&mut selvedge(&[command, "--help"])).1.contains(&format!("  selvedge {command}")),
            "{command}"
        );
        assert!(script.contains(&format!("({command})")), "{command}");
    }
}

#[test]
fn a_reload_keeps_counting_the_fetches_in_flight() {
    for change in ["max_queue = 9", "name = 'renamed'"] {
        let gate = Gate::new();
        let held = gate.clone();
        let origin = Origin::new(move |_| cached("page").after(&held));
        let edge = Binary::configured("", "max_fetches = 2", &origin);
        let before = all_at_once(["/1", "/2"].map(|path| edge.request(path)));
        gate.expect(2);
        let file = std::fs::read_to_string(edge.path("edge.toml")).unwrap();
        std::fs::write(edge.path("edge.toml"), format!("{file}\n{change}")).unwrap();
        assert_eq!(edge.admin("POST /reload").send().status, 200);
        let after = all_at_once(["/3", "/4"].map(|path| edge.request(path)));
        edge.until_stat("/sites/0/queued", 2);
        gate.open();
        assert!(before().iter().chain(&after()).all(|reply| reply.status == 200));
        assert_eq!((origin.busiest(), origin.count()), (2, 4), "{change}");
    }
}

#[test]
fn one_origin_more_or_less_keeps_a_site_and_any_other_change_of_keys_is_announced() {
    let [first, second] = [(); 2].map(|()| Origin::new(|_| ok("page").with("cache-control: max-age=600")));
    let mut edge = Binary::configured(
        "disk = { path = 'store', size = '1MiB' }",
        "[[site.rule]]\npath = '/api/*'",
        &first,
    );
    let (path, in_force) = (edge.path("edge.toml"), edge.path("in-force.toml"));
    let caches = |edge: &Binary| ["/", "/api/a"].map(|path| edge.get(path).cache());
    caches(&edge);
    let (one, both) = (first.url(), format!("{}', '{}", first.url(), second.url()));
    for (from, to, emptied, expected) in [
        (&*one, &*both, json!([]), ["HIT", "HIT"]),
        (&both, &second.url(), json!([]), ["HIT", "HIT"]),
        ("rule]]", "rule]]\nstrip_query = 'a'", json!(["site default, /api/*"]), ["HIT", "MISS"]),
        (&second.url(), "http://127.0.0.1:1", json!(["site default"]), ["MISS", "MISS"]),
    ] {
        std::fs::copy(&path, &in_force).unwrap();
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace(from, to)).unwrap();
        let (_, checked) = run(selvedge(&["check", "--json"]).arg(&path).arg("--against").arg(&in_force));
        assert_eq!(serde_json::from_str::<Value>(&checked).unwrap()["emptied"], emptied);
        for line in ["GET /reload", "POST /reload"] {
            assert_eq!(edge.admin(line).send().json()["emptied"], emptied, "{line}");
        }
        assert_eq!(caches(&edge), expected, "{to}");
        edge.until_stat("/disk/queued", 0);
        edge.process.kill();
        edge = Binary::in_folder(edge.folder.clone());
        assert_eq!(caches(&edge)[0], expected[0], "{to}, after a restart");
    }
}

#[test]
fn going_back_to_an_earlier_origin_keeps_no_page_of_the_later_one() {
    let [first, second] = ["first", "second"].map(|name| Origin::new(move |_| cached(name)));
    let edge = Binary::configured("", "", &first);
    let reload = |origins: &[String]| {
        std::fs::write(edge.path("edge.toml"), Rig::toml("", &format!("origins = {origins:?}"))).unwrap();
        edge.admin("POST /reload").send().json()["emptied"].clone()
    };
    reload(&[first.url(), second.url()]);
    reload(&[second.url()]);
    assert_eq!(edge.get("/").text(), "second");
    assert_eq!(
        (reload(&[first.url()]), edge.get("/").summary()),
        (json!(["site default"]), "MISS first".into())
    );
    assert_eq!((reload(&[first.url()]), edge.get("/").cache()), (json!([]), "HIT".into()));
}

#[test]
fn every_reload_says_what_still_needs_a_restart_until_the_file_is_as_it_was() {
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::configured("", "memory = '32MiB'", &origin);
    let file = std::fs::read_to_string(edge.path("edge.toml")).unwrap();
    let changed = file.replace("32MiB", "64MiB").replace("threads = 2", "threads = 3");
    for (text, expected) in [(changed, json!(["site.memory", "server.threads"])), (file, json!([]))] {
        std::fs::write(edge.path("edge.toml"), text).unwrap();
        for _ in 0..2 {
            assert_eq!(edge.admin("POST /reload").send().json()["needs_restart"], expected);
        }
    }
}

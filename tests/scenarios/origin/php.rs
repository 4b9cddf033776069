//! php-fpm as an origin, against a scripted FastCGI server. The external tests have the real one.

use std::io::Write;
use std::sync::Mutex;
use std::sync::mpsc::channel;

use serde_json::json;

use crate::support::*;

const PAGE: &str = "Cache-Control: max-age=60\nSurrogate-Key: page";

fn site(php: &PhpFpm, settings: &str) -> (Folder, Rig) {
    let folder = Folder::with(&["/index.php", "/a.css", "/shop/index.php", "/shop/cart.php"]);
    let rig = folder.serve(&(php.setting() + settings));
    (folder, rig)
}

/// It answers with the length that it was told, and whether the body was the test's pattern.
fn checking_bodies() -> PhpFpm {
    PhpFpm::new(|call| {
        let body = call.body()?;
        call.answer(
            "",
            format!(
                "{} {}",
                call.variable("CONTENT_LENGTH"),
                body == pattern(body.len()) && !body.is_empty()
            ),
        )
    })
}

fn chunked(body: &[u8]) -> Vec<u8> {
    let chunk = |data: &[u8]| [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat();
    body.chunks(50_000).chain([&[][..]]).flat_map(chunk).collect()
}

#[test]
fn a_path_finds_its_script_and_any_other_the_front_controller() {
    let php = PhpFpm::naming_scripts("");
    let (folder, rig) = site(&php, "");
    for (path, ran) in [
        ("/", "/index.php"),
        ("/2026/a-post/", "/index.php"),
        ("/missing.php", "/index.php"),
        ("/shop/", "/shop/index.php"),
        ("/shop/cart.php/add/a%20b.php/", "/shop/cart.php/add/a b.php/"),
    ] {
        assert_eq!(rig.get(path).text(), format!("ran {ran}"));
    }
    assert_eq!(php.last()["SCRIPT_FILENAME"], folder.path("/shop/cart.php").to_str().unwrap());
    assert_eq!(["/shop", "POST /shop"].map(|line| rig.get(line).status), [301, 308]);
    folder.remove("/index.php");
    assert_eq!((rig.get("/missing.php").status, php.seen().len()), (404, 5));

    let (_folder, rig) = site(
        &php,
        "php_root = '/app/'\n[[site.rule]]\npath_regex = '^/buy/(.+)$'\nrewrite = '/shop/cart.php?item=$1'",
    );
    rig.get("/buy/7?a=1");
    let names = ["DOCUMENT_ROOT", "SCRIPT_FILENAME", "REQUEST_URI", "QUERY_STRING"];
    assert_eq!(
        names.map(|name| php.last()[name].clone()),
        ["/app", "/app/shop/cart.php", "/buy/7?a=1", "item=7&a=1"]
    );
}

#[test]
fn php_is_told_the_true_client_scheme_and_host_and_no_header_can_pose_as_another() {
    let php = PhpFpm::naming_scripts("");
    let folder = Folder::with(&["/index.php"]);
    let claims =
        "x-forwarded-for: 203.0.113.9\nx-forwarded-proto: https\nhost: Shop.test\nproxy: http://a.test
        x-role: reader\nx_role: admin\nx.role: admin\ncontent_length: 9\nx-list: 1\nx-list: 2";
    let claims = claims.replace("        ", "");
    for (top, address, https, port) in [
        ("server.trusted_proxies = '10.0.0.0/8'", "127.0.0.1", None, "80"),
        ("server.trusted_proxies = '127.0.0.1'", "203.0.113.9", Some("on"), "443"),
    ] {
        let rig = Rig::configured(top, &folder.site(&php.setting()), Origin::new(|_| status(500)));
        rig.get_with("/", &claims);
        let told = php.last();
        let get = |name: &str| told.get(name).map(String::as_str);
        assert_eq!(
            [get("REMOTE_ADDR"), get("HTTPS"), get("SERVER_PORT")],
            [Some(address), https, Some(port)]
        );
        assert_eq!(
            [get("SERVER_NAME"), get("HTTP_X_ROLE"), get("HTTP_X_LIST")],
            ["shop.test", "reader", "1, 2"].map(Some)
        );
        assert_eq!([get("HTTP_PROXY"), get("HTTP_CONTENT_LENGTH"), get("HTTP_X.ROLE")], [None; 3]);
    }
}

#[test]
fn headers_that_fill_several_records_are_never_split_and_one_too_large_is_refused() {
    let php = PhpFpm::naming_scripts("");
    let folder = Folder::with(&["/index.php"]);
    let rig = Rig::configured(
        "limits.head_size = '256KiB'",
        &folder.site(&php.setting()),
        Origin::new(|_| status(500)),
    );
    let long = "a".repeat(40_000);
    assert_eq!(rig.get_with("/", &format!("x-a: {long}\nx-b: {long}\nx-c: {long}")).status, 200);
    assert!(["HTTP_X_A", "HTTP_X_B", "HTTP_X_C"].iter().all(|name| php.last()[*name] == long));
    assert_eq!(rig.get_with("/", &format!("x-a: {long}{long}")).status, 431);
}

#[test]
fn pages_are_stored_purged_and_stand_in_while_php_is_down_and_files_go_on() {
    let php = PhpFpm::naming_scripts(PAGE);
    let (folder, rig) = site(&php, "");
    assert_eq!([(); 2].map(|()| rig.get("/page").cache()), ["MISS", "HIT"]);
    rig.purge(json!({ "tags": ["page"] }));
    assert_eq!(rig.get("/page").cache(), "MISS");

    assert_eq!(rig.get("/robots.txt").text(), "ran /index.php");
    folder.write("/robots.txt", "a file");
    assert_eq!(rig.get("/robots.txt").text(), "a file");

    php.stop();
    rig.advance(61);
    assert_eq!(rig.get("/page").summary(), "STALE ran /index.php");
    assert_eq!([(); 6].map(|()| rig.get("/other").status), [502; 6]);
    assert_eq!(rig.get("/a.css").summary(), "MISS /a.css");
    let up: Vec<_> =
        rig.stats()["origins"].as_array().unwrap().iter().map(|origin| origin["up"].clone()).collect();
    assert_eq!(up, [false, true]);
    php.resume();
    assert_eq!(rig.get("/other").status, 200);
}

#[test]
fn max_fetches_keeps_the_queue_at_the_edge_and_files_do_not_wait_in_it() {
    let (entered, has_entered) = channel();
    let (release, released) = channel();
    let released = Mutex::new(released);
    let php = PhpFpm::new(move |call| {
        entered.send(()).unwrap();
        released.lock().unwrap().recv().unwrap();
        call.answer("", "done")
    });
    let (_folder, rig) = site(&php, "max_fetches = 2");
    let replies = all_at_once((0..6).map(|page| rig.request(&format!("/page-{page}"))));
    has_entered.iter().take(2).for_each(drop);
    rig.until_stat("/sites/0/queued", 4);
    assert_eq!(rig.get("/a.css").text(), "/a.css");
    (0..6).for_each(|_| release.send(()).unwrap());
    assert!(replies().iter().all(|reply| reply.text() == "done"));
    assert_eq!(php.busiest(), 2);
}

#[test]
fn several_pools_take_turns_and_cover_for_each_other() {
    let pools = [(); 2].map(|()| PhpFpm::naming_scripts(""));
    let folder = Folder::with(&["/index.php", "/a.css"]);
    let rig = folder.serve(&format!("bypass = true\nphp_fpm = {:?}", pools.each_ref().map(PhpFpm::socket)));
    for _ in 0..6 {
        assert_eq!(["/", "/a.css"].map(|path| rig.get(path).status), [200; 2]);
    }
    assert_eq!(pools.each_ref().map(|pool| pool.seen().len()), [3, 3]);
    pools[1].stop();
    assert_eq!([(); 4].map(|()| rig.request("POST /").body("a").send().status), [200; 4]);
}

#[test]
fn a_health_check_runs_its_script() {
    let php = PhpFpm::new(|call| {
        call.answer(if call.variable("REQUEST_URI") == "/healthz" { "Status: 503" } else { "" }, "")
    });
    let (_folder, rig) = site(&php, "health_check = '/healthz'\nhealth_interval = '10ms'");
    until("php-fpm fails its check", || rig.stats()["origins"][0]["up"] == false);
    assert_eq!(rig.stats()["origins"][1]["up"], true);
}

#[test]
fn a_body_and_the_answer_to_it_stream_at_the_same_time() {
    let php = PhpFpm::new(|call| {
        call.answer("", "")?;
        while let piece @ [_, ..] = &call.read()?[..] {
            call.stdout(piece)?;
        }
        Ok(())
    });
    let (_folder, rig) = site(&php, "");
    let body = pattern(200_000);
    let mut connection = rig.request("PUT /").with("content-length: 200000").start().unwrap();
    connection.write(&body[..100_000]);
    let mut reply = connection.reply(false).unwrap();
    assert_eq!(reply.read_at_least(100_000).body, body[..100_000]);
    reply.connection.as_mut().unwrap().write(&body[100_000..]);
    assert!(reply.finish().unwrap().body == body);
}

#[test]
fn a_chunked_upload_arrives_with_its_length_and_one_past_the_limit_not_at_all() {
    let php = checking_bodies();
    let (_folder, rig) = site(&php, "request_body = '4MiB'");
    let send = |length| {
        let head = rig.request("POST /").with("transfer-encoding: chunked").bytes();
        Connection::raw(rig.address(), [head, chunked(&pattern(length))].concat()).whole_reply()
    };
    assert_eq!([0, 10, 3_000_000].map(|length| send(length).text()), [" false", "10 true", "3000000 true"]);
    assert_eq!((send((4 << 20) + 1).status, php.seen().len()), (413, 3));
    assert_eq!(rig.request("POST /").body(pattern(3_000_000)).send().text(), "3000000 true");
}

#[test]
fn a_form_that_breaks_off_never_reaches_php() {
    let php = checking_bodies();
    let (_folder, rig) = site(&php, "");
    for kind in ["application/x-www-form-urlencoded,x", "multipart/form-data; boundary=b"] {
        let form = rig.request("POST /").with(&format!("content-type: {kind}"));
        let mut connection = form.clone().with("content-length: 300000").start().unwrap();
        connection.write(pattern(200_000));
        rig.until_stat("/sites/0/transfers", 1);
        drop(connection);
        rig.until_stat("/sites/0/transfers", 0);
        assert_eq!(form.body(pattern(300_000)).send().text(), "300000 true");
    }
    assert_eq!(php.seen().len(), 2);

    // One that is too large for a temporary file is not refused.
    let form =
        rig.request("POST /").with("content-type: multipart/form-data").with("content-length: 600000000");
    let mut huge = form.start().unwrap();
    huge.write(pattern(70_000));
    until("PHP has its start", || php.seen().len() == 3);
}

#[test]
fn slow_uploads_hold_two_workers_at_most_and_all_arrive() {
    let php = checking_bodies();
    let (_folder, rig) = site(&php, "");
    let body = pattern(200_000);
    let mut slow = [(); 5].map(|()| rig.request("PUT /").with("content-length: 200000").start().unwrap());
    slow.iter_mut().for_each(|connection| connection.write(&body[..100_000]));
    rig.until_stat("/sites/0/transfers", 3);
    until("PHP has two", || php.seen().len() == 2);
    slow.iter_mut().for_each(|connection| connection.write(&body[100_000..]));
    assert_eq!(slow.map(|connection| connection.whole_reply().text()), ["200000 true"; 5]);
}

#[test]
fn a_visitor_who_does_not_read_holds_no_worker_and_an_endless_answer_no_more_memory() {
    let (wrote, has_written) = channel();
    let php = PhpFpm::new(move |call| {
        call.answer("", pattern(20 << 20))?;
        wrote.send("the page").unwrap();
        while call.variable("REQUEST_URI") == "/endless" {
            call.stdout([0; 60_000]).inspect_err(|_| wrote.send("no more").unwrap())?;
        }
        Ok(())
    });
    let (_folder, rig) = site(&php, "bypass = true\nmax_fetches = 1");
    let unread = rig.request("/").open();
    assert_eq!(has_written.recv_timeout(PATIENCE), Ok("the page"));
    rig.until_stat("/sites/0/fetches", 0);
    assert!(unread.finish().unwrap().body == pattern(20 << 20));

    let mut endless = rig.request("/endless").open();
    endless.read_at_least(30 << 20);
    assert_eq!(rig.stats()["sites"][0]["fetches"], 1);
    assert!(rig.figure("visitor_memory_bytes") < 10 << 20);
    drop(endless);
    assert_eq!([(); 2].map(|()| has_written.recv_timeout(PATIENCE)), [Ok("the page"), Ok("no more")]);
}

#[test]
fn a_client_that_expects_continue_is_told_to_go_on() {
    let php = checking_bodies();
    let (_folder, rig) = site(&php, "");
    let asked = rig.request("POST /").with("content-length: 100000").with("expect: 100-continue").open();
    assert_eq!(asked.status, 100);
    let mut connection = asked.connection.unwrap();
    connection.write(pattern(100_000));
    assert_eq!(connection.whole_reply().text(), "100000 true");
}

#[test]
fn the_head_of_a_script_becomes_that_of_the_response() {
    let php = PhpFpm::new(|call| match &*call.variable("REQUEST_URI") {
        "/moved" => call.answer("Location: /elsewhere", ""),
        "/gone" => {
            call.answer("Set-Cookie: a=1\nStatus: 410 Gone\nSet-Cookie: b=2\nno colon\nX-A : b", "gone")
        }
        "/bare" => "X-A: b\n\nbody".bytes().try_for_each(|byte| call.stdout([byte])),
        "/empty" => call.answer("Status: 204", "unwanted"),
        "/long" => call.answer("Content-Length: 4\nTransfer-Encoding: chunked", "body and more"),
        _ => call.answer("Content-Length: 4", ""),
    });
    let (_folder, rig) = site(&php, "");
    assert_eq!((rig.get("/moved").status, rig.get("/moved").header("location")), (302, "/elsewhere".into()));
    let gone = rig.get("/gone");
    assert_eq!(
        (gone.status, gone.header("set-cookie"), gone.header("x-a")),
        (410, "a=1, b=2".into(), "b".into())
    );
    assert!(!gone.has("status"));
    assert_eq!(["/bare", "/long"].map(|path| rig.get(path).text()), ["body"; 2]);
    assert_eq!(rig.get("/empty").status, 204);
    assert_eq!(rig.get("HEAD /").header("content-length"), "4");
}

#[test]
fn a_broken_answer_is_an_error_and_is_never_stored() {
    let php = PhpFpm::new(|call| match &*call.variable("REQUEST_URI") {
        "/killed" => Call::crash(),
        "/no-head" => call.stdout("X-A: b\r\n"),
        "/status" => call.answer("Status: soon", ""),
        "/lengths" => call.answer("Content-Length: 1\nContent-Length: 2", "ab"),
        "/endless" => loop {
            call.stdout([b'a'; 60_000])?;
        },
        "/http" => call.socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n"),
        "/hung" => call.body().and_then(|_| call.body()).map(drop),
        "/short" => call.answer(&format!("{PAGE}\nContent-Length: 9"), "half"),
        _ => call.answer(PAGE, "half").and_then(|()| Call::crash()),
    });
    let (_folder, rig) = site(&php, "[[site.rule]]\npath = '/hung'\norigin_timeout = '50ms'");
    for path in ["/killed", "/no-head", "/status", "/lengths", "/endless", "/http"] {
        assert_eq!(rig.get(path).status, 502, "{path}");
    }
    assert_eq!(rig.get("/hung").status, 504);
    for path in ["/short", "/cut"].repeat(2) {
        assert!(rig.request(path).try_send().ok().is_none_or(|reply| reply.status == 502), "{path}");
    }
    assert_eq!(rig.figure("objects"), 0);
}

#[test]
fn what_php_says_is_logged_as_text_and_a_script_that_it_cannot_open_is_explained() {
    let php = PhpFpm::new(|call| {
        if call.variable("REQUEST_URI") == "/unknown" {
            call.stderr("Primary script unknown\n")?;
            return call.answer("Status: 404 Not Found", "File not found.\n");
        }
        call.stderr("PHP message: before \x1b[2J")?;
        call.answer("Content-Length: 2", "ok")?;
        call.body()?;
        call.stderr("PHP message: after the body")
    });
    let folder = Folder::with(&["/index.php"]);
    let edge = Binary::with_file(&Rig::toml("", &folder.site(&php.setting())));
    assert_eq!(edge.get("/").text(), "ok");
    edge.process.after("after the body");
    assert!(edge.process.output().contains(r#"script "/index.php" says "PHP message: before \u{1b}[2J"#));
    assert_eq!(edge.get("/unknown").status, 502);
    assert!(edge.process.after("cannot open").contains("set `php_root`"));
}

#[test]
fn flags_are_enough_and_a_wrong_root_or_socket_is_named() {
    let php = PhpFpm::naming_scripts("");
    let folder = Folder::with(&["/public/index.php", "/public/wp-content/debug.log"]);
    let serve = |flags: &[&str]| {
        let mut command =
            selvedge(&[&["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"], flags].concat());
        command.current_dir(folder.root());
        command
    };
    let socket = php.socket().display().to_string();
    let edge = Binary::from_command(&mut serve(&[
        "--root",
        "public",
        "--php-fpm",
        &socket,
        "--preset",
        "wordpress",
    ]));
    assert_eq!(
        [(); 2].map(|()| edge.get("/a-post/").summary()),
        ["MISS ran /index.php", "HIT ran /index.php"]
    );
    assert_eq!(edge.get("/wp-content/debug.log").status, 404);

    for (flags, message) in [
        (&["--root", "pubic"][..], "there is no folder"),
        (&["--root", "public/index.php"], "is a file; name the folder"),
        (&["--root", "public", "--php-fpm", "http://127.0.0.1:9000"], "is not php-fpm's address"),
        (&["--root", "public", "--preset", "wordpres"], "wordpress"),
        (&["--php-fpm", "9000"], "--root"),
    ] {
        let (code, output) = run(&mut serve(flags));
        assert!(code == 2 && output.contains(message), "{output}");
    }
    let beside = socket.replace("php.sock", "php8.sock");
    for (flags, message) in [
        (
            &["--root", "public", "--php-fpm", &beside][..],
            "there is no such socket; that folder has php.sock",
        ),
        (&["--root", "public", "--php-fpm", "public/index.php"], "it is not a socket"),
        (&["--root", ".", "--php-fpm", &socket], "the root is probably"),
        (&["--root", "public"], "runs only with `php_fpm`"),
    ] {
        Binary::from_command(&mut serve(flags)).process.after(message);
    }
}

//! Large work and large configurations cost only those who have them.

use serde_json::{Value, json};

use crate::support::*;

const SHOP_TOKEN: &str = "the shop's own token";

fn two_sites(top: &str, gate: &Gate) -> Rig {
    let slow = cached("slow").after(gate);
    let origin =
        Origin::new(move |request| if request.target() == "/slow" { slow.clone() } else { cached("page") });
    let top = format!("admin.site_tokens = [{{ site = 'shop', token = \"{SHOP_TOKEN}\" }}]\n{top}");
    let sites = "hosts = ['site.test']\n[[site]]\nname = 'shop'\nhosts = ['*.shop.test']\norigins = ['ORIGIN']\nstale_while_revalidate = '1h'";
    Rig::configured(&top, sites, origin)
}

fn shop_purges(rig: &Rig, body: Value) -> Value {
    let request =
        Request::new(rig.admin_address(), "POST /purge").with(&format!("authorization: Bearer {SHOP_TOKEN}"));
    let reply = request.with("host: localhost").body(body.to_string()).send();
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply.json()
}

fn numbered(form: &str, numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| form.replace('#', &number.to_string())).collect()
}

#[test]
fn a_site_that_purges_more_than_there_is_room_for_is_purged_alone_and_is_told() {
    for (field, form, soft, expected) in
        [("tags", "t#", true, "STALE"), ("hosts", "h#.shop.test", false, "MISS")]
    {
        let gate = Gate::new();
        let rig = two_sites("cache.memory = '64MiB'", &gate);
        let outcomes =
            || ["site.test", "www.shop.test"].map(|host| rig.get_with("/", &format!("host: {host}")).cache());
        outcomes();
        // It keeps the marks from being swept.
        let _slow = rig.request("/slow").start();
        gate.expect(1);
        let purge = |numbers| {
            shop_purges(&rig, json!({ field: numbered(form, numbers), "soft": soft }))["widened"].clone()
        };
        assert_eq!((purge(0..60_000), outcomes()), (Value::Null, ["HIT"; 2].map(String::from)));
        let told = purge(60_000..160_000);
        assert!(told.as_str().unwrap().contains("all of the site \"shop\" was purged"), "{told}");
        assert_eq!(outcomes(), ["HIT", expected]);
        assert_eq!(rig.stats()["purges_widened"], 1);
        assert_eq!(rig.admin("/purges").send().json()["purges"][0]["notes"][0], told);
        gate.open();
    }
}

#[test]
fn a_selector_that_is_purged_again_takes_no_more_room() {
    let gate = Gate::new();
    let rig = two_sites("cache.memory = '64MiB'", &gate);
    rig.get_with("/", "host: www.shop.test");
    let _slow = rig.request("/slow").start();
    gate.expect(1);
    for count in [70_000, 85_000] {
        assert!(shop_purges(&rig, json!({ "tags": numbered("t#", 0..count) }))["widened"].is_null());
    }
    assert_eq!(rig.get_with("/", "host: www.shop.test").cache(), "HIT");
    gate.open();
    rig.until_stat("/purge_marks", 0);
    assert_eq!(rig.get("/slow").cache(), "HIT", "the other site's fetch was spared");
}

#[test]
fn a_disk_has_room_for_a_bulk_imports_marks_even_if_it_sweeps_none() {
    let folder = tempfile::tempdir().unwrap();
    let rig = two_sites(&format!("disk = {{ path = {:?}, size = '1MiB' }}", folder.path()), &Gate::new());
    rig.get_with("/", "host: www.shop.test");
    for start in (0..400_000).step_by(100_000) {
        assert!(
            shop_purges(&rig, json!({ "tags": numbered("t#", start..start + 100_000) }))["widened"].is_null()
        );
    }
    rig.until_stat("/purge_marks", 0);
    assert_eq!(rig.restart().get_with("/", "host: www.shop.test").cache(), "HIT");
}

#[test]
fn json_of_very_many_parts_is_not_parsed_and_loses_no_purge() {
    let hook = "[[webhook]]\nname = 'cms'\nprovider = 'token'\nsecret = 'a secret of some length'";
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::configured("cache.memory = '64MiB'", hook, &origin);
    let body = |count| format!(r#"{{"tags": [{}0]}}"#, r#"{"a":0},"#.repeat(count));
    edge.get("/");
    let refused = edge.admin("POST /purge").body(body(1_000_000)).send();
    assert!(refused.status == 400 && refused.text().contains("too many parts"), "{}", refused.text());
    let delivery =
        edge.request("POST /.selvedge/hooks/cms").with("authorization: Bearer a secret of some length");
    let answer = delivery.body(body(2_000_000)).send().json();
    assert!(
        answer["all"] == true && answer["skipped"][0].as_str().unwrap().contains("too many parts"),
        "{answer}"
    );
    assert_eq!(edge.get("/").cache(), "MISS");
    assert!(!cfg!(target_os = "linux") || edge.mebibytes("VmHWM") < 144);
}

#[test]
fn a_small_page_is_compressed_while_large_files_wait_for_nothing() {
    let text = |length: usize| cached(hex::encode(pattern(length / 2))).with("content-type: text/plain");
    let (small, large) = (text(20_000), text(20 << 20));
    let origin =
        Origin::new(move |request| if request.target() == "/small" { small.clone() } else { large.clone() });
    let edge = Binary::configured("", "compress = true", &origin);
    for path in ["/small", "/first", "/second"] {
        edge.get(path);
    }
    let _first = edge.request("/first").with("accept-encoding: br").start();
    until("its compression has begun", || edge.stats()["visitor_memory_bytes"].as_u64().unwrap() > 10 << 20);
    let coding = |path| edge.get_with(path, "accept-encoding: br").header("content-encoding");
    assert_eq!([coding("/small"), coding("/second")], ["br", ""]);
    assert_eq!(edge.stats()["hits"], 2, "the first is still being compressed");
}

#[cfg(target_os = "linux")]
#[test]
fn memory_is_given_back_when_the_cache_empties() {
    let page = cached(pattern(100 << 10));
    let origin = Origin::new(move |_| page.clone());
    let edge = Binary::configured("", "", &origin);
    let at_first = edge.mebibytes("VmRSS");
    (0..1500).for_each(|number| _ = edge.get(&format!("/{number}")));
    assert!(edge.mebibytes("VmRSS") > at_first + 140);
    edge.purge(json!({ "all": true }));
    until("it is given back", || edge.mebibytes("VmRSS") < at_first + 30);
}

#[test]
fn among_thousands_of_rules_and_sites_the_first_that_matches_still_applies() {
    let rule = |path: &str, name: &str| {
        format!("[[site.rule]]\npath = '{path}'\nresponse_headers.set.x-rule = '{name}'\n")
    };
    let forms = ["/section/#/*", "*.ext#", "/*/inner-#/*"];
    let mut text: String =
        forms.iter().flat_map(|form| numbered(form, 0..1000)).map(|path| rule(&path, &path)).collect();
    text += &(rule("/section/*", "section") + "bypass_query = ['preview']\n" + &rule("*", "any"));
    text += &numbered("[[site]]\nhosts = ['h#.test']\norigins = ['ORIGIN']\n", 0..3000).concat();
    let rig = Rig::with(&text, |_| cached("page"));
    for (path, expected) in [
        ("/section/99/a.ext5", "/section/99/*"),
        ("/a/inner-7/b.ext999", "*.ext999"),
        ("/a/inner-70/b", "/*/inner-70/*"),
        ("/section/1000/a", "section"),
        ("/inner-7/", "any"),
    ] {
        assert_eq!(rig.get(path).header("x-rule"), expected);
    }
    assert_eq!(rig.get("/section/5/a?preview").cache(), "BYPASS");
    assert_eq!(rig.get_with("/", "host: h2999.test").summary(), "MISS page");
}

#[test]
fn an_object_with_thousands_of_tags_is_purged_by_each_and_by_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let page = cached("page").with(&format!("surrogate-key: {}", numbered("Tag-#", 0..5000).join(" ")));
    let origin = Origin::new(move |_| page.clone());
    let mut rig =
        Rig::configured(&format!("disk = {{ path = {:?}, size = '9MiB' }}", folder.path()), "", origin);
    for (tag, expected) in [("tag-0", "MISS"), ("tag-5000", "HIT"), ("TAG-4999", "MISS")] {
        rig.get("/");
        rig = rig.restart();
        rig.purge(json!({ "tags": tag }));
        assert_eq!(rig.get("/").cache(), expected);
    }
}

#[test]
fn a_deleted_disk_folder_is_reported_once_and_purges_go_on() {
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::configured("disk = { path = 'cache', size = '1MiB' }", "", &origin);
    std::fs::remove_dir_all(edge.path("cache")).unwrap();
    until("it is down", || edge.admin("/metrics").send().text().contains("selvedge_disk_up 0"));
    assert!(edge.stats()["disk"]["fault"].as_str().unwrap().contains("deleted"));
    (0..20).for_each(|number| assert_eq!(edge.get(&format!("/{number}")).status, 200));
    edge.purge(json!({ "all": true }));
    assert_eq!(edge.get("/0").cache(), "MISS");
    edge.process.after("has been deleted");
    assert_eq!(edge.process.output().matches("has been deleted").count(), 1);
}

#[test]
fn a_disk_that_takes_no_writes_is_reported_as_down_until_it_does() {
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::configured("disk = { path = 'cache', size = '1MiB' }", "", &origin);
    let mut paths = (0..).map(|number| format!("/{number}"));
    let mut is_up_after_a_miss = || {
        edge.get(&paths.next().unwrap());
        edge.stats()["disk"]["fault"].is_null()
    };
    // No file can be written under the name of a folder.
    std::fs::create_dir(edge.path("cache/selvedge-draft")).unwrap();
    until("it is down", || !is_up_after_a_miss());
    std::fs::remove_dir(edge.path("cache/selvedge-draft")).unwrap();
    until("it is up", is_up_after_a_miss);
}

#[test]
fn a_warning_that_repeats_is_summarised() {
    let origin = Origin::new(|_| Script::raw("nonsense\r\n\r\n"));
    let mut edge = Binary::configured("", "", &origin);
    (0..100).for_each(|_| assert_eq!(edge.get("/").status, 502));
    edge.process.signal("TERM");
    assert_eq!(edge.process.exit_code(), Some(0));
    edge.process.after("like it that were left out");
    assert!(edge.process.output().matches("gave no valid response").count() < 10);
}

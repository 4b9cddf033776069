//! Rules that refuse a path in a `root`, or let less out of it.

use super::hidden_files::respelled;
use crate::support::*;

#[test]
fn no_spelling_of_a_path_gets_more_than_its_own_rule_lets_out() {
    let kept = ["/files/x.php", "/files/index.php", "/files/a.log", "/private/run.php"];
    let folder = Folder::with(&["/index.php", "/files/a.txt"]);
    kept.iter().for_each(|path| folder.write(path, "SECRET"));
    let php = PhpFpm::naming_scripts("");
    let own_root = format!("root = '{}'\nrewrite = '/*'", folder.path("/files").display());
    for keys in ["php_fpm = false", "deny_scripts = '*'", &own_root] {
        let rules = format!(
            "try_files = ['{{path}}', '{{path}}.php', '/index.php']
            [[site.rule]]\npath = '*.css'\nbrowser_ttl = '1d'
            [[site.rule]]\npath = '/files/*'\n{keys}\ndeny_files = '*.log'
            [[site.rule]]\npath = '/private/*'\nunless = {{ path = '*.js' }}\nrespond = {{ status = 403 }}"
        );
        let rig = folder.serve(&(php.setting() + &rules));
        assert_eq!(rig.get("/files/a.txt").text(), "/files/a.txt");
        let others =
            ["/files/", "/files/x", "/files/x.php/a.css", "/private/run.php/a.css", "/private/run.php/a.js"];
        let mut random = fastrand::Rng::with_seed(1);
        for path in kept.iter().chain(&others).cycle().take(900) {
            let sent = respelled(path, &mut random);
            assert!(!rig.get(&sent).text().contains("SECRET"), "{keys}: {sent}");
            assert!(php.seen().last().is_none_or(|run| run["SCRIPT_NAME"] == "/index.php"), "{keys}: {sent}");
        }
    }
    assert!(php.seen().len() > 50);
}

#[test]
fn a_subsite_gets_the_files_of_a_folder_that_runs_no_scripts() {
    let folder = Folder::with(&["/index.php", "/wp-content/forms/a.pdf", "/wp-content/forms/x.php"]);
    let php = PhpFpm::naming_scripts("");
    let rule = "preset = 'wordpress'\n[[site.rule]]\npath = '/wp-content/forms/*'\nphp_fpm = false";
    let rig = folder.serve(&(php.setting() + rule));
    assert_eq!(rig.get("/shop/wp-content/forms/a.pdf").text(), "/wp-content/forms/a.pdf");
    assert_eq!(rig.get("/shop/wp-content/forms/x.php").detail(), "kept-by-rule");
}

#[test]
fn a_rule_that_is_written_for_an_odd_path_still_comes_before_a_refusal() {
    let folder = Folder::with(&["/api.php", "/c++/a.txt"]);
    let php = PhpFpm::naming_scripts("");
    let rules = "[[site.rule]]\npath = ['/api.php/v1/*', '/c%2B%2B/*', '*.css']\nbrowser_ttl = 60
        [[site.rule]]\npath_regex = '^/api\\.php(/v3/.*)$'\nbrowser_ttl = 60
        [[site.rule]]\npath = '/*'\nrespond = { status = 403 }";
    let rig = folder.serve(&(php.setting() + rules));
    let paths = ["/api.php/v3/a", "/api.php/v1/a", "/c%2B%2B/a.txt", "/api.php/v2/a", "/api.php/v2/a.css"];
    assert_eq!(paths.map(|path| rig.get(path).status), [200, 200, 200, 403, 403]);
}

#[test]
fn an_earlier_pattern_opens_no_script_that_it_does_not_name() {
    let folder = Folder::with(&["/index.php", "/load.php", "/files/x1.php", "/private/run.php"]);
    let php = PhpFpm::naming_scripts("");
    let earlier_rules = [
        r"path_regex = '\.css$|^/load\.php'",
        r"path_regex = '\.css$|^/a/private/run\.php|^/a/files/x1\.php'",
        r"path_regex = '\.css$|%20|//'",
        r"path_regex = '\.php/'",
        r"path_regex = '/[a-z]+\d?\.php/'",
        r"path_regex = '^/(private/+(r|%72)|files/x).*\.css$'",
        "path = '*.php/*'",
        "path = ['*un*.css', '*x1*.css']",
    ];
    for earlier in earlier_rules {
        let rules = format!(
            "[[site.rule]]\n{earlier}\nbrowser_ttl = 60
            [[site.rule]]\npath = '/private/*'\nrespond = {{ status = 403 }}
            [[site.rule]]\npath = '/files/*'\nphp_fpm = false"
        );
        let rig = folder.serve(&(php.setting() + &rules));
        let paths = ["/private/run.php/a.css", "/private//%72un.php/a.css", "/files/x1.php/a%20b.css"];
        assert_eq!(paths.map(|path| rig.get(path).status), [403, 403, 404], "{earlier}");
    }
    assert!(php.seen().is_empty());
}

#[test]
fn a_rule_that_starts_with_a_star_holds_for_a_path_after_a_subsites_script() {
    let folder = Folder::with(&["/index.php", "/wp-content/kit/x.php"]);
    let php = PhpFpm::naming_scripts("");
    let rules = "preset = 'wordpress'
        [[site.rule]]\npath = '*.css'\nbrowser_ttl = 60
        [[site.rule]]\npath = '*/wp-content/kit/*'\ndeny_scripts = '/wp-content/kit/*'";
    let rig = folder.serve(&(php.setting() + rules));
    assert_eq!(rig.get("/shop/wp-content/kit/x.php").detail(), "hidden-file");
    assert_eq!(rig.get("/shop/wp-content/kit/x.php/a.css").detail(), "kept-by-rule");
}

#[test]
fn a_subsite_gets_nothing_from_a_folder_that_another_root_or_server_has() {
    let kept = ["/wp-content/kit/s.txt", "/wp-content/kit/x.php"];
    let folder = Folder::with(&["/index.php", "/wp-content/a.txt", kept[0], kept[1]]);
    let php = PhpFpm::naming_scripts("");
    let own_root = format!(
        "root = '{}'\nrewrite = '/*'\ndeny_files = '/s.txt'",
        folder.path("/wp-content/kit").display()
    );
    for keys in [&own_root, "origins = ['http://127.0.0.1:9']"] {
        let rule = format!("preset = 'wordpress'\n[[site.rule]]\npath = '/wp-content/kit/*'\n{keys}");
        let rig = folder.serve(&(php.setting() + &rule));
        for path in kept {
            assert_eq!(rig.get(&format!("/shop{path}")).detail(), "kept-by-rule", "{keys}: {path}");
        }
        assert_eq!(rig.get("/shop/wp-content/a.txt").status, 200);
    }
}

#[test]
fn a_refusal_with_a_condition_holds_for_other_spellings_only_where_that_does() {
    let folder = Folder::with(&["/wp-login.php"]);
    let php = PhpFpm::naming_scripts("");
    let rule = "preset = 'wordpress'
        [[site.rule]]
        path = '/wp-login.php'
        unless = { header = { X-Office = true } }
        respond = { status = 403 }";
    let rig = folder.serve(&(php.setting() + rule));
    for path in ["/wp-login.php", "/shop/wp-login.php", "/wp-login.php/x"] {
        assert_eq!(["x-office: 1", ""].map(|header| rig.get_with(path, header).status), [200, 403], "{path}");
    }
}

#[test]
fn a_refusal_holds_for_a_script_in_a_folder_that_is_named_like_one() {
    let deep = "/a.php/b.php/c.php/d.php/run.php";
    let folder = Folder::with(&["/index.php", "/kit.php/admin.php", "/kit.php/open.php", deep]);
    let php = PhpFpm::naming_scripts("");
    let rules =
        format!("[[site.rule]]\npath = ['/kit.php/admin.php', '{deep}']\nrespond = {{ status = 403 }}");
    let rig = folder.serve(&format!("{}\n{rules}", php.setting()));
    for path in ["/kit.php/admin.php", "/kit.php/admin.php/x", deep] {
        assert_eq!(rig.get(path).status, 403, "{path}");
    }
    assert!(php.seen().is_empty());
    rig.get("/kit.php/open.php/x");
    assert_eq!(php.last()["SCRIPT_NAME"], "/kit.php/open.php");
    // No rule is asked about a script that lies so deep, so it is not run with a path of its own.
    rig.get(&format!("{deep}/x"));
    assert_eq!(php.last()["SCRIPT_NAME"], "/index.php");
}

#[test]
fn a_rules_own_root_runs_no_script_for_its_site_having_php() {
    let folder = Folder::with(&["/index.php", "/../files/files/a.php"]);
    let php = PhpFpm::naming_scripts("");
    let rule = format!("[[site.rule]]\npath = '/files/*'\nroot = '{}'", folder.path("/../files").display());
    assert_eq!(folder.serve(&(php.setting() + &rule)).get("/files/a.php").detail(), "hidden-file");
}

#[test]
fn a_request_keeps_its_own_rule_beside_the_limits_of_another() {
    let folder = Folder::with(&["/index.php", "/wp-content/a.pdf", "/wp-content/a.txt", "/wp-content/x.php"]);
    let php = PhpFpm::naming_scripts("");
    let rules = "preset = 'wordpress'
        [[site.rule]]\npath = ['/index.php/admin/*', '/closed/*']\nrespond = { status = 403 }
        [[site.rule]]\npath = '/shop/*'\nphp_fpm = false\nbrowser_ttl = 77
        [[site.rule]]\npath = ['*.php', '/wp-content/*']\ndeny_files = '*.txt'\nsort_query = true";
    let rig = folder.serve(&(php.setting() + rules));
    let paths = [
        "/index.php/admin/a",
        "/closed/wp-content/a.pdf",
        "/shop/wp-content/x.php",
        "/shop/wp-content/a.txt",
    ];
    assert_eq!(paths.map(|path| rig.get(path).status), [403, 403, 404, 404]);
    assert!(php.seen().is_empty());
    assert!(rig.get("/shop/wp-content/a.pdf").header("cache-control").contains("max-age=77"));
}

#[test]
fn no_spelling_gets_a_file_whose_rule_answers_with_something_else() {
    let kept = ["/wp-content/paid/a.pdf", "/wp-content/data.json", "/wp-content/data.json.gz"];
    let folder = Folder::with(&["/index.php", "/gate.php", "/wp-content/open.txt"]);
    kept.iter().for_each(|path| folder.write(path, "SECRET"));
    let php = PhpFpm::naming_scripts("");
    let answers = [
        ("rewrite = '/gate.php'", 200),
        ("try_files = ['/gate.php']", 200),
        ("try_files = ['/gate.php', '{path}']", 200),
        ("redirect = '/wp-login.php'", 301),
        ("respond = { status = 204 }", 204),
        ("respond = { status = 403 }", 403),
        ("maintenance = true", 503),
    ];
    for (keys, status) in answers {
        let rule =
            "preset = 'wordpress'\n[[site.rule]]\npath = ['/wp-content/paid/*', '/wp-content/data.json']";
        let rig = folder.serve(&format!("{}{rule}\n{keys}", php.setting()));
        assert_eq!(rig.get(kept[0]).status, status, "{keys}");
        assert_eq!(rig.get("/shop//wp-content/open.txt").text(), "/wp-content/open.txt", "{keys}");
        let mut random = fastrand::Rng::with_seed(2);
        for path in kept.iter().cycle().take(90) {
            let respelled = respelled(path, &mut random);
            for sent in [path.to_string(), format!("/shop{path}"), format!("/shop{respelled}"), respelled] {
                assert!(!rig.get(&sent).text().contains("SECRET"), "{keys}: {sent}");
            }
        }
    }
}

#[test]
fn a_rule_for_compressed_files_still_comes_before_a_refusal() {
    let folder = Folder::with(&["/a.tar.gz"]);
    let rules = "[[site.rule]]\npath = '*.gz'\nbrowser_ttl = 60\n[[site.rule]]\npath = '/*'\nrespond = { status = 403 }";
    assert_eq!(folder.serve(rules).get("/a.tar.gz").status, 200);
}

#[test]
fn every_spelling_is_refused_to_a_forwarded_outsider_and_is_private_to_an_insider() {
    let folder = Folder::with(&["/office/a.pdf", "/team/a.pdf"]);
    let rig = folder.serve(
        "[[site.rule]]\npath = '/office/*'\nunless = { client = '127.0.0.0/8' }\nrespond = { status = 403 }
        [[site.rule]]\npath = '/team/*'\nunless = { header = { X-Team = 'yes' } }\nrespond = { status = 403 }",
    );
    for start in ["/", "//"] {
        let office = format!("{start}office/a.pdf");
        assert!(rig.get(&office).header("cache-control").contains("private"), "{office}");
        assert_eq!(rig.get_with(&office, "x-forwarded-for: 203.0.113.9").status, 403, "{office}");
        let team = rig.get_with(&format!("{start}team/a.pdf"), "x-team: yes");
        assert_eq!((team.status, team.header("vary").contains("x-team")), (200, true), "{start}");
    }
}

#[test]
fn a_rules_own_root_keeps_back_what_the_site_denies_under_that_folders_path() {
    let files = ["/a.png", "/edd/paid.zip", "/shell.php"];
    let folder = Folder::with(&["/index.php"]);
    for file in files {
        folder.write(&format!("/wp-content/uploads{file}"), "inside");
        folder.write(&format!("/../volume{file}"), "outside");
    }
    let php = PhpFpm::naming_scripts("");
    for (url, place) in [("/media", "/wp-content/uploads"), ("/wp-content/uploads", "/../volume")] {
        for (lifted, expected) in [("", [200, 404, 404]), ("deny_files = []", [200, 200, 404])] {
            let (setting, root) = (php.setting(), folder.path(place));
            let rig = folder.serve(&format!(
                "{setting}preset = 'wordpress'
                [[site.rule]]\npath = '{url}/*'\nroot = '{}'\nrewrite = '/*'\n{setting}{lifted}",
                root.display()
            ));
            assert_eq!(files.map(|file| rig.get(&format!("{url}{file}")).status), expected, "{url} {lifted}");
        }
    }
    assert!(php.seen().is_empty());
}

#[test]
fn denials_hold_however_two_roots_name_the_same_folder() {
    let folder = Folder::with(&["/files/open.txt", "/files/secret/a.txt"]);
    folder.link("/../current", folder.root());
    folder.link("/../shortcut", folder.path("/files"));
    folder.link("/inner", "files");
    let cases = [
        ("/../current", "/files", "/dl"),
        ("/../current", "/../current/files/secret/..", "/dl"),
        ("/.", "/../shortcut", "/dl"),
        ("/.", "/inner", "/dl"),
        ("/.", "/..", "/dl/root/files"),
        ("/../current", "/..", "/dl/root/files"),
    ];
    for (sites, rules, url) in cases {
        let settings = format!(
            "root = '{}'\ndeny_files = '/files/secret/*'
            [[site.rule]]\npath = '/dl/*'\nroot = '{}'\nrewrite = '/*'",
            folder.path(sites).display(),
            folder.path(rules).display()
        );
        let rig = Rig::configured("", &settings, Origin::new(|_| status(500)));
        let statuses = ["/open.txt", "/secret/a.txt"].map(|file| rig.get(&format!("{url}{file}")).status);
        assert_eq!(statuses, [200, 404], "{sites} and {rules}");
    }
}

#[test]
fn a_root_that_is_a_link_into_the_sites_keeps_its_folder_for_other_spellings() {
    let folder = Folder::with(&["/files/open.txt", "/files/s.txt"]);
    folder.link("/../shortcut", folder.path("/files"));
    let rig = folder.serve(&format!(
        "[[site.rule]]\npath = '/files/*'\nroot = '{}'\nrewrite = '/*'\ndeny_files = '/s.txt'",
        folder.path("/../shortcut").display()
    ));
    let paths = ["/files/open.txt", "/files/s.txt", "//files/s.txt"];
    assert_eq!(paths.map(|path| rig.get(path).status), [200, 404, 404]);
}

#[test]
fn a_folder_with_an_installation_of_its_own_is_no_subsite() {
    let folder =
        Folder::with(&["/index.php", "/wp/wp-login.php", "/wp/wp-admin/index.php", "/wp/wp-includes/a.css"]);
    folder.write("/wp-includes/old.css", "SECRET");
    let php = PhpFpm::naming_scripts("");
    for key in ["redirect", "rewrite"] {
        let rule = format!("[[site.rule]]\npath_regex = '^/(wp-.*)$'\n{key} = '/wp/$1'");
        let rig = folder.serve(&format!("{}preset = 'wordpress'\n{rule}", php.setting()));
        assert_eq!(rig.get("/wp/wp-includes/a.css").text(), "/wp/wp-includes/a.css", "{key}");
        assert_eq!(rig.get("/wp/wp-login.php").status, 200, "{key}");
        assert_eq!(php.last()["SCRIPT_NAME"], "/wp/wp-login.php");
        for path in ["/wp/wp-includes/old.css", "/shop/wp-includes/old.css"] {
            assert!(!rig.get(path).text().contains("SECRET"), "{key}: {path}");
        }
    }
}

#[test]
fn a_request_that_reaches_no_file_by_its_path_keeps_its_own_answer() {
    let folder = Folder::with(&["/index.php", "/band.php"]);
    let php = PhpFpm::naming_scripts("");
    let rules = "[[site.rule]]\npath = ['/shop.php', '/map.xml']\nredirect = '/shop'
        [[site.rule]]\npath = ['/shop.php/*', '/map.xml.gz']\nredirect = '/hats'
        [[site.rule]]\npath = '/band/secret/*'\nrespond = { status = 403 }
        [[site.rule]]\npath_regex = '^/band/([^/]+)$'\nrewrite = '/band.php?name=$1'
        [[site.rule]]\npath_regex = '^/band/([^/]+)/([^/]+)$'\nrewrite = '/index.php?name=$1&album=$2'";
    let rig = folder.serve(&(php.setting() + rules));
    for path in ["/shop.php/a", "/map.xml.gz"] {
        assert_eq!(rig.get(path).header("location"), "/hats", "{path}");
    }
    assert_eq!(rig.get("/band/AC%2FDC").status, 200);
    assert_eq!(php.last()["SCRIPT_NAME"], "/band.php");
    // The script may read the path as a root does.
    assert_eq!(rig.get("/band/secret%2Fa").status, 403);
}

#[test]
fn a_redirect_of_a_script_closes_the_paths_after_it_unless_the_script_is_published() {
    let folder = Folder::with(&["/index.php", "/install.php", "/api.php", "/team.php"]);
    let php = PhpFpm::naming_scripts("");
    let rules = "[[site.rule]]\npath = ['/api.php/v1/*', '/team.php/*']\nbrowser_ttl = 60
        [[site.rule]]\npath = '/team.php'\nunless = { cookie = { team = 'yes' } }\nredirect = '/login'
        [[site.rule]]\npath = ['/index.php', '/install.php', '/api.php']\nredirect = '/'";
    let rig = folder.serve(&(php.setting() + rules));
    let paths = ["/index.php/about", "/api.php/v1/a", "/api.php/v2/a", "/install.php/a", "/team.php/a"];
    assert_eq!(paths.map(|path| rig.get(path).status), [200, 200, 404, 404, 404]);
}

#[test]
fn a_name_whose_only_extension_is_a_codings_is_no_sibling() {
    let folder = Folder::with(&["/index.html", "/dump.gz", "/registro.br"]);
    for keys in ["redirect = '$1/'", "rewrite = '$1.html'", "try_files = ['/index.html']"] {
        let rig = folder.serve(&format!("[[site.rule]]\npath_regex = '^(/[^.]*[^/.])$'\n{keys}"));
        for path in ["/dump.gz", "/registro.br"] {
            assert_eq!(rig.get(path).text(), path, "{keys}");
        }
    }
}

#[test]
fn a_class_that_allows_escapes_opens_its_paths_and_no_others() {
    let folder = Folder::with(&["/docs/a+b.pdf", "/docs/private/a.pdf", "/pub/a.txt", "/pub/inner/a"]);
    let rig = folder.serve(
        "[[site.rule]]\npath = '/docs/private/*'\nrespond = { status = 403 }
        [[site.rule]]\npath_regex = '^/docs/[\\w%/.-]+$'\nbrowser_ttl = 60
        [[site.rule]]\npath_regex = '^/pub/[\\w%]+$'\nbrowser_ttl = 60
        [[site.rule]]\npath = '*'\nrespond = { status = 403 }",
    );
    assert_eq!(["/pub/a%2Etxt", "/pub/inner%2fa"].map(|path| rig.get(path).status), [403, 403]);
    assert_eq!(["/docs/a%2Bb.pdf", "/docs/%70rivate/a.pdf"].map(|path| rig.get(path).status), [200, 403]);
}

#[test]
fn a_spelling_that_is_kept_back_gets_the_sites_page_and_is_explained_by_its_rule() {
    let folder = Folder::with(&["/paid/a.pdf", "/../404.html"]);
    let rig = folder.serve(&format!(
        "error_pages = {{ 404 = {{ file = '{}' }} }}\nresponse_headers = {{ set = {{ X-Site = 'shop' }} }}
        [[site.rule]]\npath = '/paid/*'\nredirect = '/login'",
        folder.path("/../404.html").display()
    ));
    let refused = rig.get("/%70aid/a.pdf");
    assert_eq!((refused.status, refused.detail()), (404, "kept-by-rule".into()));
    assert_eq!([refused.text(), refused.header("x-site")], ["/../404.html", "shop"]);
    let explained = rig.admin("POST /explain").body(r#"{"url": "/%70aid/a.pdf"}"#).send().text();
    assert!(explained.contains("(/paid/*)"), "{explained}");
}

#[test]
fn no_spelling_passes_a_gate_before_a_rewrite_to_one_script() {
    let folder = Folder::with(&["/download.php", "/gate.php"]);
    let php = PhpFpm::naming_scripts("");
    let gates = [
        "unless = { cookie = { member = true } }\nredirect = '/login'",
        "rewrite = '/gate.php'",
        "maintenance = true",
    ];
    for gate in gates {
        let rig = folder.serve(&format!(
            "{}[[site.rule]]\npath = '/download/paid/*'\n{gate}
            [[site.rule]]\npath_regex = '^/download/(.*)$'\nrewrite = '/download.php?file=$1'",
            php.setting()
        ));
        for path in ["/download/%70aid/a.pdf", "/download//paid/a.pdf", "/download/paid%2Fa.pdf"] {
            assert_eq!(rig.get(path).detail(), "kept-by-rule", "{gate}: {path}");
        }
    }
}

#[test]
fn old_uploads_or_links_make_no_installation_of_a_subsites_folder() {
    let shared = ["/index.php", "/wp-admin/a.css", "/wp-content/private/a.pdf"];
    let folder = Folder::with(&shared);
    folder.write("/blog/wp-content/uploads/old.jpg", "");
    folder.link("/en", ".");
    let php = PhpFpm::naming_scripts("");
    let rule = "preset = 'wordpress'\n[[site.rule]]\npath = '/wp-content/private/*'\nallow = '10.0.0.0/8'";
    let rig = folder.serve(&(php.setting() + rule));
    for subsite in ["/blog", "/en"] {
        assert_eq!(rig.get(&format!("{subsite}/wp-admin/a.css")).text(), "/wp-admin/a.css");
        assert_eq!(rig.get(&format!("{subsite}/wp-content/private/a.pdf")).status, 403);
    }
}

#[test]
fn a_guarded_page_is_not_served_once_its_subsites_folder_has_become_an_installation() {
    let folder = Folder::with(&["/index.php", "/wp-content/private/index.php"]);
    let php = PhpFpm::naming_scripts("Cache-Control: max-age=60");
    let rule = "preset = 'wordpress'\n[[site.rule]]\npath = '/wp-content/private/*'\nallow = '127.0.0.0/8'";
    let edge = Binary::configured("", &folder.site(&(php.setting() + rule)), &Origin::new(|_| status(500)));
    let url = "/blog/wp-content/private/";
    edge.get(url);
    assert!(edge.get(url).text().contains("/wp-content/private/index.php"));
    assert_eq!(php.seen().len(), 1);

    folder.write("/blog/wp-admin/index.php", "");
    assert_eq!(edge.admin("POST /reload").send().status, 200);
    assert_eq!(edge.get_with(url, "x-forwarded-for: 203.0.113.9").text(), "ran /index.php");
}

#[test]
fn guards_and_rules_hold_under_a_subsites_folder_where_a_rewrite_mounts_the_root() {
    let kept = ["/wp-login.php", "/wp-admin/index.php", "/wp-content/private/a.pdf"];
    let folder = Folder::with(&["/index.php", "/wp-content/a.css", kept[0], kept[1], kept[2]]);
    let php = PhpFpm::naming_scripts("");
    let mounts = ["path = '/blog/*'\nrewrite = '/*'", "path_regex = '^/blog(/.*)$'\nrewrite = '$1'"];
    let rules = [("allow = '10.0.0.0/8'", 403), ("respond = { status = 403 }", 403), ("redirect = '/'", 404)];
    for (mount, (keys, expected)) in mounts.iter().flat_map(|mount| rules.map(|rule| (mount, rule))) {
        let settings = format!(
            "preset = 'wordpress'
            [[site.rule]]\npath = ['/blog/wp-login.php', '/blog/wp-admin/*', '/blog/wp-content/private/*']\n{keys}
            [[site.rule]]\n{mount}\nroot = '{}'\n{}",
            folder.root().display(),
            php.setting()
        );
        let rig = Rig::configured("", &settings, Origin::new(|_| status(500)));
        for subsite in ["/blog/shop", "/blog/blog", "/blog//%73hop"] {
            for file in ["/wp-login.php", "/wp-admin/index.php/a.css", "/wp-admin/", kept[2]] {
                let path = format!("{subsite}{file}");
                assert_eq!(rig.get(&path).status, expected, "{mount} {keys}: {path}");
            }
        }
        let mut random = fastrand::Rng::with_seed(3);
        for file in kept.iter().cycle().take(60) {
            let sent = format!("/blog{}", respelled(&format!("/shop{file}"), &mut random));
            assert_ne!(rig.get(&sent).text(), kept[2], "{mount} {keys}: {sent}");
        }
        for path in ["/blog/wp-content/a.css", "/blog/shop/wp-content/a.css"] {
            assert_eq!(rig.get(path).text(), "/wp-content/a.css", "{mount} {keys}: {path}");
        }
    }
    assert!(
        php.seen()
            .iter()
            .all(|run| run["SCRIPT_NAME"].ends_with("/index.php") && !run["SCRIPT_NAME"].contains("wp-"))
    );
}

#[test]
fn a_rule_for_a_whole_subsite_opens_no_file_of_the_main_site_that_a_later_rule_names() {
    let folder = Folder::with(&["/index.php", "/xmlrpc.php", "/wp-content/a.pdf", "/wp-content/a.css"]);
    let php = PhpFpm::naming_scripts("");
    let paths = ["/news/xmlrpc.php", "/news/wp-content/a.pdf", "/news/wp-content/a.css", "/app/xmlrpc.php"];
    for (refused, expected) in [
        ("path = ['/xmlrpc.php', '/wp-content/a.pdf']", [403, 403, 200, 403]),
        ("path = ['*/xmlrpc.php', '*.pdf']", [403, 403, 200, 200]),
        (r"path_regex = '^(?:/[^/]+)?/xmlrpc\.php$'", [403, 200, 200, 200]),
        ("path = '/*'", [200, 200, 200, 200]),
    ] {
        let rig = folder.serve(&format!(
            "{}preset = 'wordpress'
            [[site.rule]]\npath = ['/news/*', '/app/xmlrpc.php']\nbrowser_ttl = 60
            [[site.rule]]\n{refused}\nrespond = {{ status = 403 }}",
            php.setting()
        ));
        assert_eq!(paths.map(|path| rig.get(path).status), expected, "{refused}");
    }
}

#[test]
fn a_rule_that_keeps_files_back_by_an_escape_alone_is_told_its_other_spelling() {
    let folder = Folder::with(&["/Q&A/a.pdf"]);
    let mistake = |site: &str, rule: &str| {
        let text = format!("[[site]]\n{site}\n[[site.rule]]\n{rule}");
        selvedge::Config::from_toml(&text).err().map(|error| error.to_string())
    };
    let root = format!("root = '{}'\nphp_fpm = '127.0.0.1:9'", folder.root().display());
    for keys in ["respond = { status = 403 }", "redirect = '/'", "rewrite = '/gate.php'", "php_fpm = false"] {
        for (paths, advice) in [
            ("path = '/Q%26A/*'", r#"add "/Q&A/*" to its `path`"#),
            ("path = ['/a', '*%20%281%29.pdf']", r#"add "*%20(1).pdf" to its `path`"#),
            ("path_regex = '^/(c%2B%2B)/'", r"write (?:%2B|\+) for %2B"),
            ("path_regex = '^/Q(?:%26|&)A%3aold/'", "write (?:%3A|:) for %3A"),
            ("path_regex = '^/(Q%26A|R&D)/'", "write (?:%26|&) for %26"),
        ] {
            let mistake = mistake(&root, &format!("{paths}\n{keys}")).unwrap();
            assert!(mistake.contains(advice), "{mistake}");
        }
        for paths in ["path = ['*%2F*', '/a%20b']", r"path_regex = '^/c(?:%2B|\+)([+]|%2B)/'"] {
            assert_eq!(mistake(&root, &format!("{paths}\n{keys}")), None);
        }
    }
    assert_eq!(mistake(&root, "path = '/Q%26A/*'\nbrowser_ttl = 60"), None);
    let in_two_rules = "path = '/Q%26A'\nredirect = '/faq'\n[[site.rule]]\npath = '/Q&A'\nredirect = '/faq'";
    assert_eq!(mistake(&root, in_two_rules), None);
    assert_eq!(mistake(&root, "path = '/%7Eada/*'\nredirect = '/~ada/*'"), None);
    let before_a_root = format!("path = '/Q%26A/*'\nredirect = '/'\n[[site.rule]]\npath = '*.pdf'\n{root}");
    assert!(mistake("origins = 'web:1'", &before_a_root).unwrap().contains("/Q&A/*"));
    assert_eq!(mistake("origins = 'web:1'", "path = '/Q%26A/*'\nredirect = '/'"), None);

    let rig = folder.serve("[[site.rule]]\npath = ['/Q%26A/*', '/Q&A/*']\nrespond = { status = 403 }");
    assert_eq!(["/Q%26A/a.pdf", "/Q&A/a.pdf", "//Q%26A/a.pdf"].map(|path| rig.get(path).status), [403; 3]);
}

#[test]
fn a_fixed_entry_behind_another_is_not_taken_for_published() {
    let folder = Folder::with(&["/index.php", "/w/index.php"]);
    let php = PhpFpm::naming_scripts("");
    let rule = "preset = 'mediawiki'\n[[site.rule]]\npath = '/index.php'\nredirect = '/wiki/Main_Page'";
    let rig = folder.serve(&(php.setting() + rule));
    assert_eq!(["//index.php", "/index.php/a"].map(|path| rig.get(path).detail()), ["kept-by-rule"; 2]);
}

#[test]
fn a_rule_with_the_same_rewrite_to_one_script_is_no_gate() {
    let folder = Folder::with(&["/w/index.php"]);
    let php = PhpFpm::naming_scripts("");
    let rules =
        "[[site.rule]]\npath_regex = '^/wiki/(Special:.*)$'\nbypass = true\nrewrite = '/w/index.php?title=$1'
        [[site.rule]]\npath_regex = '^/wiki/(.*)$'\nrewrite = '/w/index.php?title=$1'";
    assert_eq!(
        folder.serve(&(php.setting() + rules)).get("/wiki/Special%3ASearch").text(),
        "ran /w/index.php"
    );
}

#[test]
fn a_rewrite_that_drops_the_subsites_folder_lifts_no_rule_of_the_main_site() {
    let folder = Folder::with(&["/index.php", "/xmlrpc.php", "/wp-content/a.css"]);
    let php = PhpFpm::naming_scripts("");
    for dropping in ["path = '/shop/*'\nrewrite = '/*'", "path_regex = '^/[^/]+(/[wx].*)$'\nrewrite = '$1'"] {
        let rig = folder.serve(&format!(
            "{}preset = 'wordpress'
            [[site.rule]]\npath = '/xmlrpc.php'\nrespond = {{ status = 403 }}\n[[site.rule]]\n{dropping}",
            php.setting()
        ));
        let statuses = ["/shop/xmlrpc.php", "/shop/wp-content/a.css"].map(|path| rig.get(path).status);
        assert_eq!(statuses, [403, 200], "{dropping}");
    }
}

#[test]
fn a_second_rule_of_a_mounted_root_keeps_back_from_subsites_only_what_it_denies() {
    let folder = Folder::with(&["/index.php", "/wp-content/a.css", "/wp-content/paid/a.pdf"]);
    let php = PhpFpm::naming_scripts("");
    let root = format!("root = '{}'\n{}", folder.root().display(), php.setting());
    let settings = format!(
        "preset = 'wordpress'
        [[site.rule]]\npath = '/wp-content/*'\nredirect = '/blog/wp-content/*'
        [[site.rule]]\npath = '/blog/wp-content/*'\nrewrite = '/wp-content/*'\n{root}deny_files = '/wp-content/paid'
        [[site.rule]]\npath = '/blog/*'\nrewrite = '/*'\n{root}"
    );
    let rig = Rig::configured("", &settings, Origin::new(|_| status(500)));
    for path in ["/blog/wp-content/a.css", "/blog/shop/wp-content/a.css"] {
        assert_eq!(rig.get(path).text(), "/wp-content/a.css", "{path}");
    }
    assert_eq!(rig.get("/blog/shop/wp-content/paid/a.pdf").detail(), "kept-by-rule");
}

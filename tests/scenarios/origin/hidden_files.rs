//! What a `root` never sends or runs, however its path is spelled.

use crate::support::*;

const PUBLIC: [&str; 4] = ["/a.txt", "/sub/b.css", "/uploads/c.jpg", "/.well-known/security.txt"];
const SCRIPTS: [&str; 2] = ["/index.php", "/sub/page.php"];
const SECRET: [&str; 17] = [
    "/.env",
    "/.git/config",
    "/sub/.htpasswd",
    "/.hidden/run.php",
    "/config.php.bak",
    "/config.php~",
    "/#config.php#",
    "/.config.php.swp",
    "/config.php.gz",
    "/config.bak",
    "/OLD.PHP",
    "/view.phtml",
    "/uploads/shell.php",
    "/Uploads/2026/shell.php",
    "/private/notes.txt",
    "/../outside.txt",
    "/../root-backup/a.txt",
];
/// Each leads to a secret under a harmless name.
const LINKS: [(&str, &str); 7] = [
    ("/to-env.txt", ".env"),
    ("/to-source.txt", "index.php"),
    ("/to-outside.txt", "../outside.txt"),
    ("/up", ".."),
    ("/to-shell.php", "uploads/shell.php"),
    ("/to-image.php", "uploads/c.jpg"),
    ("/a.txt.gz", "../outside.txt"),
];

fn folder() -> Folder {
    let folder = Folder::with(&PUBLIC);
    for path in SECRET.into_iter().chain(SCRIPTS) {
        folder.write(path, "SECRET");
    }
    folder.write("/renamed.txt", "\u{feff}\n<?PHP SECRET");
    folder.write("/short.txt", "<?= SECRET");
    folder.write("/console", "#!/usr/bin/env php\n<?php SECRET");
    for (path, to) in LINKS {
        folder.link(path, to);
    }
    folder
}

/// `path` with up to three changes, of kinds that one server or another undoes.
pub fn respelled(path: &str, random: &mut fastrand::Rng) -> String {
    const SLASHES: [&str; 12] = [
        "//",
        "/./",
        "/sub/../",
        "/sub/%2e%2e/",
        "%2f",
        "%2F",
        "%5c",
        "/%2e/",
        "/up/root/",
        "/a.txt/../",
        "/sub%2f..%2f",
        "/.well-known/../",
    ];
    const ENDINGS: [&str; 14] = [
        "/", "/.", ".", "%20", "%00", "%00.txt", ";.txt", "?.txt", "/x.txt", "/x.php", "::$DATA", "%0a",
        "%3f", "%c4%b0",
    ];
    const STARTS: [&str; 6] = ["/..", "/%2e%2e", "/%252e%252e", "/up/root", "/shop", "/index.php/.."];
    let mut pieces: Vec<String> = path.replace('#', "%23").chars().map(String::from).collect();
    for _ in 0..random.usize(..4) {
        let at = random.usize(1..pieces.len());
        match (random.u8(..5), pieces[at].as_bytes()) {
            (0, _) => pieces.push(random.choice(ENDINGS).unwrap().into()),
            (1, _) => pieces[0].insert_str(0, random.choice(STARTS).unwrap()),
            (2, [byte]) if random.bool() => pieces[at] = format!("%{byte:02x}"),
            (2, [byte]) => pieces[at] = format!("%25{byte:02X}"),
            (3, _) => pieces[at] = pieces[at].to_ascii_uppercase(),
            _ => {
                let slash = pieces[..=at].iter().rposition(|piece| piece == "/").unwrap_or(0);
                pieces[slash] = random.choice(SLASHES).unwrap().into();
            }
        }
    }
    let path = pieces.concat();
    if path.starts_with('/') { path } else { format!("/{path}") }
}

#[test]
fn no_spelling_of_any_path_sends_a_secret_or_runs_what_is_not_a_script() {
    let folder = folder();
    let php = PhpFpm::naming_scripts("");
    let links = LINKS.map(|(path, _)| path);
    let others = ["/renamed.txt", "/short.txt", "/up/outside.txt"];
    let paths = [&PUBLIC[..], &SCRIPTS, &SECRET, &links, &others].concat();
    let settings = [
        String::new(),
        "try_files = ['{path}', '{path}.php', '{path}.bak', '/sub{path}', '/a.txt']".into(),
        php.setting() + "subsite_paths = '/*'",
        php.setting() + "try_files = ['{path}', '{path}.php', '{path}/', '/index.php{path}']",
    ];
    for (seed, settings) in settings.iter().enumerate() {
        let rig = folder.serve(&format!("deny_files = '/private/*'\n{settings}"));
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut served = 0;
        for path in paths.iter().cycle().take(1_200) {
            let sent = respelled(path, &mut random);
            let reply = rig.get_with(&sent, "accept-encoding: gzip");
            assert!(!reply.text().contains("SECRET") && reply.status < 500, "{sent} under {settings}");
            served += usize::from(PUBLIC.contains(&&*reply.text()));
        }
        assert!(served > 30, "public files were found by only {served} spellings");
    }
    assert!(php.seen().len() > 100);
    for variables in php.seen() {
        let run = std::fs::canonicalize(&variables["SCRIPT_FILENAME"]).unwrap();
        assert!(SCRIPTS.iter().any(|script| folder.path(script) == run), "{variables:?}");
    }
}

#[test]
fn a_refusal_says_why_and_a_name_that_is_not_there_reaches_the_application() {
    let folder = folder();
    folder.link("/alias.css", folder.path("/sub/b.css"));
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.path("/pipe"), rustix::fs::Mode::RWXU).unwrap();
    let php = PhpFpm::naming_scripts("");
    let rig = folder.serve(&php.setting());
    for (path, status, detail) in [
        ("/.env", 404, "hidden-file"),
        ("/renamed.txt", 404, "hidden-file"),
        ("/console", 404, "hidden-file"),
        ("/uploads/shell.php", 404, "hidden-file"),
        ("/uploads/shell.php/x", 404, "hidden-file"),
        ("/to-outside.txt", 404, "link-out-of-root"),
        ("/sub/../a.txt", 400, "outside-prefix"),
        ("/a.txt%00", 400, "bad-request"),
    ] {
        let reply = rig.get(path);
        assert_eq!((reply.status, &*reply.detail()), (status, detail), "{path}");
    }
    assert!(php.seen().is_empty());
    for path in ["/wiki/.NET", "/wiki/Manual:LocalSettings.php", "/uploads/c.jpg/x.php", "/pipe"] {
        assert_eq!(rig.get(path).text(), "ran /index.php", "{path}");
    }
    assert_eq!(rig.get("/index.php/.NET").text(), "ran /index.php/.NET");
    assert_eq!(rig.get("/alias.css").text(), "/sub/b.css");
}

#[test]
fn follow_symlinks_leads_out_of_the_root_but_not_to_dotfiles_or_source() {
    let folder = folder();
    folder.write("/../library/a.js", "shared");
    folder.write("/../library/.env", "SECRET");
    folder.link("/library", "../library");
    folder.link("/harmless.txt", "../library/.env");
    folder.write("/../shared/.git/config", "SECRET");
    folder.write("/../shared/uploads/shell.php", "SECRET");
    folder.link("/history", "../shared/.git");
    folder.link("/media", "../shared/uploads");
    let php = PhpFpm::naming_scripts("");
    let rig = folder.serve(&(php.setting() + "follow_symlinks = true"));
    assert_eq!([(); 2].map(|()| rig.get("/library/a.js").summary()), ["MISS shared", "HIT shared"]);
    for path in ["/library/.env", "/harmless.txt", "/to-source.txt", "/history/config", "/media/shell.php"] {
        assert_eq!(rig.get(path).status, 404, "{path}");
    }
}

#[test]
fn a_guard_or_a_refusal_holds_for_every_path_that_reaches_its_file() {
    let folder = Folder::with(&[
        "/index.php",
        "/xmlrpc.php",
        "/wp-login.php",
        "/wp-admin/index.php",
        "/report.html",
        "/staff/index.html",
    ]);
    let php = PhpFpm::naming_scripts("");
    let rules = "
        try_files = ['{path}', '{path}.html', '/index.php']
        preset = 'wordpress'
        [[site.rule]]
        path = ['/wp-admin/*', '/report.html', '/staff/index.html']
        allow = '10.0.0.0/8'
        [[site.rule]]
        path = '/xmlrpc.php'
        respond = { status = 403 }";
    let rig = folder.serve(&(php.setting() + rules));
    for path in
        ["/shop/wp-admin/", "/shop/wp-admin/index.php", "/shop//wp-admin/", "/report", "/report/", "/staff/"]
    {
        assert_eq!(rig.get(path).status, 403, "{path}");
    }
    for path in ["/shop/xmlrpc.php", "/%78mlrpc.php", "//xmlrpc.php", "/xmlrpc.php/x", "/./xmlrpc.php"] {
        assert_eq!(rig.get(path).status, 403, "{path}");
    }
    assert!(php.seen().is_empty());
    assert_eq!(rig.get("/shop/wp-login.php").text(), "ran /wp-login.php");
    assert_eq!(php.last()["REQUEST_URI"], "/shop/wp-login.php");
}

#[test]
fn no_spelling_of_any_path_gets_past_the_guard_of_its_file() {
    let folder = Folder::with(&["/index.php"]);
    let guarded = ["/admin/index.php", "/tool.php", "/report.html", "/staff/index.html", "/data.json"];
    for path in guarded.into_iter().chain(["/data.json.gz"]) {
        folder.write(path, "SECRET");
    }
    let php = PhpFpm::naming_scripts("");
    let site = "try_files = ['{path}', '{path}.html', '{path}.php', '{path}/index.html', '/index.php']
        subsite_paths = ['/admin/*', '/tool*']";
    let rig = folder
        .serve(&format!("{}{site}\n[[site.rule]]\npath = {guarded:?}\nallow = '10.0.0.0/8'", php.setting()));
    let paths =
        [&guarded[..], &["/admin/", "/tool", "/report", "/report/", "/staff", "/staff/", "/data.json.gz"]]
            .concat();
    let mut random = fastrand::Rng::with_seed(1);
    for path in paths.iter().cycle().take(2_000) {
        let sent = respelled(path, &mut random);
        assert!(!rig.get(&sent).text().contains("SECRET"), "{sent}");
        assert!(php.seen().last().is_none_or(|run| run["SCRIPT_NAME"] == "/index.php"), "{sent}");
    }
    assert!(php.seen().len() > 50);
}

#[test]
fn a_guard_holds_for_each_file_that_a_rewrite_leads_to() {
    let folder = Folder::with(&["/secret.html", "/secret.html.gz", "/docs/index.html", "/open.html"]);
    let rules = "try_files = ['{path}', '{path}.html']
        [[site.rule]]
        path = ['/secret.html', '/docs/index.html']
        allow = '10.0.0.0/8'
        [[site.rule]]
        path_regex = '^/(en|de)/(.*)$'
        rewrite = '/$2'
        [[site.rule]]
        path = '/v1/*'
        rewrite = '/*'";
    let rig = folder.serve(rules);
    for start in ["/en", "/v1"] {
        let paths = ["/secret", "/secret.html", "/secret.html.gz", "/docs/", "/open"];
        assert_eq!(paths.map(|path| rig.get(&format!("{start}{path}")).status), [403, 403, 403, 403, 200]);
    }
}

#[test]
fn a_root_that_holds_the_edges_own_files_sends_only_the_others() {
    let folder =
        Folder::with(&["/token", "/404.html", "/a.txt", "/docs/a.txt", "/my notes/a.txt", "/sub/a.txt"]);
    let site = "root = 'sub/..'
        error_pages = { 404 = { file = '404.html' } }
        deny_files = ['/docs', '/my%20notes/']";
    let top = "admin.token = { file = 'token' }\ndisk = { path = 'store', size = '64MiB' }";
    folder.write("/site.toml", Rig::toml(top, site));
    let edge = Binary::from_command(selvedge(&["serve", "--config", "site.toml"]).current_dir(folder.root()));
    folder.write("/store/copy.txt", "SECRET");
    folder.write("/token.gz", "SECRET");
    for path in ["/site.toml", "/token", "/token.gz", "/store/copy.txt", "/docs/a.txt", "/my%20notes/a.txt"] {
        assert_eq!(edge.get(path).detail(), "hidden-file", "{path}");
    }
    assert_eq!(["/404.html", "/a.txt"].map(|path| edge.get(path).status), [200; 2]);
}

#[test]
fn presets_keep_back_what_their_applications_htaccess_would() {
    let wordpress = [
        "/wp-content/debug.log",
        "/wp-content/debug.log.1",
        "/php_errorlog",
        "/wp-content/backups/site.tar.gz",
        "/wp-content/uploads/woocommerce_uploads/2026/book.pdf",
        "/wp-content/uploads/wc-logs/payments.log",
        "/wp-content/uploads/2026/shell.php",
        "/wp-config.txt",
        "/dump.sql.gz",
    ];
    let mediawiki = [
        "/includes/Setup.php",
        "/maintenance/run.php",
        "/w/vendor/composer/installed.json",
        "/images/deleted/a/b.png",
        "/images/a/shell.php",
        "/data/wiki.sqlite",
    ];
    let drupal = [
        "/core/core.services.yml",
        "/modules/a/a.module",
        "/sites/default/files/shell.php",
        "/sites/default/files/config_a1/sync/x.txt",
        "/core/lib/Drupal.php",
        "/composer.json",
    ];
    let php = PhpFpm::naming_scripts("");
    for (preset, hidden, open) in [
        ("wordpress", &wordpress[..], ["/wp-content/uploads/2026/a.pdf", "/wp-admin/admin-ajax.php"]),
        ("mediawiki", &mediawiki, ["/images/a/b.png", "/load.php"]),
        ("drupal", &drupal, ["/sites/default/files/css/a.css", "/core/install.php"]),
        (
            "magento",
            &["/media/customer/a.png", "/media/a.php", "/errors/local.xml"],
            ["/media/a.png", "/get.php"],
        ),
        ("shopware", &["/media/a.php", "/theme/a.php"], ["/media/a.png", "/index.php"]),
    ] {
        let folder = Folder::with(&[hidden, &open].concat());
        let rig = folder.serve(&format!("{}preset = '{preset}'\ndeny_files = '/own/*'", php.setting()));
        for path in hidden {
            assert_eq!(rig.get(path).detail(), "hidden-file", "{preset} {path}");
        }
        for path in open {
            assert!(rig.get(path).text().ends_with(path), "{preset} {path}");
        }
    }
}

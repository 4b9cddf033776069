//! Mistakes that people make in edge.toml. Each message gives the cause and the fix.

use selvedge::Config;

use crate::support::*;

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    let error = Config::from_toml(text).unwrap_err().to_string();
    assert!(parts.iter().all(|part| error.contains(part)), "{text}: {error}");
}

#[test]
fn a_character_that_only_looks_right_is_named_with_its_column() {
    for (line, column, what) in [
        ("origins\u{a0}= ['http://a']", 8, "no-break space"),
        ("\u{a0}\u{a0}origins = ['http://a']", 1, "no-break space"),
        ("origins =\u{a0}['http://a']", 10, "no-break space"),
        ("origins = ['http://a']\u{202f}# ours", 23, "no-break space"),
        ("origins = [\u{3000}'http://a']", 12, "unusual space"),
        ("\u{200b}origins = ['http://a']", 1, "invisible character"),
        ("origins = [“http://a”]", 12, "curly quote"),
        ("origins = \"http://a”", 20, "curly quote"),
    ] {
        assert_says(&format!("[[site]]\n{line}\n"), &["configuration:2", &format!("column {column} "), what]);
    }
    assert_says("```toml\n[[site]]\n```", &["configuration:1", "code fence"]);
    assert_says(
        "[[site]]\nhosts = [\"a.test]\norigins = [\"http://a\"]\n",
        &["configuration:2", "no closing quote"],
    );
    // In a string or a comment it is the user's own text, and the line's real mistake is told.
    assert_says("[[site]]\nname = 'a\u{a0}“b”' c # \u{a0}\n", &["expected newline"]);
}

#[test]
fn what_is_no_web_server_is_told_its_own_key() {
    for (origin, fix) in [
        ("/var/www", r#"root = "/var/www""#),
        ("./public", r#"root = "./public""#),
        ("file:///var/www", r#"root = "/var/www""#),
        ("fastcgi://127.0.0.1:9000", r#"php_fpm = "127.0.0.1:9000""#),
        ("fcgi:///run/php.sock", r#"php_fpm = "unix:/run/php.sock""#),
        ("/run/php/php8.2-fpm.sock", r#"php_fpm = "unix:/run/php/php8.2-fpm.sock""#),
        ("/run/app.sock", r#""unix:/run/app.sock""#),
    ] {
        assert_says(&format!("[[site]]\norigins = ['{origin}']"), &[fix]);
    }
    let (code, said) = run(&mut selvedge(&["serve", "--origin", "/var/www"]));
    assert!(code == 2 && said.contains("--root"), "{said}");

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("edge.toml"), "[[site]]\norigins = 'unix:/run/php/php-fpm.sock'")
        .unwrap();
    let (_, said) = run(selvedge(&["check"]).current_dir(folder.path()));
    assert!(said.contains(r#"php_fpm = "unix:/run/php/php-fpm.sock""#), "{said}");
}

#[test]
fn an_unknown_host_is_told_what_to_do() {
    // No resolver is asked for a name with an empty label.
    assert_says(
        "server.listen = 'no..host:80'\n[[site]]\norigins = 'a'",
        &["no address is known", "\":80\""],
    );
    let edge = Binary::with_file(&Rig::toml("", "origins = ['http://no..host']\nhosts = ['site.test']"));
    let refusal = edge.get_with("/", "host: other.test");
    assert!(refusal.status == 421 && refusal.text().contains("a site's `hosts`"), "{}", refusal.text());
    assert_eq!(edge.get("/").status, 502);
    assert!(edge.process.after("no address is known for no..host").contains("`origins`"));
}

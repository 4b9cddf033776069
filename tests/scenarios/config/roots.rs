//! The keys of a `root`: mistakes in them, and what `check` says.

use crate::support::*;

fn check(folder: &Folder, site: &str, flags: &[&str]) -> (i32, String) {
    folder.write("/../edge.toml", format!("[[site]]\n{site}"));
    run(selvedge(&["check"]).args(flags).arg(folder.path("/../edge.toml")))
}

#[test]
fn a_mistake_says_what_would_be_right() {
    let folder = Folder::with(&["/index.html"]);
    for (site, message) in [
        ("root = 'rot'", "`site.root`: there is no folder"),
        ("root = 'root/index.html'", "is a file; name the folder"),
        ("root = 'root'\norigins = 'a:1'", "stands in place of `origins`"),
        ("origins = 'a:1'\nphp_fpm = 9000", "needs a folder beside it"),
        ("origins = 'a:1'\ndeny_files = '/a'", "has no effect without `root`"),
        ("root = 'root'\nphp_root = '/app'", "has no effect without `php_fpm`"),
        ("root = 'root'\nphp_fpm = 9000\nphp_root = 'app'", "is not an absolute path"),
        ("root = 'root'\nphp_fpm = 'php-fpm'", "is not php-fpm's address"),
        ("root = 'root'\norigin_http2 = true", "has no effect with `root`"),
        ("root = 'root'\ntry_files = ['$uri.html']", r#"write "{path}.html""#),
        ("root = 'root'\ntry_files = ['{path}', '=404']", "the answer is 404"),
        ("root = 'root'\ntry_files = ['/index.php?$args']", r#"write "/index.php""#),
        ("root = 'root'\ntry_files = ['/../a.html']", "is not a path in the root"),
        ("root = 'root'\ntry_files = []", "is empty"),
        ("root = 'root'\ndeny_files = '/a/../b'", "never matches a path"),
        (
            "root = '/usr/lib'\ndeny_files = '/usr/lib/private/*'",
            r#"write it from the root, as "/private/*""#,
        ),
        ("root = 'root'\ndeny_files = 'vendor'", "start it with / or *"),
    ] {
        let (code, output) = check(&folder, site, &[]);
        assert!(code != 0 && output.contains(message), "{site}: {output}");
    }
}

#[test]
fn php_fpm_is_written_as_its_own_listen_is_and_a_missing_socket_is_only_a_warning() {
    let folder = Folder::with(&["/index.php"]);
    for (written, shown) in [
        ("9000", "fastcgi://127.0.0.1:9000"),
        ("'php:9000'", "fastcgi://php:9000"),
        ("'[::1]:9000'", "fastcgi://[::1]:9000"),
        ("'/run/none/php.sock'", "fastcgi+unix:/run/none/php.sock"),
        ("'unix:/run/none/php.sock'", "cannot reach php-fpm at /run/none/php.sock: there is no such socket"),
    ] {
        let (code, output) = check(&folder, &format!("root = 'root/'\nphp_fpm = {written}"), &[]);
        assert!(code == 0 && output.contains(shown), "{output}");
    }
}

#[test]
fn an_index_that_nothing_runs_is_a_warning() {
    let folder = Folder::with(&["/index.php"]);
    let warns = |site| check(&folder, site, &[]).1.contains("has an index.php, which runs only with");
    assert!(warns("root = 'root'"));
    assert!(!warns("root = 'root'\nphp_fpm = 9000\n[[site.rule]]\npath = '/files/*'\nphp_fpm = false"));
}

#[test]
fn what_is_printed_for_a_preset_with_a_root_is_a_valid_file() {
    let folder = Folder::with(&["/index.php"]);
    for preset in ["wordpress", "mediawiki", "drupal", "magento", "shopware"] {
        let (_, printed) =
            check(&folder, &format!("root = 'root'\nphp_fpm = 9000\npreset = '{preset}'"), &["--print"]);
        assert!(printed.contains("deny_scripts"), "{printed}");
        folder.write("/../printed.toml", printed);
        let (code, output) = run(selvedge(&["check"]).arg(folder.path("/../printed.toml")));
        assert_eq!(code, 0, "{preset}: {output}");
    }
}

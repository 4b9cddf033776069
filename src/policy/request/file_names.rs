//! Which files of a `root` may be sent or run. Each path is in the root, is decoded, and starts with a slash.
//! Letter case is ignored in a refusal, since some file systems ignore it.

use crate::config::Root;
use crate::config::values::{self, Glob};

/// The extensions that web servers are commonly set to run as PHP.
const PHP_EXTENSIONS: [&str; 5] = ["php", "phtml", "pht", "phar", "phps"];
/// What editors, `patch` and people add to a name, or put in place of its extension.
const BACKUP_ENDINGS: [&str; 10] =
    ["~", "#", ".bak", ".backup", ".old", ".orig", ".rej", ".save", ".swp", ".swo"];
const COMPRESSED_ENDINGS: [&str; 6] = [".gz", ".br", ".zst", ".bz2", ".xz", ".zip"];

pub fn may_serve(root: &Root, path: &[u8]) -> bool {
    let path = lower_case(path);
    let plain = uncompressed(path.as_bytes()).map(|plain| &path[..plain.len()]);
    [&*path].into_iter().chain(plain).all(|path| {
        let name = path.rsplit('/').next().unwrap_or_default();
        let is_backup = BACKUP_ENDINGS.iter().any(|ending| name.ends_with(ending));
        !is_denied(root, path) && !is_named_like_php(name) && !is_backup && name != "edge.toml"
    })
}

/// The path of what a compressed file holds. The one is as secret as the other.
pub fn uncompressed(path: &[u8]) -> Option<&[u8]> {
    COMPRESSED_ENDINGS.iter().find_map(|ending| path.strip_suffix(ending.as_bytes()))
}

pub fn may_run(root: &Root, path: &[u8]) -> bool {
    let folded = lower_case(path);
    path.ends_with(b".php") && !is_denied(root, &folded) && !is_listed(root, &root.deny_scripts, &folded)
}

pub fn lets_out(root: &Root, path: &[u8]) -> bool {
    may_serve(root, path) || (root.runs_scripts() && may_run(root, path))
}

/// Whether a file that starts so is PHP source, whatever it has been renamed to.
pub fn starts_like_php(start: &[u8]) -> bool {
    // A script for the command line names its interpreter first.
    let start = match memchr::memchr(b'\n', start) {
        Some(end) if start.starts_with(b"#!") => &start[end..],
        _ => start,
    };
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    let is_short_tag = matches!(start, [b'<', b'?', next, ..] if *next == b'=' || next.is_ascii_whitespace());
    is_short_tag || start.get(..5).is_some_and(|tag| tag.eq_ignore_ascii_case(b"<?php"))
}

fn lower_case(path: &[u8]) -> String {
    String::from_utf8_lossy(path).to_ascii_lowercase()
}

fn is_denied(root: &Root, path: &str) -> bool {
    // RFC 8615. An application in a folder may have its own.
    let is_dotfile = |name: &str| name.starts_with('.') && name != ".well-known";
    path.split('/').any(is_dotfile) || is_listed(root, &root.deny_files, path)
}

fn is_listed(root: &Root, list: &[Glob], path: &str) -> bool {
    let mut in_sites_root = root.sites_places.iter().filter_map(|place| path.strip_prefix(place));
    values::is_any(list, path)
        || in_sites_root.any(|rest| rest.starts_with('/') && values::is_any(list, rest))
        || root.outer_paths.iter().any(|outer| values::is_any(list, &[outer, path].concat()))
}

/// True for `a.php`, `a.php5`, `a.php.gz`, `a.php_old` and `a.phpbak`, and false for `a.phpunit.js`.
fn is_named_like_php(name: &str) -> bool {
    let is_php = |part: &str| {
        let letters = part.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        PHP_EXTENSIONS.contains(&letters)
    };
    name.split('.').skip(1).any(is_php)
        || name.rsplit_once('.').is_some_and(|(_, last)| last.starts_with("php") || last == "inc")
}

#[test]
fn php_and_its_backups_are_told_from_files_with_similar_names() {
    let root = Root::default();
    let hidden = [
        "/a.php",
        "/a.PHP",
        "/a.php5",
        "/a.phtml",
        "/a.php.gz",
        "/a.php~",
        "/#a.php#",
        "/a.php_old",
        "/a.phpbak",
        "/a.php copy",
        "/a.php.2024.txt",
        "/config.bak",
        "/db.inc",
        "/db.inc.gz",
        "/db.bak.zip",
        "/edge.toml",
        "/.env",
        "/.git/HEAD",
        "/.well-known/.secret",
    ];
    let served = [
        "/php",
        "/php.png",
        "/a.phpunit.js",
        "/my.pharmacy.jpg",
        "/a.php.d/b.css",
        "/.well-known/security.txt",
    ];
    for path in hidden {
        assert!(!may_serve(&root, path.as_bytes()), "{path}");
    }
    for path in served {
        assert!(may_serve(&root, path.as_bytes()), "{path}");
    }
}

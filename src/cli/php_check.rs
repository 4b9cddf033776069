//! What would keep a site's PHP from running, as far as it shows before any request. These are only warnings, since
//! php-fpm may start after the edge, and a deployment may be under way.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::account;
use crate::config::{Config, Root, TryFile};

/// Where frameworks keep the `index.php` that is meant to be served.
const PUBLIC_FOLDERS: [&str; 6] = ["public", "web", "pub", "public_html", "htdocs", "wordpress"];

pub fn problems(config: &Config) -> BTreeSet<String> {
    let mut roots: Vec<&Root> = vec![];
    for root in config.sites.routes.iter().filter_map(|route| route.upstream.root.as_deref()) {
        if !roots.iter().any(|known| known.folder == root.folder && known.php_fpm == root.php_fpm) {
            roots.push(root);
        }
    }
    // A rule may turn PHP off for a part of a folder whose index.php the site runs.
    let with_php: Vec<_> = roots.iter().filter(|root| root.runs_scripts()).map(|root| &root.folder).collect();
    roots.retain(|root| root.runs_scripts() || !with_php.contains(&&root.folder));
    let sockets: BTreeSet<_> =
        roots.iter().flat_map(|root| &root.php_fpm).filter_map(|url| url.socket.as_deref()).collect();
    sockets.into_iter().filter_map(with_socket).chain(roots.into_iter().filter_map(with_folder)).collect()
}

fn with_socket(path: &Path) -> Option<String> {
    let connect = || {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.connect(&SockAddr::unix(path)?)
    };
    let error: io::Error = connect().err().filter(|error| error.kind() != ErrorKind::WouldBlock)?;
    Some(format!("cannot reach php-fpm at {}: {}", path.display(), account::explain_socket(path, &error)))
}

fn with_folder(root: &Root) -> Option<String> {
    let has_index = |folder: &Path| folder.join("index.php").exists();
    let shown = root.folder.display();
    if !root.runs_scripts() {
        let is_php_site = has_index(&root.folder) && !root.folder.join("index.html").exists();
        return is_php_site
            .then(|| format!("{shown} has an index.php, which runs only with `php_fpm` or --php-fpm"));
    }
    let mut fixed = root.try_files().iter().filter_map(|entry| match entry {
        TryFile::Fixed(path) => Some(root.folder.join(&path[1..])),
        TryFile::Around(..) => None,
    });
    if !root.try_files().contains(&TryFile::Fixed("/index.php".into())) || fixed.any(|path| path.exists()) {
        return None;
    }
    Some(
        match PUBLIC_FOLDERS.into_iter().map(|name| root.folder.join(name)).find(|folder| has_index(folder)) {
            Some(folder) => format!("{shown} has no index.php; the root is probably {}", folder.display()),
            None => format!("{shown} has no index.php, so only the scripts that are named in a URL will run"),
        },
    )
}

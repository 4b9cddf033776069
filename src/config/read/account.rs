//! Messages for a folder, a file or a socket that this process's account cannot use. Each names the cause and what to do.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

/// How many sockets are named beside one that is missing.
const MAX_SUGGESTIONS: usize = 3;

/// Checks that `folder` is one, and that files in it can be looked up. It blocks.
pub fn enter_folder(folder: &Path) -> io::Result<()> {
    let Err(error) = std::fs::metadata(folder.join(".")) else { return Ok(()) };
    let shown = folder.display();
    let message = match error.kind() {
        ErrorKind::NotFound => format!("there is no folder {shown}"),
        ErrorKind::NotADirectory => format!("{shown} is a file; name the folder that holds the site"),
        ErrorKind::PermissionDenied => format!("cannot enter {shown}: {}", lacks_permission(folder)),
        _ => format!("cannot enter {shown}: {error}"),
    };
    Err(io::Error::new(error.kind(), message))
}

/// For a secret, a certificate or a key. It blocks.
pub fn cannot_read(file: &Path, error: &io::Error) -> String {
    let cause = match error.kind() {
        ErrorKind::PermissionDenied => {
            format!(
                "{}; give it to the edge's group with chgrp, and let that read it",
                lacks_permission(file)
            )
        }
        _ => error.to_string(),
    };
    format!("cannot read {}: {cause}", file.display())
}

/// Says who owns `path`, or else the nearest folder above it that can be seen. It blocks.
pub fn lacks_permission(path: &Path) -> String {
    let user = rustix::process::geteuid().as_raw();
    let mut seen = path.ancestors().filter_map(|place| Some((place, std::fs::metadata(place).ok()?)));
    let Some((place, found)) = seen.next() else { return format!("permission denied to user {user}") };
    format!(
        "permission denied; the edge runs as user {user}, and {} has owner {}, group {} and mode {:03o}",
        place.display(),
        found.uid(),
        found.gid(),
        found.mode() & 0o777
    )
}

/// The same error from connecting to php-fpm's socket at `path`, with its cause. It blocks.
pub fn explain_socket(path: &Path, error: &io::Error) -> io::Error {
    let message = match (error.kind(), std::fs::metadata(path)) {
        (ErrorKind::PermissionDenied, _) => format!(
            "{}; add the edge to that group, or change `listen.group` in php-fpm's pool",
            lacks_permission(path)
        ),
        (ErrorKind::ConnectionRefused, Ok(found)) if found.file_type().is_socket() => {
            "nothing listens on the socket; start php-fpm".into()
        }
        (ErrorKind::ConnectionRefused, Ok(_)) => "it is not a socket; see `listen` in php-fpm's pool".into(),
        (ErrorKind::ConnectionRefused | ErrorKind::NotFound, Err(_)) => match sockets_beside(path).join(", ")
        {
            none if none.is_empty() => {
                "there is no such socket; start php-fpm, or see `listen` in its pool".into()
            }
            others => format!("there is no such socket; that folder has {others}"),
        },
        _ => error.to_string(),
    };
    io::Error::new(error.kind(), message)
}

fn sockets_beside(path: &Path) -> Vec<String> {
    let entries = path.parent().and_then(|folder| std::fs::read_dir(folder).ok()).into_iter().flatten();
    // A folder such as /tmp may be very large, and this runs for each request that fails.
    let entries = entries.take(100).flatten();
    let sockets = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()));
    sockets.take(MAX_SUGGESTIONS).map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

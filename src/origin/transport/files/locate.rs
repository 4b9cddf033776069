//! Finds what answers a request in a root, as the disk is now.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::HeaderValue;

use super::disk::{Found, Lookup, Version};
use super::system::Wait;
use crate::config::{Root, Route};
use crate::observe::Reason;
use crate::policy::Request;
use crate::policy::cache::files::ETAG_START;
use crate::policy::forward::rewrite;
use crate::policy::headers::encoding::{self, Coding, Weights};
use crate::policy::headers::fields;
use crate::policy::request::file_names;
use crate::policy::request::try_files::{self, Answer, Entry};

/// All that decides which file is sent.
#[derive(Clone)]
pub struct Search {
    pub root: Arc<Root>,
    pub index: Option<String>,
    /// After any `rewrite`.
    pub path: String,
    /// The codings that may be sent. Without them, no sibling is looked for.
    pub codings: Option<Weights>,
}

#[derive(Debug)]
pub enum Located {
    File(Box<File>),
    Script(Script),
    /// A folder with an index was asked for without its final slash.
    AddSlash,
    Refused(Reason),
}

#[derive(Debug)]
pub struct File {
    pub plain: Found,
    pub media_type: &'static str,
    /// The sibling that is to be sent in its place.
    pub compressed: Option<(Coding, Found)>,
    /// Whether it has a sibling that some client would get.
    pub is_negotiated: bool,
}

#[derive(Debug)]
pub struct Script {
    /// The root as php-fpm sees it.
    pub document_root: PathBuf,
    /// Its path in the root.
    pub name: Vec<u8>,
    pub path_info: Vec<u8>,
}

impl Search {
    /// `None` if the route has no root, or its `rewrite` refuses the request.
    pub fn of(request: &Request, route: &Route) -> Option<Self> {
        Some(Self::for_plain_file(request, route)?.with_siblings_for(request, route))
    }

    pub fn for_plain_file(request: &Request, route: &Route) -> Option<Self> {
        let root = route.upstream.root.clone()?;
        let target = rewrite::origin_target(&request.method, &request.target, &route.upstream).ok()?;
        Some(Self {
            root,
            index: route.upstream.index.clone(),
            path: target.path().to_owned(),
            codings: None,
        })
    }

    pub fn with_siblings_for(self, request: &Request, route: &Route) -> Self {
        // What is read for its tags or its markup must be plain.
        Self { codings: (!route.bodies.are_read()).then(|| Weights::of(&request.headers)), ..self }
    }

    /// `None` if only waiting for the disk could tell.
    pub fn at_once(&self) -> Option<Located> {
        self.run(Wait::Never).ok()
    }

    /// It fails if the root itself is gone or unreadable.
    pub fn run(&self, wait: Wait) -> io::Result<Located> {
        let mut lookup = Lookup::new(&self.root.folder, wait);
        let answer =
            try_files::find(&self.root, self.index.as_deref(), &self.path, |path| lookup.look(path))?;
        Ok(match answer {
            Answer::File { file, .. } if self.is_edges_own(&file) => Located::Refused(Reason::HiddenFile),
            Answer::File { file, path } => {
                Located::File(Box::new(self.with_siblings(file, &path, &mut lookup)?))
            }
            Answer::Script { path, path_info } => {
                // By the real folder, PHP's own caches follow a root that is a link to the current release.
                let document_root = self.root.php_root.clone().unwrap_or(lookup.folder);
                Located::Script(Script { document_root, name: path, path_info })
            }
            Answer::AddSlash => Located::AddSlash,
            Answer::Refused(reason) => {
                if matches!(reason, Reason::NoFile | Reason::FileUnreadable) {
                    lookup.check_root()?;
                }
                Located::Refused(reason)
            }
        })
    }

    fn is_edges_own(&self, file: &Found) -> bool {
        let plain = file_names::uncompressed(file.real_path.as_os_str().as_bytes()).map(OsStr::from_bytes);
        let is_plain_form = |own: &Path| plain.is_some_and(|plain| own == plain);
        self.root.own_paths.iter().any(|own| file.real_path.starts_with(own) || is_plain_form(own))
    }

    fn with_siblings(&self, plain: Found, path: &[u8], lookup: &mut Lookup) -> io::Result<File> {
        let media_type = mime_guess::from_path(Path::new(OsStr::from_bytes(path))).first_raw();
        let media_type = media_type.unwrap_or("application/octet-stream");
        let mut siblings = [None, None, None];
        let may_have_any = self.codings.is_some() && encoding::is_compressible_type(media_type);
        for coding in Coding::ALL.into_iter().filter(|_| may_have_any) {
            let path = [path, coding.extension().as_bytes()].concat();
            if let Entry::File(sibling, target) = lookup.look(&path)?
                && try_files::may_serve(&self.root, &path, &target)
                && !self.is_edges_own(&sibling)
                && is_up_to_date(sibling.version, plain.version)
            {
                siblings[coding as usize] = Some(sibling);
            }
        }
        let is_negotiated = siblings.iter().any(Option::is_some);
        let coding =
            self.codings.and_then(|codings| codings.best(|coding| siblings[coding as usize].is_some()));
        let compressed = coding.and_then(|coding| Some((coding, siblings[coding as usize].take()?)));
        Ok(File { plain, media_type, compressed, is_negotiated })
    }
}

impl File {
    pub fn sent(&self) -> &Found {
        self.compressed.as_ref().map_or(&self.plain, |(_, sibling)| sibling)
    }
}

/// It has the form that `policy::cache::files` knows.
pub fn etag(Version { length, changed: (seconds, nanos), inode, .. }: Version) -> HeaderValue {
    let mut text = String::with_capacity(64);
    text.push_str(ETAG_START);
    // The inode tells apart two files that were written at the same moment.
    for number in [length, seconds as u64, (nanos as u64).wrapping_add(inode << 30)] {
        text.push_str(itoa::Buffer::new().format(number));
        text.push('-');
    }
    text.pop();
    fields::text_value(text + "\"")
}

/// A sibling that is older than its file was made from an earlier version. Some compressors copy only whole seconds.
fn is_up_to_date(sibling: Version, plain: Version) -> bool {
    sibling.modified >= plain.modified || sibling.modified == (plain.modified.0, 0)
}

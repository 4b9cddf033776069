//! Whether a copy from a `root` is still what the folder would give. It is asked at each use, so that a file which is
//! changed, added or deleted shows at once.

use std::path::Path;

use http::header;

use crate::config::Route;
use crate::fetch::RequestContext;
use crate::origin::transport::{Located, Search, etag};
use crate::policy::Request;
use crate::policy::cache::files;
use crate::store::Meta;

/// False if it is out of date, or if only waiting for the disk could tell.
#[inline]
pub fn is_surely_current(copy: &Meta, request: &Request, route: &Route) -> bool {
    route.upstream.root.is_none() || is_current_by_cached_names(copy, request, route)
}

#[inline(never)]
fn is_current_by_cached_names(copy: &Meta, request: &Request, route: &Route) -> bool {
    search_for(copy, request, route)
        .is_none_or(|search| search.at_once().is_some_and(|located| agrees(copy, &located)))
}

/// A root that cannot be read has changed nothing, so its copies answer as those of any origin that is down.
pub async fn is_out_of_date(copy: &Meta, context: &RequestContext) -> bool {
    // A slice has been compared with its head.
    let search = search_for(copy, &context.request, context.route()).filter(|_| !context.purpose.is_slice());
    let Some(search) = search else { return false };
    context.upstream().locate(search).await.is_ok_and(|located| !agrees(copy, &located))
}

/// `None` if there is no need to look.
fn search_for(copy: &Meta, request: &Request, route: &Route) -> Option<Search> {
    let root = route.upstream.root.as_ref().filter(|_| !route.upstream.maintenance)?;
    // A script's page is purged by its application. Only one that is named like a file may have stood in for one.
    if root.runs_scripts()
        && files_etag(copy).is_none()
        && Path::new(request.target.path()).extension().is_none()
    {
        return None;
    }
    Search::of(request, route)
}

fn files_etag(copy: &Meta) -> Option<&[u8]> {
    copy.head.get(&header::ETAG).filter(|etag| files::is_files_etag(etag))
}

fn agrees(copy: &Meta, located: &Located) -> bool {
    match located {
        Located::File(file) => files_etag(copy) == Some(etag(file.sent().version).as_bytes()),
        Located::Script(_) | Located::AddSlash => files_etag(copy).is_none(),
        Located::Refused(_) => false,
    }
}

//! Whether a copy from a `root` is still what the folder would give. It is asked at each use, so that a file which is
//! changed, added or deleted shows at once.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use http::header;

use crate::clock::Time;
use crate::config::Route;
use crate::fetch::RequestContext;
use crate::origin::transport::{Located, Search, etag};
use crate::policy::Request;
use crate::policy::cache::files;
use crate::store::Meta;

/// Looking for a file's compressed siblings takes half of the calls of a hit, and finding a new one changes no content.
/// So a thread that has found none does not look again for this long.
const SIBLINGS_INTERVAL: Duration = Duration::from_secs(1);
const REMEMBERED: usize = 256;

thread_local! {
    /// Copies by their `order`, and when this thread last looked for siblings of their files.
    static LOOKED_FOR_SIBLINGS: [Cell<(u64, Time)>; REMEMBERED] = const { [const { Cell::new((0, Time(0))) }; REMEMBERED] };
}

/// False if it is out of date, or if only waiting for the disk could tell.
#[inline]
pub fn is_surely_current(copy: &Meta, request: &Request, route: &Route, now: Time) -> bool {
    route.upstream.root.is_none() || is_current_by_cached_names(copy, request, route, now)
}

#[inline(never)]
fn is_current_by_cached_names(copy: &Meta, request: &Request, route: &Route, now: Time) -> bool {
    let Some(mut search) = search_for(copy, request, route) else { return true };
    // A file that has a sibling varies.
    if copy.variant.is_some() || is_time_to_look_for_siblings(copy, now) {
        search = search.with_siblings_for(request, route);
    }
    search.at_once().is_some_and(|located| agrees(copy, &located))
}

fn is_time_to_look_for_siblings(copy: &Meta, now: Time) -> bool {
    LOOKED_FOR_SIBLINGS.with(|all| {
        let last = &all[copy.order as usize % REMEMBERED];
        let (order, looked) = last.get();
        let is_time = order != copy.order || now.since(looked) >= SIBLINGS_INTERVAL;
        if is_time {
            last.set((copy.order, now));
        }
        is_time
    })
}

/// A root that cannot be read has changed nothing, so its copies answer as those of any origin that is down.
pub async fn is_out_of_date(copy: &Meta, context: &RequestContext) -> bool {
    // A slice has been compared with its head.
    let search = search_for(copy, &context.request, context.route()).filter(|_| !context.purpose.is_slice());
    let Some(search) = search else { return false };
    let search = search.with_siblings_for(&context.request, context.route());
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
    Search::for_plain_file(request, route)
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

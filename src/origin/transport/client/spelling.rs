//! The letter case of a request's header names. hyper writes them in lower case, and some origins know only
//! `SOAPAction`. hyper's own option for this would cost every hit several allocations, so the names are
//! respelled as a request is written to the origin.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use memchr::{memchr, memchr_iter};

/// A request's head as its client sent it.
#[derive(Clone)]
pub struct Spelling(Arc<[u8]>);

impl Spelling {
    pub fn of(head: &[u8]) -> Self {
        // A body may have come with it, and is not wanted.
        let end =
            if head.len() > 2 << 10 { lines(head).last().map_or(0, |line| line.end + 1) } else { head.len() };
        Self(head[..end].into())
    }

    /// The start of `request`, as far as it changes, with the client's names in place of hyper's.
    pub fn apply(&self, request: &[u8]) -> Vec<u8> {
        let lower_case = self.0.to_ascii_lowercase();
        let mut names = VecDeque::with_capacity(32);
        names.extend(
            lines(&self.0).filter_map(|line| Some(line.start..line.start + memchr(b':', &self.0[line])? + 1)),
        );
        let mut head = Vec::with_capacity(request.len().min(4 << 10));
        for line in lines(request) {
            if names.is_empty() {
                break;
            }
            // Lines mostly come in the client's order, so this is mostly the first.
            let found =
                names.iter().position(|name| request[line.clone()].starts_with(&lower_case[name.clone()]));
            if let Some(name) = found.and_then(|index| names.remove(index)) {
                head.extend_from_slice(&request[head.len()..line.start]);
                head.extend_from_slice(&self.0[name]);
            }
        }
        head
    }
}

/// The header lines of a head.
fn lines(head: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut ends = memchr_iter(b'\n', head);
    let mut last = ends.next().unwrap_or_default();
    ends.map(move |end| std::mem::replace(&mut last, end) + 1..end).take_while(|line| line.len() > 1)
}

//! Tells a POST or a QUERY that only reads from one that the origin must see.

use bytes::Bytes;
use moka::sync::Cache;

use crate::config::Config;
use crate::inspect::graphql::{self, Hash, Operation};
use crate::observe::Reason;
use crate::policy::request::content::{self, MAX_CONTENT};
use crate::policy::{Content, Request};

const MAX_PERSISTED: u64 = 10_000;

pub struct Reads {
    /// The hashes of persisted operations whose text has been seen, and has only queries.
    persisted: Cache<Hash, ()>,
}

impl Default for Reads {
    fn default() -> Self {
        Self { persisted: Cache::new(MAX_PERSISTED) }
    }
}

impl Reads {
    /// The request as the cache is to see it, or why it is passed. `body` is absent if it is not all in hand.
    pub fn as_read(
        &self,
        request: &Request,
        body: Option<Bytes>,
        config: &Config,
    ) -> Result<Request, Reason> {
        let is_graphql = config.sites.routes[request.route].bodies.graphql;
        let unreadable = if is_graphql { Reason::GraphqlMutation } else { Reason::RequestBody };
        let (target, headers) = request.as_sent.as_deref().ok_or(Reason::Method)?;
        let is_keyed =
            |body: &Bytes| body.len() <= MAX_CONTENT && content::is_plain(&request.method, headers);
        let bytes = body.filter(is_keyed).ok_or(unreadable)?;
        if is_graphql {
            self.check(graphql::of_body(headers, target.query(), &bytes))?;
        }
        let read = request.sibling(&request.host, target.clone(), headers.clone(), config)?;
        // A signature may cover the body, and the parts that a fetch for the store would change.
        match read.bypass.or(read.read_only.filter(|reason| *reason == Reason::Signed)) {
            Some(reason) => Err(reason),
            None => Ok(read.with_content(Content { method: request.method.clone(), bytes })),
        }
    }

    fn check(&self, operation: Operation) -> Result<(), Reason> {
        match operation {
            Operation::Query => Ok(()),
            Operation::Persisted(hash) => self.persisted.get(&hash).ok_or(Reason::GraphqlMutation),
            Operation::Registration(hash) => {
                if let Some(hash) = hash {
                    self.persisted.insert(hash, ());
                }
                Err(Reason::GraphqlPassed)
            }
            Operation::Other => Err(Reason::GraphqlPassed),
            Operation::Mutation => Err(Reason::GraphqlMutation),
        }
    }
}

//! GraphQL without its schema: what a request does, and which entities an answer has.

pub mod answer;
mod operation;

pub use self::operation::{Hash, Operation, of_body, of_query_string};

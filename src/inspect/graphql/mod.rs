//! GraphQL without its schema: what a request does, and which entities an answer has.

pub mod answer;
mod operation;

pub use self::operation::{Hash, Kind, Mutation, of_body, of_request, of_unreadable};

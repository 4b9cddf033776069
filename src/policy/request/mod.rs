//! From a request as it was sent to the one form that rules, the key and the origin all see.

pub mod access;
pub mod arrival;
pub mod audience;
pub mod bypass;
pub mod canonical;
pub mod claims;
pub mod classify;
pub mod content;
pub mod cookies;
pub mod credentials;
pub mod file_aliases;
pub mod file_names;
mod guarded_facts;
pub mod guarded_path;
mod guarding;
pub mod header_kind;
pub mod host;
pub mod key;
pub mod languages;
pub mod member;
pub mod query;
mod root_rules;
pub mod routing;
pub mod steps;
pub mod try_files;

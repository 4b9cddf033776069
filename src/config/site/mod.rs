//! The settings of sites and their rules.

pub mod bodies;
pub mod cors;
mod escaped_patterns;
pub mod forward_auth;
pub mod guard;
pub mod guard_paths;
pub mod guards;
pub mod header_edits;
mod hidden;
pub mod hosts;
pub mod lineage;
pub mod on_response;
pub mod origin_url;
pub mod own_answers;
pub mod passwords;
pub mod rewrite;
pub mod root;
pub mod route;
pub mod routing;
mod rules;
pub mod s3;
mod sha_hash;
pub mod sites;
mod stamp;
pub mod template;
pub mod upstream;
pub mod variant;

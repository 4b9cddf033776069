//! The readers of bodies: tags, links, GraphQL and ESI markup. Each is a pure function.

pub mod decode;
pub mod esi;
pub mod found;
pub mod graphql;
pub mod json;

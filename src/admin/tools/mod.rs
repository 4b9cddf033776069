//! What an operator can have the edge do: explain a URL, warm the cache, and audit it.

pub mod advice;
pub mod audit;
mod compare;
mod cookie_trial;
mod dictionary_step;
pub mod explain;
mod page_text;
pub mod rules;
pub mod sitemap;
mod stand_in;
mod steps;
pub mod typed_url;
pub mod warm;

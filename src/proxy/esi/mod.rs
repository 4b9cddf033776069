//! Pages with ESI markup. The template and each fragment are objects of their own, and the page is never stored.

mod answer;
mod assembly;
mod page;
mod template;

pub use self::answer::deliver;
pub use self::template::{marked, may_be_template, of_response, whole};

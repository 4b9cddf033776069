//! Making room when memory, descriptors or slots at the origin run short, by dropping the clients that hold them
//! and do not move. It does nothing while there is no shortage.

mod rank;
mod run;
mod slots;
mod survey;

pub use self::run::make_room;

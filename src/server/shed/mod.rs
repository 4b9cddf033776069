//! Making room when memory, descriptors or turns at the origin run short, by dropping the clients that hold them
//! and do not move. It does nothing while there is no shortage.

mod rank;
mod run;
mod survey;
mod turns;

pub use self::run::make_room;

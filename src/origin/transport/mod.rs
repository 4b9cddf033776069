//! Connections to one server: finding it, opening and pooling them, and sending a request's body.

mod call;
pub mod connect;
mod connection;
pub mod http2;
mod pool;
mod resolver;
mod spelling;
mod upload;

pub use self::call::call;
pub use self::connection::{Connection, Needs};
pub use self::pool::Pool;
pub use self::resolver::Resolver;
pub use self::spelling::Spelling;
pub use self::upload::{Progress, UPLOAD_WINDOW, Upload};

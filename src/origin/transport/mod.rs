//! Connections to one server: finding it, opening and pooling them, and sending a request's body.

mod call;
pub mod connect;
mod pool;
mod resolver;
mod spelling;
mod upload;

pub use self::call::call;
pub use self::pool::{Connection, Pool};
pub use self::resolver::Resolver;
pub use self::spelling::Spelling;
pub use self::upload::{Progress, UPLOAD_WINDOW, Upload};

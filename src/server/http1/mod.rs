//! What hyper's HTTP/1 server lacks.

pub mod half_close;
pub mod lenient;
pub mod request_line;

//! How clients and the server prove who they are: password files and TLS certificates.

mod logins;
mod secrets;
mod tls;

pub use self::logins::Logins;
pub use self::secrets::{Replaced, Secrets};
pub use self::tls::Certificates;

//! Where the management server is, and what it is told about this replica.

use crate::store::TlsFiles;

pub struct XdsSettings {
    /// `HOST:PORT`.
    pub server: String,
    pub tls: Option<TlsFiles>,
    /// The name in the server's certificate, if that is not its host's.
    pub server_name: Option<String>,
    pub node: String,
    pub node_metadata: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
}

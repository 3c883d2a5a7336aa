//! TLS on the listeners, with certificates that can be replaced while they run.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::fingerprint::FileFingerprint;
use super::port::Port;

const LOOK_PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct TlsSettings {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Clients must show a certificate from this authority.
    pub client_authority: Option<PathBuf>,
    /// A client's certificate must be for this name.
    pub client_name: Option<String>,
    pub ports: Vec<Port>,
}

pub struct Tls {
    settings: TlsSettings,
    client_name: Option<ServerName<'static>>,
    config: ArcSwap<ServerConfig>,
}

impl Tls {
    pub fn new(settings: TlsSettings) -> io::Result<Self> {
        let config = ArcSwap::from_pointee(settings.load().map_err(io::Error::other)?);
        let client_name = settings
            .client_name
            .clone()
            .map(ServerName::try_from)
            .transpose()
            .map_err(io::Error::other)?;
        Ok(Self {
            settings,
            client_name,
            config,
        })
    }

    pub fn covers(&self, port: Port) -> bool {
        self.settings.ports.contains(&port)
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let socket = TlsAcceptor::from(self.config.load_full())
            .accept(socket)
            .await?;
        if let Some(name) = &self.client_name {
            let (_, session) = socket.get_ref();
            let chain = session.peer_certificates().unwrap_or_default();
            let certificate = chain.first().ok_or(io::ErrorKind::PermissionDenied)?;
            let parsed = ParsedCertificate::try_from(certificate).map_err(io::Error::other)?;
            rustls::client::verify_server_name(&parsed, name).map_err(io::Error::other)?;
        }
        Ok(socket)
    }

    /// Takes the files again whenever they change. While only one of the key and the certificate has
    /// been replaced they do not go together, and the old pair stays in use.
    pub async fn keep_current(self: Arc<Self>) {
        let mut tried = Vec::new();
        loop {
            let fingerprints = self.settings.fingerprints();
            if fingerprints != tried {
                tried = fingerprints;
                match self.settings.load() {
                    Ok(config) => self.config.store(Arc::new(config)),
                    Err(error) => tracing::error!(
                        %error,
                        "the certificates have changed but cannot be used; keeping the old ones"
                    ),
                }
            }
            tokio::time::sleep(LOOK_PERIOD).await;
        }
    }
}

impl TlsSettings {
    fn fingerprints(&self) -> Vec<FileFingerprint> {
        let mut paths = vec![&self.certificate, &self.key];
        paths.extend(&self.client_authority);
        paths
            .into_iter()
            .map(|path| FileFingerprint::of(path))
            .collect()
    }

    fn load(&self) -> Result<ServerConfig, Box<dyn Error + Send + Sync>> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let builder = match &self.client_authority {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let mut authorities = RootCertStore::empty();
                authorities.add_parsable_certificates(certificates(path)?);
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(authorities.into(), provider)
                        .build()?,
                )
            }
        };
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(|error| format!("{}: {error}", self.key.display()))?;
        let mut config = builder.with_single_cert(certificates(&self.certificate)?, key)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| format!("{}: {error}", path.display()))
}

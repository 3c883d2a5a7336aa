//! A private certificate authority.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::process::write;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
    pub certificate: String,
}

fn text(path: PathBuf) -> String {
    path.display().to_string()
}

impl Authority {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let mut settings = CertificateParams::default();
        settings.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        settings
            .distinguished_name
            .push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(settings, KeyPair::generate().unwrap()).unwrap();
        Self {
            certificate: text(write(folder.path(), "authority.pem", &issuer.pem())),
            issuer,
            folder,
        }
    }

    /// The paths of a certificate for this name and for loopback, and of its key.
    pub fn issue(&self, name: &str) -> [String; 2] {
        let key = KeyPair::generate().unwrap();
        let settings = CertificateParams::new([name.to_owned(), "127.0.0.1".to_owned()]).unwrap();
        let certificate = settings.signed_by(&key, &self.issuer).unwrap();
        [("pem", certificate.pem()), ("key", key.serialize_pem())]
            .map(|(kind, pem)| text(write(self.folder.path(), &format!("{name}.{kind}"), &pem)))
    }
}

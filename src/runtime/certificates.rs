//! From PEM files to the server's configuration of rustls.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::StartError;

/// PEM files.
#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The authorities whose client certificates are accepted.
    pub client_authorities: Option<PathBuf>,
    pub require_client_certificate: bool,
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> StartError {
    StartError::new(format!("cannot use {} for TLS: {cause}", path.display()), "It must be a readable PEM file")
}

/// At least one.
pub fn read_certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(io::Error::other)?;
    if found.is_empty() { Err(io::Error::other("it holds no certificate in PEM")) } else { Ok(found) }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is far smaller to build than aws-lc")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

impl TlsFiles {
    pub(super) fn load(&self) -> Result<Arc<ServerConfig>, StartError> {
        let provider = crypto_provider();
        let certificates = |path: &Path| read_certificates(path).map_err(|error| unusable(path, error));
        let verifier = match &self.client_authorities {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                certificates(path)?
                    .into_iter()
                    .try_for_each(|authority| roots.add(authority))
                    .map_err(|error| unusable(path, error))?;
                let required = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                let verifier =
                    if self.require_client_certificate { required } else { required.allow_unauthenticated() };
                verifier.build().map_err(|error| unusable(path, error))?
            }
        };
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|error| unusable(&self.key, error))?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .with_client_cert_verifier(verifier)
            .with_single_cert(certificates(&self.certificate)?, key);
        config.map(Arc::new).map_err(|error| {
            let (certificate, key) = (self.certificate.display(), self.key.display());
            StartError::new(
                format!("cannot use {certificate} with {key} for TLS: {error}"),
                "The key must be that of the first certificate",
            )
        })
    }
}

//! Whom a command trusts over TLS, and what it shows of itself: the same for HTTPS and for AMQP.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::failure::{Failure, Outcome};
use crate::runtime::{crypto_provider, read_certificates};

/// The files for TLS.
#[derive(clap::Args)]
pub(super) struct Trust {
    /// The authorities to trust for HTTPS, in PEM [default: the system's]
    #[arg(long, env = "SHARDMQ_CA_FILE", value_name = "FILE", global = true)]
    pub ca_file: Option<PathBuf>,

    /// A client certificate and its key, in one PEM file, for a broker that requires one
    #[arg(long, env = "SHARDMQ_IDENTITY_FILE", value_name = "FILE", global = true)]
    pub identity_file: Option<PathBuf>,
}

impl Trust {
    /// ureq takes no configuration of rustls's, only the parts in types of its own.
    pub fn for_https(&self) -> Outcome<TlsConfig> {
        let convert = |list: Vec<CertificateDer<'_>>| -> Vec<_> {
            list.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
        };
        let identity = |path: &Path| -> Outcome<_> {
            let pem = std::fs::read(path).map_err(|error| Failure::of_file(path, error))?;
            let key = PrivateKey::from_pem(&pem).map_err(|error| Failure::of_file(path, error))?;
            Ok(ClientCert::new_with_certs(&convert(certificates(path)?), key))
        };
        Ok(TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crypto_provider())
            .root_certs(RootCerts::new_with_certs(&convert(self.authorities()?)))
            .client_cert(self.identity_file.as_deref().map(identity).transpose()?)
            .build())
    }

    pub fn for_amqp(&self) -> Outcome<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.authorities()?);
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .with_root_certificates(roots);
        let Some(path) = &self.identity_file else { return Ok(builder.with_no_client_auth().into()) };
        let key = PrivateKeyDer::from_pem_file(path).map_err(|error| Failure::of_file(path, error))?;
        let config = builder.with_client_auth_cert(certificates(path)?, key);
        config.map(Arc::new).map_err(|error| Failure::of_file(path, error))
    }

    fn authorities(&self) -> Outcome<Vec<CertificateDer<'static>>> {
        self.ca_file.as_deref().map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
    }
}

fn certificates(path: &Path) -> Outcome<Vec<CertificateDer<'static>>> {
    read_certificates(path).map_err(|error| Failure::of_file(path, error))
}

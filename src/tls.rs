//! The certificate that a server presents: its own, which others pin, or its institution's.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dunlin_common::shelf::Shelf;
use dunlin_common::{Error, Result};
use dunlin_store::Folder;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

use crate::home::{is_private, make_private};

const OWN_CERTIFICATE: &str = "certificate.pem";
const OWN_KEY: &str = "certificate.key";

/// PEM files: the chain, with the server's certificate first, and its key.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Certificate {
    /// Made the first time, and kept through every change of address, because it is pinned.
    pub fn own(home: &Path, host: &str) -> Result<Self> {
        let own = Self { certificate: home.join(OWN_CERTIFICATE), key: home.join(OWN_KEY) };
        if !own.certificate.exists() {
            let made = rcgen::generate_simple_self_signed([host.to_owned()])
                .map_err(|error| Error::invalid(format!("no certificate can be made for {host:?}: {error}")))?;
            let folder = Folder::open(home)?;
            folder.put(OWN_KEY, made.signing_key.serialize_pem().as_bytes())?;
            folder.put(OWN_CERTIFICATE, made.cert.pem().as_bytes())?;
        }
        make_private(&own.key)?;
        Ok(own)
    }

    pub fn fingerprint(&self) -> Result<[u8; 32]> {
        let first = CertificateDer::from_pem_file(&self.certificate).map_err(unreadable(&self.certificate))?;
        Ok(dunlin_client::fingerprint(&first))
    }

    pub fn server(&self) -> Result<Arc<ServerConfig>> {
        let chain = CertificateDer::pem_file_iter(&self.certificate).and_then(Iterator::collect);
        let chain = chain.map_err(unreadable(&self.certificate))?;
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(unreadable(&self.key))?;
        // An institution's key may serve other programs too, so its mode is not Dunlin's to change.
        if !is_private(&fs::metadata(&self.key)?) {
            return Err(Error::invalid("this key can be read by other users")
                .in_file(self.key.display())
                .remedy("`chmod 600` it, or name a copy that only this user can read"));
        }
        let server = ServerConfig::builder_with_provider(dunlin_client::cryptography())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        server.map(Arc::new).map_err(|error| {
            Error::invalid(format!("this certificate cannot be served with {}: {error}", self.key.display()))
                .in_file(self.certificate.display())
                .remedy("name the key that the certificate was issued for")
        })
    }
}

fn unreadable(path: &Path) -> impl Fn(rustls::pki_types::pem::Error) -> Error {
    move |error| Error::invalid(format!("cannot be read as PEM: {error}")).in_file(path.display())
}

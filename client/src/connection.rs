//! Opens connections that a token may be sent on: TLS to the right certificate, or loopback.

use std::io::{self, Read, Write};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
    StreamOwned,
};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, TcpConnector, Transport, TransportAdapter,
};

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
pub fn cryptography() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

/// What a certificate is pinned by: the SHA-256 of its DER.
pub fn fingerprint(certificate: &[u8]) -> [u8; 32] {
    ring::digest::digest(&ring::digest::SHA256, certificate).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

/// Why a server that may well be running was sent nothing.
#[derive(Debug)]
pub enum Distrust {
    Unencrypted,
    Certificate(CertificateError),
}

impl std::fmt::Display for Distrust {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unencrypted => f.write_str("it is not on loopback, and http:// is not encrypted"),
            Self::Certificate(CertificateError::ApplicationVerificationFailure) => {
                f.write_str("its certificate is not the one that was pinned")
            }
            Self::Certificate(why) => write!(f, "this machine's root certificates do not vouch for it ({why})"),
        }
    }
}

impl std::error::Error for Distrust {}

impl From<Distrust> for ureq::Error {
    fn from(distrust: Distrust) -> Self {
        Self::Other(Box::new(distrust))
    }
}

#[derive(Debug)]
pub struct Cautious {
    pub pin: Option<String>,
}

impl Cautious {
    fn start_tls(&self, host: &str) -> Result<ClientConnection, rustls::Error> {
        let provider = cryptography();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = match self.pin.clone() {
            Some(pin) => builder.dangerous().with_custom_certificate_verifier(Arc::new(Pinned { pin, algorithms })),
            None => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                builder.with_root_certificates(roots)
            }
        };
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = name.map_err(|error| rustls::Error::General(error.to_string()))?;
        ClientConnection::new(Arc::new(builder.with_no_client_auth()), name)
    }
}

impl Connector for Cautious {
    type Out = Box<dyn Transport>;

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<Self::Out>, ureq::Error> {
        if !details.needs_tls() && !details.addrs.iter().all(|address| address.ip().to_canonical().is_loopback()) {
            return Err(Distrust::Unencrypted.into());
        }
        let Some(socket) = TcpConnector::default().connect(details, None::<()>)? else { return Ok(None) };
        if !details.needs_tls() {
            return Ok(Some(socket.boxed()));
        }
        let mut socket = TransportAdapter::new(socket.boxed(), details.current_time.clone());
        socket.set_timeout(details.timeout);
        let mut tls = self.start_tls(details.uri.host().unwrap_or_default()).map_err(io::Error::other)?;
        tls.complete_io(&mut socket).map_err(|error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(why)) => Distrust::Certificate(why.clone()).into(),
            _ => ureq::Error::from(error),
        })?;
        let buffers = LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Box::new(Encrypted { stream: StreamOwned::new(tls, socket), buffers })))
    }
}

/// Accepts one certificate, under any name and on any date, so that a server can move.
#[derive(Debug)]
struct Pinned {
    pin: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if hex::encode(fingerprint(certificate)).eq_ignore_ascii_case(&self.pin) {
            return Ok(ServerCertVerified::assertion());
        }
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

struct Encrypted {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl std::fmt::Debug for Encrypted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.stream.sock.get_ref().fmt(f)
    }
}

impl Transport for Encrypted {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        self.stream.write_all(&self.buffers.output()[..amount])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let count = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(count);
        Ok(count != 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

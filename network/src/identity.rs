//! A server's key pair, and the signatures that it makes.

use dunlin_common::{Digest, Error, Result, ServerId, codec};
use libp2p::PeerId;
use libp2p::identity::{Keypair, PublicKey, ed25519};
use serde::{Deserialize, Serialize};

/// An Ed25519 key pair.
#[derive(Clone)]
pub struct Identity(ed25519::Keypair);

impl Identity {
    pub fn generate() -> Self {
        Self(ed25519::Keypair::generate())
    }

    /// The secret key.
    pub fn to_bytes(&self) -> [u8; 32] {
        self.0.secret().as_ref().try_into().expect("an Ed25519 secret has 32 bytes")
    }

    pub fn from_bytes(secret: &[u8]) -> Result<Self> {
        let key = ed25519::SecretKey::try_from_bytes(secret.to_vec()).map_err(|_| {
            Error::invalid(format!("a server's key has 32 bytes, and this has {}", secret.len()))
                .remedy("restore it from a backup")
        })?;
        Ok(Self(key.into()))
    }

    pub fn id(&self) -> ServerId {
        ServerId(self.0.public().to_bytes())
    }

    pub(crate) fn keypair(&self) -> Keypair {
        self.0.clone().into()
    }

    pub(crate) fn peer_id(&self) -> PeerId {
        PublicKey::from(self.0.public()).to_peer_id()
    }

    /// `claim` starts with a label, so that a signature made for one purpose serves no other.
    pub(crate) fn sign(&self, claim: &impl Serialize) -> Signature {
        let bytes = self.0.sign(&codec::encode(claim));
        Signature(bytes.as_chunks().0.try_into().expect("an Ed25519 signature has 64 bytes"))
    }
}

/// In two halves, because serde's arrays end at 32.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature(pub dunlin_common::transport::Signature);

impl Identity {
    /// For a role's claims, which can never be taken for the network's own.
    pub fn sign_for_role(&self, claim: Digest) -> dunlin_common::transport::Signature {
        self.sign(&(ROLE_CLAIM, claim)).0
    }
}

const ROLE_CLAIM: &str = "dunlin role claim";

impl Signature {
    pub fn is_for_role(&self, signer: ServerId, claim: Digest) -> bool {
        self.is_by(signer, &(ROLE_CLAIM, claim))
    }

    pub fn is_by(&self, signer: ServerId, claim: &impl Serialize) -> bool {
        ed25519::PublicKey::try_from_bytes(&signer.0)
            .is_ok_and(|key| key.verify(&codec::encode(claim), self.0.as_flattened()))
    }
}

pub fn peer_id(server: ServerId) -> Result<PeerId> {
    let key = ed25519::PublicKey::try_from_bytes(&server.0);
    Ok(PublicKey::from(key.map_err(|_| Error::invalid(format!("{server} is not a server's key")))?).to_peer_id())
}

/// libp2p keeps a key as short as Ed25519's whole inside the peer's id. `None` for any other kind.
pub fn server_id(peer: PeerId) -> Option<ServerId> {
    let key = PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?;
    Some(ServerId(key.try_into_ed25519().ok()?.to_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_survives_storage_and_a_cut_one_is_refused() {
        let identity = Identity::generate();
        assert_eq!(Identity::from_bytes(&identity.to_bytes()).unwrap().id(), identity.id());
        assert!(Identity::from_bytes(&identity.to_bytes()[..31]).is_err());
    }
}

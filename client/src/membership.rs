//! Who is in the federation.

use dunlin_common::Result;
use dunlin_common::api::{AddPeer, Block, Checkup, Invitation, Invite, Join, Joined, Left, Named, Peer, Ruled};

use crate::Client;

impl Client {
    pub fn peers(&self) -> Result<Vec<Peer>> {
        self.get("/api/peers")
    }

    /// Gives all the peers, with any that were learnt from the one at `url`.
    pub fn add_peer(&self, url: &str) -> Result<Vec<Peer>> {
        self.post("/api/peers", &AddPeer { url: url.into() })
    }

    pub fn invite(&self, same_site: bool) -> Result<Invitation> {
        self.post("/api/tickets", &Invite { same_site })
    }

    pub fn join(&self, join: &Join) -> Result<Joined> {
        self.post("/api/join", join)
    }

    pub fn leave(&self) -> Result<Left> {
        self.post("/api/leave", &())
    }

    pub fn blocked(&self) -> Result<Vec<Named>> {
        self.get("/api/blocks")
    }

    pub fn block(&self, block: &Block) -> Result<Ruled> {
        self.post("/api/blocks", block)
    }

    pub fn doctor(&self) -> Result<Vec<Checkup>> {
        self.get("/api/doctor")
    }
}

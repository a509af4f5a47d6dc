//! Who is in the federation.

use dunlin_common::Result;
use dunlin_common::api::{Join, Joined, Peer, Ticket};

use crate::Client;

impl Client {
    pub fn peers(&self) -> Result<Vec<Peer>> {
        self.get("/api/peers")
    }

    pub fn invite(&self) -> Result<Ticket> {
        self.post("/api/tickets", &())
    }

    pub fn join(&self, join: &Join) -> Result<Joined> {
        self.post("/api/join", join)
    }
}

//! Data sets and functions.

use dunlin_common::Result;
use dunlin_common::api::{Dataset, FunctionEntry, Publication};

use crate::Client;

impl Client {
    pub fn publish(&self, publication: &Publication) -> Result<Dataset> {
        self.post("/api/datasets", publication)
    }

    pub fn datasets(&self) -> Result<Vec<Dataset>> {
        self.get("/api/datasets")
    }

    pub fn functions(&self) -> Result<Vec<FunctionEntry>> {
        self.get("/api/functions")
    }
}

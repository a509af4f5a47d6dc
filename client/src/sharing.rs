//! Data sets and functions.

use dunlin_common::Result;
use dunlin_common::api::{AccessChange, Dataset, FunctionChange, FunctionEntry, Publication, Shared, Unpublication};

use crate::Client;

impl Client {
    pub fn publish(&self, publication: &Publication) -> Result<Dataset> {
        self.post("/api/datasets", publication)
    }

    pub fn unpublish(&self, unpublication: &Unpublication) -> Result<()> {
        self.post("/api/unpublish", unpublication)
    }

    pub fn datasets(&self) -> Result<Vec<Dataset>> {
        self.get("/api/datasets")
    }

    pub fn access(&self) -> Result<Vec<Shared>> {
        self.get("/api/access")
    }

    pub fn change_access(&self, change: &AccessChange) -> Result<Shared> {
        self.post("/api/access", change)
    }

    pub fn functions(&self) -> Result<Vec<FunctionEntry>> {
        self.get("/api/functions")
    }

    pub fn change_function(&self, change: &FunctionChange) -> Result<Shared> {
        self.post("/api/functions", change)
    }
}

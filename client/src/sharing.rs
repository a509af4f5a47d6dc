//! Data sets and functions.

use dunlin_common::Result;
use dunlin_common::api::{
    AccessChange, Dataset, DatasetDescription, FunctionChange, FunctionEntry, Indexing, Publication, Shared,
    Unpublication,
};

use crate::Client;

impl Client {
    pub fn publish(&self, publication: &Publication) -> Result<DatasetDescription> {
        self.post("/api/datasets", publication)
    }

    /// How far `publish` has got, while it reads the files.
    pub fn indexing(&self, name: &str) -> Result<Option<Indexing>> {
        self.parse(self.call(self.agent.get(self.at("/api/indexing")).query("name", name))?)
    }

    /// Gives the files that were withdrawn as vanished.
    pub fn unpublish(&self, unpublication: &Unpublication) -> Result<Vec<String>> {
        self.post("/api/unpublish", unpublication)
    }

    pub fn datasets(&self) -> Result<Vec<Dataset>> {
        self.get("/api/datasets")
    }

    pub fn dataset(&self, name: &str) -> Result<DatasetDescription> {
        self.parse(self.call(self.agent.get(self.at("/api/dataset")).query("name", name))?)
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

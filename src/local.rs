//! Runs on local files: a federation of one, in this process, with no socket and nothing kept.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use dunlin_common::access::ADMIN;
use dunlin_common::api::{FunctionEntry, Preview, Publication, Run, Submission};
use dunlin_common::shelf::MemoryShelf;
use dunlin_common::transport::{Handler, Member, Role, Transport};
use dunlin_common::{Error, Result, RunId, ServerId};
use dunlin_processor::Compute;
use dunlin_store::Format;
use futures::future::BoxFuture;
use tokio::runtime::Runtime;

use crate::roles::{self, Roles};

pub struct Local {
    runtime: Runtime,
    roles: Roles,
}

#[derive(Default)]
struct InProcess(OnceLock<Arc<dyn Handler>>);

impl Transport for InProcess {
    fn me(&self) -> Member {
        let (id, name) = (ServerId([0; 32]), String::from("local"));
        Member {
            id,
            site: id,
            site_name: name.clone(),
            name,
            url: "memory://local".into(),
            roles: Role::ALL.into(),
            stamp: 0,
            alive: true,
        }
    }

    fn members(&self) -> Vec<Member> {
        vec![self.me()]
    }

    fn call(&self, _: ServerId, request: Vec<u8>) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(async move {
            let handler = self.0.get().ok_or_else(|| Error::internal("the roles are not ready"))?;
            tokio::spawn(handler.clone().handle(self.me(), request))
                .await
                .map_err(|error| Error::internal(error.to_string()))
        })
    }
}

impl Local {
    pub fn start() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let transport = Arc::new(InProcess::default());
        let (roles, handler) =
            roles::assemble(transport.clone(), |_| Ok(Arc::new(MemoryShelf::default())), Compute::pool)?;
        transport.0.get_or_init(|| handler);
        Ok(Self { runtime, roles })
    }

    /// Indexes files, and gives the name by which a run finds them.
    pub fn publish(&self, publication: Publication) -> Result<String> {
        self.runtime.block_on(dunlin_web::publish(&self.roles, ADMIN, publication))
    }

    pub fn plan(&self, submission: &Submission) -> Result<Preview> {
        self.runtime.block_on(self.roles.coordinator()?.preview(ADMIN, submission))
    }

    pub fn run(&self, id: RunId, submission: Submission) -> Result<Run> {
        let coordinator = self.roles.coordinator()?;
        self.runtime.block_on(async {
            coordinator.submit(ADMIN, id, submission).await?;
            coordinator.wait(ADMIN, id, Duration::MAX).await
        })
    }

    pub fn render(&self, uri: &str, format: Format) -> Result<Vec<u8>> {
        self.runtime.block_on(self.roles.render(ADMIN, uri.parse()?, format))
    }

    pub fn functions(&self) -> Vec<FunctionEntry> {
        self.runtime.block_on(self.roles.catalogue.functions())
    }
}

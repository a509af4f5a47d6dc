//! The processors' service descriptions, which differ from user to user.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_common::api::FunctionEntry;
use dunlin_common::message::ProcessorRequest;
use dunlin_common::services::Services;
use dunlin_common::transport::{Member, Role};
use dunlin_common::{Digest, Error, Result, naming};
use futures::future::join_all;

use super::{Catalogue, PATIENCE, promptly};

impl Catalogue {
    /// A processor's `services.xml` as it stands now. The text travels only when it has changed.
    pub async fn services(&self, processor: &Member, user: &str) -> Result<Arc<Services>> {
        let known = self.services.lock().get(&processor.id).cloned();
        let request =
            ProcessorRequest::Services { user: user.into(), known: known.as_ref().map(|(digest, _)| *digest) };
        let Some(xml) = self.transport.insist::<_, Option<String>>(processor.id, &request, PATIENCE).await? else {
            return known
                .map(|(_, services)| services)
                .ok_or_else(|| Error::invalid("a processor sent no description"));
        };
        let services = Arc::new(Services::from_xml(&xml).map_err(|error| error.at_site(&processor.site_name))?);
        self.services.lock().insert(processor.id, (Digest::of(xml.as_bytes()), services.clone()));
        Ok(services)
    }

    /// What the processors that answer offer the user.
    pub async fn functions(&self, user: &str) -> Vec<FunctionEntry> {
        let (processors, members) = (self.playing(Role::Processor), self.transport.members());
        let documents =
            join_all(processors.iter().map(|processor| promptly(processor, self.services(processor, user)))).await;
        let mut entries: BTreeMap<String, FunctionEntry> = BTreeMap::new();
        for (processor, services) in processors.iter().zip(documents) {
            let site = naming::site_label(&members, processor.site);
            for function in services.iter().flat_map(|services| &services.functions) {
                let entry = entries.entry(function.full_name()).or_insert_with(|| FunctionEntry {
                    name: function.name.clone(),
                    namespace: function.namespace.clone(),
                    signature: function.signature(),
                    summary: function.summary.clone(),
                    uri: format!("{}/functions/{}/{}", processor.url, function.namespace, function.name),
                    sites: Vec::new(),
                });
                if !entry.sites.contains(&site) {
                    entry.sites.push(site.clone());
                }
            }
        }
        entries.into_values().collect()
    }
}

//! Publishing data, changing who may use it, and taking it back.

use std::sync::Arc;

use dunlin_common::access::Rule;
use dunlin_common::api::{AccessChange, Publication, Shared};
use dunlin_common::ids::{self, DataId, DataUri};
use dunlin_common::task::blocking;
use dunlin_common::transport::Role;
use dunlin_common::{DatasetId, Digest, Error, Result, naming, text};
use dunlin_coordinator::{Names, Part};
use dunlin_store::{Selection, Store};

use crate::Roles;

/// The store indexes the files, the coordinator's rules check that they could fit together, and
/// only then does anything change. Returns the data set's URI.
pub async fn publish(roles: &Roles, user: &str, publication: Publication) -> Result<String> {
    let Publication { name, files, options, allow, contributors, check } = publication;
    let store = roles.store()?;
    let (me, members) = (roles.transport.me(), roles.transport.members());
    let (allow, contributors) = (Rule::parse(&allow, &members)?, Rule::parse(&contributors, &members)?);
    let own_name = match name.split_once('/') {
        Some((site, name)) => naming::means(site, &me.site_name, me.site).then_some(name),
        None => Some(&*name),
    };
    let dataset = match own_name {
        Some(name) => {
            ids::check_name("data set", name)?;
            if roles.catalogue.names_an_output(name, user).await {
                return Err(Error::invalid(format!("a run's output is published as `{name}` at this site"))
                    .remedy(format!("choose another name, or `dunlin unpublish {name}` at its coordinator")));
            }
            roles
                .catalogue
                .at_own_site(name, user)
                .await?
                .unwrap_or_else(|| DatasetId { owner: me.id, name: name.into() })
        }
        None => roles.catalogue.identify(&name, user).await?,
    };
    options.along.iter().try_for_each(|dim| {
        if dim.trim().is_empty() { Err(Error::invalid("`--along` needs a dimension's name")) } else { Ok(()) }
    })?;

    let (server, site, indexer) = (me.id, me.site_name.clone(), store.clone());
    let indexed = blocking(move || {
        let indexed = indexer.index(&name, &Selection { pattern: files, options }, check)?;
        dunlin_coordinator::check_part(Part {
            server,
            site,
            digest: Digest::of(&[]),
            listing: Arc::new(indexed.listing()),
        })?;
        Ok(indexed)
    });
    let indexed = indexed.await.map_err(|error| error.at_site(&me.site_name))?;
    let uri = DataUri { url: roles.catalogue.member(dataset.owner)?.url, id: DataId::Dataset(dataset.name.clone()) };
    store.publish(user, dataset, indexed, allow, contributors).await?;
    Ok(uri.to_string())
}

impl Roles {
    pub fn store(&self) -> Result<&Arc<Store>> {
        self.store.as_ref().ok_or_else(|| self.lacks(Role::Store))
    }

    /// This server's parts and published outputs, and their rules.
    pub fn shared(&self) -> Vec<(DatasetId, Shared)> {
        let (me, members) = (self.transport.me(), self.transport.members());
        let describe = |(dataset, allow, contributors): (DatasetId, Rule, Rule)| {
            let (name, allow) = (naming::dataset_label(&members, &dataset), allow.words(&members));
            let shared = Shared {
                name,
                allow,
                contributors: (dataset.owner == me.id).then(|| contributors.words(&members)),
                grace_seconds: None,
            };
            (dataset, shared)
        };
        let outputs = self.coordinator.iter().flat_map(|coordinator| coordinator.names.all());
        let outputs = outputs.map(|(name, output)| (DatasetId { owner: me.id, name }, output.allow, Rule::default()));
        self.store.iter().flat_map(|store| store.rules()).chain(outputs).map(describe).collect()
    }

    /// Where the data set is listed, if it is a run's output.
    fn names_with(&self, dataset: &DatasetId) -> Option<&Names> {
        let names = &self.coordinator.as_ref()?.names;
        (dataset.owner == self.transport.me().id && names.all().contains_key(&dataset.name)).then_some(names)
    }

    /// The one of this server's parts that a name means. No other server need be up for that.
    fn own_part(&self, name: &str) -> Result<(DatasetId, Shared)> {
        let (mut named, others): (Vec<_>, Vec<_>) =
            self.shared().into_iter().partition(|(dataset, shared)| dataset.name == name || shared.name == name);
        let names =
            |parts: &[(DatasetId, Shared)]| parts.iter().map(|(_, shared)| shared.name.clone()).collect::<Vec<_>>();
        match named.len() {
            0 => Err(Error::not_found(format!("this server has published no part of `{name}`"))
                .remedy(text::choose_from(name, "data sets with a part here", &names(&others)))),
            1 => Ok(named.remove(0)),
            _ => Err(Error::invalid(format!("`{name}` could mean {}", names(&named).join(" or ")))
                .remedy("give the full name")),
        }
    }

    pub async fn change_access(&self, AccessChange { name, allow, contributors }: AccessChange) -> Result<Shared> {
        let ((dataset, shared), members) = (self.own_part(&name)?, self.transport.members());
        if contributors.is_some() && shared.contributors.is_none() {
            return Err(Error::invalid(format!("only its owner can say who contributes to {}", shared.name))
                .remedy("leave `--contributors` out"));
        }
        let parse = |words: Option<Vec<String>>| words.map(|words| Rule::parse(&words, &members)).transpose();
        match (self.names_with(&dataset), parse(allow)?, parse(contributors)?) {
            (Some(_), _, Some(_)) => {
                return Err(Error::invalid("nobody can add to a run's output").remedy("leave `--contributors` out"));
            }
            (Some(_), None, None) => {}
            (Some(names), allow, None) => names.change(&dataset.name, allow)?,
            (None, allow, contributors) => self.store()?.set_rules(&dataset, allow, contributors).await?,
        }
        Ok(self.own_part(&shared.name)?.1)
    }

    pub async fn withdraw_lost(&self, name: &str) -> Result<Vec<String>> {
        self.store()?.withdraw_lost(&self.own_part(name)?.0).await
    }

    pub async fn unpublish(&self, user: &str, name: &str, part: Option<String>) -> Result<()> {
        let (dataset, shared) = self.own_part(name)?;
        if let Some(names) = self.names_with(&dataset).filter(|_| part.is_none()) {
            return names.change(&dataset.name, None);
        }
        let store = self.store()?;
        let Some(part) = part else { return store.unpublish(user, &dataset).await };
        // A server that has left or is blocked has no name here any more, only its key.
        let (members, contributors) = (self.transport.members(), store.contributors(&dataset));
        let named = contributors
            .iter()
            .find(|server| server.to_string() == part)
            .copied()
            .or_else(|| naming::find_server(&members, &part).ok());
        let server = named.filter(|server| contributors.contains(server)).ok_or_else(|| {
            let label = |&server| {
                if self.transport.member(server).is_some() {
                    naming::server_label(&members, server)
                } else {
                    server.to_string()
                }
            };
            Error::not_found(format!("this server lists no part of {} from `{part}`", shared.name)).remedy(
                text::choose_from(
                    &part,
                    "other servers with a part",
                    &contributors.iter().map(label).collect::<Vec<_>>(),
                ),
            )
        })?;
        store.strike_off(&dataset, server)
    }

    /// Takes this server's parts out of others' data sets, and says which owners could not be told.
    pub async fn withdraw_all(&self, user: &str) -> Vec<Error> {
        let (Some(store), mut failures) = (&self.store, Vec::new()) else { return Vec::new() };
        for (dataset, shared) in self.shared().into_iter().filter(|(_, shared)| shared.contributors.is_none()) {
            let remedy =
                format!("ask its admin for `dunlin unpublish {} --part {}`", shared.name, self.transport.me().id);
            failures.extend(
                store
                    .unpublish(user, &dataset)
                    .await
                    .err()
                    .map(|error| Error::new(error.kind(), error.message()).remedy(remedy)),
            );
        }
        failures
    }
}

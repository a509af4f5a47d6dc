//! Publishing: the store indexes the files, the coordinator's rules check that they could fit
//! together, and only then does anything change.

use std::sync::Arc;

use dunlin_common::access::{Grantee, Rule};
use dunlin_common::api::Publication;
use dunlin_common::ids::{self, DataId, DataUri};
use dunlin_common::transport::{Member, Role};
use dunlin_common::{DatasetId, Digest, Error, Result, text};
use dunlin_coordinator::Part;
use dunlin_store::Selection;

use crate::{Roles, blocking};

/// Returns the data set's URI.
pub async fn publish(roles: &Roles, user: &str, publication: Publication) -> Result<String> {
    let Publication { name, files, along, as_set, allow, contributors } = publication;
    let store = roles.store.as_ref().ok_or_else(|| roles.lacks(Role::Store))?;
    let (me, members) = (roles.transport.me(), roles.transport.members());
    let (allow, contributors) = (rule(&allow, &members)?, rule(&contributors, &members)?);
    let own_name = name.strip_prefix(&format!("{}/", me.site_name)).or(Some(&*name).filter(|name| !name.contains('/')));
    let dataset = match own_name {
        Some(name) => ids::check_name("data set", name).map(|()| DatasetId { owner: me.id, name: name.into() })?,
        None => roles.catalogue.identify(&name, user).await?,
    };
    if dataset.owner != me.id && contributors != Rule::default() {
        return Err(Error::invalid(format!("only its owner can say who contributes to {name}"))
            .remedy("leave `--contributors` out"));
    }
    along.iter().try_for_each(|dim| {
        if dim.trim().is_empty() { Err(Error::invalid("`--along` needs a dimension's name")) } else { Ok(()) }
    })?;

    let (server, site) = (me.id, me.site_name.clone());
    let indexed = blocking(move || {
        let indexed = dunlin_store::index(&Selection { pattern: files, along, as_set })?;
        dunlin_coordinator::check_part(Part {
            server,
            site,
            digest: Digest::of(&[]),
            listing: Arc::new(indexed.listing().clone()),
        })?;
        Ok(indexed)
    });
    let indexed = indexed.await.map_err(|error| error.at_site(&me.site_name))?;
    let uri = DataUri { url: roles.catalogue.member(dataset.owner)?.url, id: DataId::Dataset(dataset.name.clone()) };
    store.publish(user, dataset, indexed, allow, contributors).await?;
    Ok(uri.to_string())
}

/// Binds `federation`, `SITE` and `USER@SITE` to the keys that those names have now.
fn rule(grantees: &[String], members: &[Member]) -> Result<Rule> {
    let grantee = |text: &String| {
        if text == "federation" {
            return Ok(Grantee::Federation);
        }
        let (user, site) = text.split_once('@').map_or((None, &**text), |(user, site)| (Some(user), site));
        let named: Vec<&Member> =
            members.iter().filter(|member| member.site_name == site || member.site.to_string() == site).collect();
        match named[..] {
            [member] => Ok(user.map_or(Grantee::Site(member.site), |user| Grantee::User(member.user(user)))),
            [] => {
                let known: Vec<&str> = members.iter().map(|member| &*member.site_name).chain(["federation"]).collect();
                Err(Error::not_found(format!("there is no site `{site}` in this federation"))
                    .remedy(text::choose_from(site, "choices", &known)))
            }
            _ => {
                let keys: Vec<String> =
                    named.iter().map(|member| format!("{} at {}", member.site, member.url)).collect();
                Err(Error::invalid(format!("several sites are called `{site}`"))
                    .remedy(format!("give the key instead: {}", text::list(&keys))))
            }
        }
    };
    grantees.iter().map(grantee).collect::<Result<_>>().map(Rule)
}

//! Names are labels that anyone may take, so two servers or sites can share one. Each is then
//! told apart as `NAME~KEY`, with the start of its key.

use crate::transport::Member;
use crate::{DatasetId, Error, Result, ServerId, text};

/// Too many for anyone to make a key that starts as another's does.
const KEY_DIGITS: usize = 16;

type Named<'a> = (&'a str, ServerId);

fn qualified((name, key): Named<'_>) -> String {
    format!("{name}~{}", &key.to_string()[..KEY_DIGITS])
}

fn label<'a>(mut all: impl Iterator<Item = Named<'a>> + Clone, key: ServerId) -> String {
    match all.clone().find(|(_, other)| *other == key) {
        Some((name, _)) if !all.any(|(other_name, other)| other_name == name && other != key) => name.into(),
        found => qualified(found.unwrap_or(("unknown", key))),
    }
}

fn sites(members: &[Member]) -> impl Iterator<Item = Named<'_>> + Clone {
    members.iter().map(|member| (&*member.site_name, member.site))
}

fn servers(members: &[Member]) -> impl Iterator<Item = Named<'_>> + Clone {
    members.iter().map(|member| (&*member.name, member.id))
}

/// The shortest name that means this site alone.
pub fn site_label(members: &[Member], site: ServerId) -> String {
    label(sites(members), site)
}

pub fn server_label(members: &[Member], server: ServerId) -> String {
    label(servers(members), server)
}

/// `oxford/tas`
pub fn dataset_label(members: &[Member], dataset: &DatasetId) -> String {
    let site = members.iter().find(|member| member.id == dataset.owner).map_or(dataset.owner, |owner| owner.site);
    format!("{}/{}", site_label(members, site), dataset.name)
}

/// The labels of these servers' sites, each once, in order.
pub fn site_labels(members: &[Member], servers: &[ServerId]) -> Vec<String> {
    let sites =
        members.iter().filter(|member| servers.contains(&member.id)).map(|member| site_label(members, member.site));
    sites.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// Whether `text` is the name, the name with its key, or the whole key.
pub fn means(text: &str, name: &str, key: ServerId) -> bool {
    text == name || text == qualified((name, key)) || text == key.to_string()
}

fn find<'a>(all: impl Iterator<Item = Named<'a>> + Clone, what: &str, text: &str) -> Result<ServerId> {
    let mut named: Vec<Named<'_>> = all.clone().filter(|&(name, key)| means(text, name, key)).collect();
    named.sort_unstable();
    named.dedup();
    match named[..] {
        [(_, key)] => Ok(key),
        [] => {
            let mut known: Vec<String> = all.clone().map(|(_, key)| label(all.clone(), key)).collect();
            known.sort_unstable();
            known.dedup();
            Err(Error::not_found(format!("there is no {what} `{text}` in this federation")).remedy(text::choose_from(
                text,
                &format!("{what}s"),
                &known,
            )))
        }
        _ => {
            let candidates: Vec<String> = named.into_iter().map(qualified).collect();
            Err(Error::invalid(format!("`{text}` could mean the {what} {}", candidates.join(" or ")))
                .remedy("give one of those; `dunlin peers` shows which is which"))
        }
    }
}

pub fn find_site(members: &[Member], text: &str) -> Result<ServerId> {
    find(sites(members), "site", text)
}

pub fn find_server(members: &[Member], text: &str) -> Result<ServerId> {
    find(servers(members), "server", text)
}

//! A site's users, as each of its servers keeps them. Copies merge in any order to the same
//! result, with no clock: a removal or a revocation is never undone, and roles carry a counter.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dunlin_common::access::{ADMIN, Rank};
use dunlin_common::api::Account;
use dunlin_common::{Digest, Error, Result, ids, text};
use serde::{Deserialize, Serialize};

/// `None` is someone who was removed. Runs, outputs and other sites' rules know users by name, so
/// the name stays taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Directory(BTreeMap<String, Option<Person>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Person {
    rank: Rank,
    rank_changes: u64,
    /// Whether each is in force, by its hash.
    tokens: BTreeMap<Digest, bool>,
}

impl Directory {
    pub fn add(&mut self, name: &str, rank: Rank) -> Result<()> {
        ids::check_name("user", name)?;
        if name.eq_ignore_ascii_case(ADMIN) {
            return Err(Error::invalid("`admin` stands for a server's own token")
                .remedy("choose another name, and add `--role admin`"));
        }
        match self.0.get(name) {
            Some(Some(_)) => Err(Error::invalid(format!("there is a user {name} already"))
                .remedy(format!("`dunlin user link {name}` prints a fresh login link"))),
            Some(None) => Err(Error::invalid(format!("{name} was removed, and the name cannot be used again"))
                .remedy("choose another: results and other sites' rules may still name the former user")),
            None => {
                self.0.insert(name.into(), Some(Person { rank, rank_changes: 0, tokens: BTreeMap::new() }));
                Ok(())
            }
        }
    }

    pub fn set_rank(&mut self, name: &str, rank: Rank) -> Result<()> {
        let person = self.person(name)?;
        (person.rank, person.rank_changes) = (rank, person.rank_changes.saturating_add(1));
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Result<()> {
        self.rank(name)?;
        self.0.insert(name.into(), None);
        Ok(())
    }

    pub fn issue(&mut self, name: &str, token: Digest) -> Result<()> {
        self.person(name)?.tokens.entry(token).or_insert(true);
        Ok(())
    }

    /// Ends one token, or all.
    pub fn revoke(&mut self, name: &str, only: Option<Digest>) -> Result<()> {
        for (token, in_force) in &mut self.person(name)?.tokens {
            *in_force &= only.is_some_and(|only| only != *token);
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        for (name, theirs) in other.0 {
            match (self.0.entry(name).or_insert_with(|| theirs.clone()), theirs) {
                (Some(ours), Some(theirs)) => {
                    // Of two changes that did not know of each other, the one that grants less stands.
                    (ours.rank_changes, Reverse(ours.rank)) =
                        (ours.rank_changes, Reverse(ours.rank)).max((theirs.rank_changes, Reverse(theirs.rank)));
                    for (token, in_force) in theirs.tokens {
                        *ours.tokens.entry(token).or_insert(true) &= in_force;
                    }
                }
                (ours, _) => *ours = None,
            }
        }
    }

    pub fn holder(&self, token: Digest) -> Option<(&str, Rank)> {
        let found = self.present().find(|(_, person)| person.tokens.get(&token) == Some(&true));
        found.map(|(name, person)| (name, person.rank))
    }

    pub fn rank(&self, name: &str) -> Result<Rank> {
        self.0.get(name).and_then(Option::as_ref).map(|person| person.rank).ok_or_else(|| {
            let names: Vec<&str> = self.present().map(|(name, _)| name).collect();
            Error::not_found(format!("this site has no user {name:?}")).remedy(text::choose_from(name, "users", &names))
        })
    }

    pub fn was_removed(&self, name: &str) -> bool {
        self.0.get(name) == Some(&None)
    }

    pub fn accounts(&self) -> Vec<Account> {
        let account = |(name, person): (&str, &Person)| Account {
            name: name.into(),
            role: person.rank,
            logins: person.tokens.values().filter(|in_force| **in_force).count(),
        };
        self.present().map(account).collect()
    }

    fn present(&self) -> impl Iterator<Item = (&str, &Person)> {
        self.0.iter().filter_map(|(name, person)| Some((&**name, person.as_ref()?)))
    }

    fn person(&mut self, name: &str) -> Result<&mut Person> {
        self.rank(name)?;
        Ok(self.0.get_mut(name).and_then(Option::as_mut).expect("someone with a rank is present"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_agree_whatever_the_order_and_nothing_ended_comes_back() {
        for seed in 0..300 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let mut copies = vec![Directory::default(); 3];
            let (mut removed, mut revoked) = (Vec::new(), Vec::new());
            for _ in 0..40 {
                let (other, name) = (copies[rng.usize(..3)].clone(), ["a", "b", "c"][rng.usize(..3)]);
                let (copy, token) = (&mut copies[rng.usize(..3)], Digest::of(&[name.as_bytes()[0], rng.u8(..3)]));
                let rank = [Rank::Viewer, Rank::Operator, Rank::Admin][rng.usize(..3)];
                match rng.u8(..20) {
                    0 if copy.remove(name).is_ok() => removed.push(name),
                    1..4 if copy.holder(token).is_some() => {
                        copy.revoke(name, Some(token)).unwrap();
                        revoked.push(token);
                    }
                    4..8 => _ = copy.add(name, rank),
                    8..11 => _ = copy.set_rank(name, rank),
                    11..16 => _ = copy.issue(name, token),
                    _ => copy.merge(other),
                }
            }
            let merged = |order: &[usize]| {
                let mut all = Directory::default();
                order.iter().for_each(|&index| all.merge(copies[index].clone()));
                all
            };
            let all = merged(&[0, 1, 2]);
            assert_eq!(all, merged(&[2, 0, 2, 1, 0]), "seed {seed}");
            assert!(removed.iter().all(|name| all.was_removed(name)), "seed {seed}");
            assert!(revoked.iter().all(|token| all.holder(*token).is_none()), "seed {seed}");
        }
    }

    #[test]
    fn a_later_role_stands_and_a_tie_goes_to_the_lower() {
        let mut here = Directory::default();
        here.add("a", Rank::Viewer).unwrap();
        let mut there = here.clone();
        there.set_rank("a", Rank::Admin).unwrap();
        here.merge(there.clone());
        assert_eq!(here.rank("a"), Ok(Rank::Admin));
        here.set_rank("a", Rank::Operator).unwrap();
        there.set_rank("a", Rank::Researcher).unwrap();
        here.merge(there);
        assert_eq!(here.rank("a"), Ok(Rank::Researcher));
    }
}

//! Tickets: the line that an administrator passes on, and the inviter's account of them. No I/O.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use dunlin_common::{Digest, Error, Result, ServerId, codec};
use serde::{Deserialize, Serialize};

use crate::address;

const LIFE_HOURS: u64 = 24;
/// How long an expired ticket is remembered, so that its holder is told what is wrong with it.
const MEMORY_SECONDS: u64 = 30 * 24 * 3600;
const PREFIX: &str = "dunlin1-";
/// In plain sight, as whoever uses such a ticket shares all its data with the inviter's site.
const SAME_SITE_PREFIX: &str = "dunlin1-samesite-";
const CHECKSUM_BYTES: usize = 4;

pub type Secret = [u8; 16];

#[derive(PartialEq)]
pub struct Ticket {
    pub inviter: ServerId,
    pub secret: Secret,
    pub url: String,
    pub same_site: bool,
}

impl Ticket {
    /// What `bearer` shows in place of the secret: of no use to a relay that passes it on.
    pub fn proof(&self, bearer: ServerId) -> Digest {
        proof(Digest::of(&self.secret), self.same_site, bearer)
    }
}

fn proof(ticket: Digest, same_site: bool, bearer: ServerId) -> Digest {
    Digest::of(&codec::encode(&("dunlin ticket", ticket, same_site, bearer)))
}

fn checksum(body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let digest = Digest::of(body);
    std::array::from_fn(|index| digest.0[index])
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body = [&self.inviter.0[..], &self.secret, self.url.as_bytes()].concat();
        let prefix = if self.same_site { SAME_SITE_PREFIX } else { PREFIX };
        write!(f, "{prefix}{}{}", hex::encode(&body), hex::encode(checksum(&body)))
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            // Mail programs wrap long lines, so whitespace may be inside as well as round it.
            let text: String = text.split_whitespace().collect();
            let same_site = text.starts_with(SAME_SITE_PREFIX);
            let bytes = hex::decode(text.strip_prefix(if same_site { SAME_SITE_PREFIX } else { PREFIX })?).ok()?;
            let (body, _) = bytes.split_last_chunk().filter(|(body, sum)| **sum == checksum(body))?;
            let (inviter, rest) = body.split_first_chunk()?;
            let (secret, url) = rest.split_first_chunk()?;
            let url = str::from_utf8(url).ok().filter(|url| address::parse(url).is_ok())?;
            Some(Self { inviter: ServerId(*inviter), secret: *secret, url: url.into(), same_site })
        };
        read().ok_or_else(|| {
            Error::invalid("this ticket is damaged or incomplete")
                .remedy(format!("copy the whole line that `dunlin invite` printed, which starts with `{PREFIX}`"))
        })
    }
}

/// Why a ticket admits nobody.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Void {
    Used,
    Expired,
    Unknown,
}

impl From<Void> for Error {
    fn from(void: Void) -> Self {
        let message = match void {
            Void::Used => "this ticket has already been used".into(),
            Void::Expired => format!("this ticket has expired: a ticket lasts {LIFE_HOURS} hours"),
            Void::Unknown => "the inviter does not know this ticket, which may have expired long ago".into(),
        };
        Error::forbidden(message).remedy("ask a member to run `dunlin invite` for a new one")
    }
}

/// The tickets that this server has issued, by the hash of their secret. Times are Unix seconds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tickets(BTreeMap<Digest, Issued>);

#[derive(Clone, Serialize, Deserialize)]
struct Issued {
    expires: u64,
    same_site: bool,
    used_by: Option<ServerId>,
}

/// Who shows a ticket.
#[derive(Clone, Copy)]
pub struct Bearer {
    pub id: ServerId,
    pub proof: Digest,
    /// It does not count the inviter as a member. If it has used the ticket, the answer was lost.
    pub outside: bool,
}

impl Tickets {
    pub fn issue(&mut self, ticket: &Ticket, now: u64) {
        self.0.retain(|_, issued| now < issued.expires + MEMORY_SECONDS);
        let issued = Issued { expires: now + LIFE_HOURS * 3600, same_site: ticket.same_site, used_by: None };
        self.0.insert(Digest::of(&ticket.secret), issued);
    }

    /// Whether the ticket, which is good, is for this server's own site.
    pub fn check(&self, bearer: Bearer, now: u64) -> Result<bool, Void> {
        let issued = &self.0[&self.shown_by(bearer)?];
        match issued.used_by {
            Some(user) if user == bearer.id && bearer.outside => Ok(issued.same_site),
            Some(_) => Err(Void::Used),
            None if now >= issued.expires => Err(Void::Expired),
            None => Ok(issued.same_site),
        }
    }

    pub fn redeem(&mut self, bearer: Bearer, now: u64) -> Result<(), Void> {
        self.check(bearer, now)?;
        self.0.entry(self.shown_by(bearer)?).and_modify(|issued| issued.used_by = Some(bearer.id));
        Ok(())
    }

    fn shown_by(&self, bearer: Bearer) -> Result<Digest, Void> {
        let found = self.0.iter().find(|(key, issued)| proof(**key, issued.same_site, bearer.id) == bearer.proof);
        found.map(|(key, _)| *key).ok_or(Void::Unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 24 * 3600;

    fn ticket(secret: u8) -> Ticket {
        Ticket { inviter: ServerId([7; 32]), secret: [secret; 16], url: "http://[::1]:7000".into(), same_site: false }
    }

    fn bearer(key: u8, outside: bool) -> Bearer {
        let id = ServerId([key; 32]);
        Bearer { id, proof: ticket(1).proof(id), outside }
    }

    #[test]
    fn a_proof_serves_neither_another_bearer_nor_another_kind_of_ticket() {
        let mut tickets = Tickets::default();
        tickets.issue(&ticket(1), 0);
        let honest = bearer(1, true);
        assert_eq!(tickets.check(Bearer { id: ServerId([2; 32]), ..honest }, 0), Err(Void::Unknown));
        let proof = Ticket { same_site: true, ..ticket(1) }.proof(honest.id);
        assert_eq!(tickets.check(Bearer { proof, ..honest }, 0), Err(Void::Unknown));
    }

    #[test]
    fn whitespace_is_harmless_and_any_other_change_is_noticed() {
        let ticket = ticket(9);
        let text = ticket.to_string();
        assert!(text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'));
        assert!(format!(" \t{}\r\n{}\n", &text[..70], &text[70..]).parse::<Ticket>().unwrap() == ticket);
        for at in 0..text.len() {
            let other = if &text[at..=at] == "0" { "1" } else { "0" };
            assert!(format!("{}{other}{}", &text[..at], &text[at + 1..]).parse::<Ticket>().is_err(), "{at}");
            assert!(text[..at].parse::<Ticket>().is_err(), "{at}");
        }
    }

    #[test]
    fn a_ticket_expires_and_is_later_forgotten() {
        let mut tickets = Tickets::default();
        tickets.issue(&ticket(1), 0);
        assert_eq!(tickets.check(bearer(1, true), DAY - 1), Ok(false));
        assert_eq!(tickets.redeem(bearer(1, true), DAY), Err(Void::Expired));
        tickets.issue(&ticket(2), 31 * DAY);
        assert_eq!(tickets.check(bearer(1, true), 31 * DAY), Err(Void::Unknown));
    }

    #[test]
    fn only_a_user_that_lost_the_answer_may_use_a_ticket_again() {
        let mut tickets = Tickets::default();
        tickets.issue(&ticket(1), 0);
        assert_eq!(tickets.redeem(bearer(1, true), 0), Ok(()));
        assert_eq!(tickets.redeem(bearer(2, true), 0), Err(Void::Used));
        assert_eq!(tickets.redeem(bearer(1, false), 0), Err(Void::Used));
        assert_eq!(tickets.redeem(bearer(1, true), 0), Ok(()));
    }
}

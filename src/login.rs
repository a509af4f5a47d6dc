//! The home of someone who runs no server: their token, and the servers that it is good at.

use dunlin_client::Client;
use dunlin_common::api::{Endpoint, Login, LoginLink, Session, Spread};
use dunlin_common::shelf::Shelf;
use dunlin_common::{Error, Kind, Result, text};
use dunlin_store::Folder;

use crate::home::{Home, TOKEN, read_text};
use crate::show;

const LOGIN: &str = "login.toml";

impl Home {
    pub fn is_logged_in(&self) -> bool {
        self.folder.join(LOGIN).exists()
    }

    pub fn login(&self, link: &str) -> Result<Session> {
        let (server, redemption) = LoginLink::parse(link).ok_or_else(|| {
            Error::invalid("this is not a whole login link").remedy("copy all of what `dunlin user add` printed")
        })?;
        // The link works once, so whatever is wrong with the home has to be found first.
        if !self.is_logged_in() {
            self.check_unused()?;
        }
        let folder = Folder::open(&self.folder)?;
        let Login { token, session } = Client::new(&server, "").login(&redemption)?;
        self.remember(&session)?;
        folder.put(TOKEN, token.as_bytes())?;
        Ok(session)
    }

    pub fn logout(&self) -> Result<Spread> {
        if !self.is_logged_in() {
            return Err(Error::invalid("nobody has logged in here").in_file(self.folder.display()));
        }
        let spread = match self.client().and_then(|client| client.logout()) {
            Err(error) if error.kind() == Kind::Forbidden => {
                show::warn([error.message()]);
                Spread { untold: Vec::new() }
            }
            other => other?,
        };
        let folder = Folder::open(&self.folder)?;
        [TOKEN, LOGIN].iter().try_for_each(|name| folder.remove(name))?;
        Ok(spread)
    }

    /// The server that `--server` names; else the usual one or, if that is down, the site's next.
    pub(crate) fn users_client(&self) -> Result<Client> {
        let path = self.folder.join(LOGIN);
        let known: Session = toml::from_str(&read_text(&path)?)
            .map_err(|error| Error::invalid(error.message()).in_file(path.display()).remedy("log in again"))?;
        let (token, mut servers) = (self.token()?, known.servers.clone());
        let wanted = self.coordinator.as_deref();
        let (url, name) = (wanted.filter(|text| text.contains("://")), wanted.filter(|text| !text.contains("://")));
        if let Some(url) = url {
            // One of the site's servers has moved, and has to show a certificate that is known.
            servers.iter_mut().for_each(|server| server.url = url.trim_end_matches('/').into());
        }
        servers.sort_by_key(|server| Some(&*server.name) != name);
        let (answered, client, mut session) = first_to_answer(&servers, &token)?;

        let place = |server: &Endpoint| known.servers.iter().position(|old| old.name == server.name);
        session.servers.sort_by_key(|server| place(server).unwrap_or(usize::MAX));
        if session != known {
            show::warn(self.remember(&session).err());
        }
        match name.filter(|name| *name != answered.name) {
            Some(name) => Ok(Client::new(named(&session.servers, name)?, &token)),
            None => {
                if url.is_none() && *answered != servers[0] {
                    show::warn([format!("{} does not answer, so {} is being used", servers[0].name, answered.name)]);
                }
                let others = session.servers.iter().filter(|server| server.name != answered.name);
                Ok(client.with_others(others, &token))
            }
        }
    }

    fn remember(&self, session: &Session) -> Result<()> {
        let text = toml::to_string(session).map_err(|error| Error::internal(error.to_string()))?;
        Folder::open(&self.folder)?.put(LOGIN, text.as_bytes())
    }
}

fn first_to_answer<'a>(servers: &'a [Endpoint], token: &str) -> Result<(&'a Endpoint, Client, Session)> {
    let mut first_failure = None;
    for server in servers {
        let client = Client::new(server, token);
        match client.session() {
            Ok(session) => return Ok((server, client, session)),
            Err(error) if error.kind() == Kind::Forbidden => return Err(error),
            Err(error) => _ = first_failure.get_or_insert(error),
        }
    }
    Err(first_failure.unwrap_or_else(|| Error::invalid("no server is listed").in_file(LOGIN).remedy("log in again")))
}

fn named<'a>(servers: &'a [Endpoint], name: &str) -> Result<&'a Endpoint> {
    servers.iter().find(|server| server.name == name).ok_or_else(|| {
        let names: Vec<&str> = servers.iter().map(|server| &*server.name).collect();
        Error::not_found(format!("your site has no coordinator `{name}`")).remedy(text::choose_from(
            name,
            "coordinators",
            &names,
        ))
    })
}

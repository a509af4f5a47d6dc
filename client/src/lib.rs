//! A blocking client for the HTTP API, which the commands use.

mod connection;
mod failover;
mod membership;
mod people;
mod sharing;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::api::{Endpoint, Failure};
use dunlin_common::{Error, Kind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::typestate::{WithBody, WithoutBody};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::{Agent, Body, RequestBuilder};

use crate::connection::{Cautious, Distrust};
pub use crate::connection::{cryptography, fingerprint};
use crate::failover::Contact;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    url: String,
    authorization: String,
    /// The site's other coordinators, which can stand in for this one.
    others: Vec<Client>,
    contact: Arc<Contact>,
}

impl Client {
    pub fn new(server: &Endpoint, token: &str) -> Self {
        // A proxy from the environment, or a redirect, would be handed the token.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_PATIENCE));
        let connector = Cautious { pin: server.certificate.clone() };
        let agent = Agent::with_parts(config.build(), connector, DefaultResolver::default());
        Self {
            agent,
            url: server.url.clone(),
            authorization: format!("Bearer {token}"),
            others: Vec::new(),
            contact: Arc::default(),
        }
    }

    fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.parse(self.call(self.agent.get(self.at(path)))?)
    }

    fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.parse(self.call(self.agent.delete(self.at(path)))?)
    }

    fn call(&self, request: RequestBuilder<WithoutBody>) -> Result<Body> {
        self.body(request.header("authorization", &self.authorization).call())
    }

    fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.send(self.agent.post(self.at(path)), body)
    }

    fn send<T: DeserializeOwned>(&self, request: RequestBuilder<WithBody>, body: &impl Serialize) -> Result<T> {
        let json = serde_json::to_vec(body).map_err(|error| Error::internal(error.to_string()))?;
        self.parse(self.body(
            request.header("authorization", &self.authorization).content_type("application/json").send(&json[..]),
        )?)
    }

    fn body(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Body> {
        self.contact.note(response.as_ref().err());
        let response = response.map_err(|error| match error {
            ureq::Error::Other(why) if why.is::<Distrust>() => Error::invalid(format!(
                "nothing was sent to {}, because {why}",
                self.url
            ))
            .remedy(
                "ask the site's admin for a fresh login link; an admin who changed the certificate restarts the server",
            ),
            _ => Error::unreachable(format!("the server at {} does not answer: {error}", self.url))
                .remedy("start it with `dunlin serve`, or ask its admin to"),
        })?;
        let (status, mut body) = (response.status(), response.into_body());
        if status.is_success() {
            return Ok(body);
        }
        let text = body.read_to_string().unwrap_or_default();
        Err(serde_json::from_str(&text).map_or_else(
            |_| Error::invalid(format!("the server answered {status}: {text}")),
            |failure: Failure| failure.detail,
        ))
    }

    fn parse<T: DeserializeOwned>(&self, body: Body) -> Result<T> {
        serde_json::from_reader(io::BufReader::new(body.into_reader())).map_err(|error| {
            let kind = if error.is_io() || error.is_eof() { Kind::Unreachable } else { Kind::Internal };
            Error::new(kind, format!("the answer from {} cannot be read: {error}", self.url))
        })
    }
}

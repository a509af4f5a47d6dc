//! A server's home: its configuration, its secrets, and a shelf for each role.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dunlin_client::Client;
use dunlin_common::shelf::{MemoryShelf, Shelf};
use dunlin_common::transport::Role;
use dunlin_common::{Error, Result, ids};
use dunlin_network::{Identity, Network, Settings};
use dunlin_store::Folder;
use serde::{Deserialize, Serialize};

use crate::cli::Init;

const CONFIG: &str = "config.toml";
const KEY: &str = "key";
const TOKEN: &str = "token";

/// Thousands of times what a reduction moves, and far less than a copy of a site's data.
const EXPORT_BYTES_MAX: u64 = 1_000_000_000;

/// The mode bit of a folder that all users share.
const STICKY: u32 = 0o1000;

/// Below the ports that systems hand to outgoing connections, one of which could otherwise be
/// sitting on the server's port when it starts.
const FREE_PORTS: Range<u16> = 10_000..32_000;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub name: String,
    pub listen: SocketAddr,
    /// What peers are told.
    pub url: String,
    pub roles: Vec<Role>,
    /// The most that one run may take out of the site.
    pub export_bytes_max: u64,
}

pub struct Home(pub PathBuf);

impl Home {
    pub fn new(given: Option<PathBuf>) -> Self {
        Self(given.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".dunlin")))
    }

    pub fn exists(&self) -> bool {
        self.0.join(CONFIG).exists()
    }

    pub fn init(&self, init: Init) -> Result<Config> {
        ids::check_name("server", &init.name)?;
        if self.exists() {
            return Err(Error::invalid("a server has its home here already")
                .in_file(self.0.display())
                .remedy("start it with `dunlin serve`, or give another `--home`"));
        }
        // A home is closed to other users, which would be no way to treat a folder such as /tmp.
        let is_shared = fs::metadata(&self.0).is_ok_and(|folder| folder.permissions().mode() & STICKY != 0);
        if is_shared || [KEY, TOKEN].iter().any(|name| self.0.join(name).exists()) {
            return Err(Error::invalid("this folder is in other use")
                .in_file(self.0.display())
                .remedy("give `--home` a new one"));
        }
        let (host, listen) = listen_address(&init.listen)?;
        let host = match init.address {
            Some(address) if address.parse::<Ipv6Addr>().is_ok() => format!("[{address}]"),
            Some(address) => address,
            None if listen.ip().is_unspecified() => {
                return Err(Error::invalid("peers cannot be told to reach this server at every address")
                    .remedy("add `--address HOST`, with the name by which they can"));
            }
            None => host,
        };
        let roles = Role::ALL.into_iter().filter(|role| init.roles.contains(role)).collect();
        let config = Config {
            name: init.name,
            listen,
            url: format!("http://{host}:{}", listen.port()),
            roles,
            export_bytes_max: EXPORT_BYTES_MAX,
        };
        let (key, mut token) = (Identity::generate().to_bytes(), [0; 32]);
        getrandom::fill(&mut token).map_err(|error| Error::internal(error.to_string()))?;
        // Trying the settings out now saves a home that `serve` would refuse.
        Network::open(config.settings(Identity::from_bytes(&key)?, Arc::new(MemoryShelf::default())))?;

        let folder = Folder::open(&self.0)?;
        folder.put(KEY, &key)?;
        folder.put(TOKEN, hex::encode(token).as_bytes())?;
        folder.put(CONFIG, toml::to_string(&config).map_err(|error| Error::internal(error.to_string()))?.as_bytes())?;
        Ok(config)
    }

    pub fn config(&self) -> Result<Config> {
        if !self.exists() {
            return Err(Error::not_found(format!("no server has its home in {}", self.0.display()))
                .remedy("make one with `dunlin init --name NAME`, or point to one with `--home`; local files need none, and are named as `GLOB#VARIABLE`"));
        }
        let path = self.0.join(CONFIG);
        toml::from_str(&read_text(&path)?)
            .map_err(|error| Error::invalid(error.to_string().trim_end()).in_file(path.display()))
    }

    pub fn identity(&self) -> Result<Identity> {
        let path = self.0.join(KEY);
        fs::read(&path)
            .map_err(Error::from)
            .and_then(|key| Identity::from_bytes(&key))
            .map_err(|error| error.in_file(path.display()).remedy("restore it from a backup"))
    }

    pub fn token(&self) -> Result<String> {
        let path = self.0.join(TOKEN);
        let token = read_text(&path)?.trim().to_owned();
        if token.len() < 16 {
            return Err(Error::invalid("the token is too short to be safe")
                .in_file(path.display())
                .remedy("put 64 random hexadecimal digits in it"));
        }
        Ok(token)
    }

    pub fn shelf(&self, name: &str) -> Result<Arc<dyn Shelf>> {
        Ok(Arc::new(Folder::open(&self.0.join(name))?))
    }

    /// The admin's way to the running server.
    pub fn client(&self) -> Result<Client> {
        let mut address = self.config()?.listen;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                IpAddr::V4(Ipv4Addr::LOCALHOST)
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        Ok(Client::new(&format!("http://{address}"), &self.token()?))
    }
}

impl Config {
    pub fn settings(&self, identity: Identity, shelf: Arc<dyn Shelf>) -> Settings {
        Settings { identity, name: self.name.clone(), roles: self.roles.clone(), url: self.url.clone(), shelf }
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|error| Error::invalid(format!("cannot be read: {error}")).in_file(path.display()))
}

/// The host as it was given, and the address with a port of its own.
fn listen_address(text: &str) -> Result<(String, SocketAddr)> {
    let unusable = |why: String| {
        Error::invalid(format!("cannot listen on `{text}`: {why}"))
            .remedy("give one of this machine's addresses and a port, as in 127.0.0.1:7465")
    };
    let mut address = text
        .to_socket_addrs()
        .map_err(|error| unusable(error.to_string()))?
        .next()
        .ok_or_else(|| unusable("it has no address".into()))?;
    if address.port() == 0 {
        // Starting from the process id keeps apart homes that are made together, before any serves.
        let ports = FREE_PORTS.cycle().skip(std::process::id() as usize % FREE_PORTS.len()).take(FREE_PORTS.len());
        let mut attempts =
            ports.map(|port| TcpListener::bind((address.ip(), port)).and_then(|listener| listener.local_addr()));
        let attempt = attempts
            .find(|attempt| !attempt.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse));
        address =
            attempt.ok_or_else(|| unusable("no port is free".into()))?.map_err(|error| unusable(error.to_string()))?;
    }
    Ok((text.rsplit_once(':').map_or(text, |(host, _)| host).into(), address))
}

//! A server's home: its configuration, its secrets, and a shelf for each role.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf, absolute};
use std::sync::Arc;

use dunlin_client::Client;
use dunlin_common::api::Endpoint;
use dunlin_common::limits::Limits;
use dunlin_common::shelf::{self, MemoryShelf, Shelf};
use dunlin_common::transport::Role;
use dunlin_common::{Error, Result, ids};
use dunlin_coordinator::Coordinator;
use dunlin_network::{Identity, Network, Settings};
use dunlin_store::Folder;
use serde::{Deserialize, Serialize};

use crate::cli::Init;
use crate::show;
use crate::tls::Certificate;

const CONFIG: &str = "config.toml";
const KEY: &str = "key";
pub const TOKEN: &str = "token";

/// Holds the version of the format of everything in the home.
const FORMAT: &str = "format";

/// The mode bit of a folder that all users share.
const STICKY: u32 = 0o1000;
const OWNERS_BITS: u32 = 0o700;
const OTHERS_BITS: u32 = 0o077;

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
    #[serde(default)]
    pub limits: Limits,
    /// The institution's. Without one the server presents its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Certificate>,
}

pub struct Home {
    pub folder: PathBuf,
    /// Which of the site's servers someone who has logged in wants to use.
    pub coordinator: Option<String>,
}

impl Home {
    pub fn new(given: Option<PathBuf>) -> Self {
        Self {
            folder: given.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".dunlin")),
            coordinator: None,
        }
    }

    /// Whether commands have a server to go to.
    pub fn exists(&self) -> bool {
        self.has_server() || self.is_logged_in()
    }

    fn has_server(&self) -> bool {
        self.folder.join(CONFIG).exists()
    }

    pub fn check_unused(&self) -> Result<()> {
        // A home is closed to other users, which would be no way to treat a folder such as /tmp.
        let is_shared = fs::metadata(&self.folder).is_ok_and(|folder| folder.permissions().mode() & STICKY != 0);
        let error = if self.has_server() {
            Error::invalid("a server has its home here already")
                .remedy("start it with `dunlin serve`, or give another `--home`")
        } else if self.is_logged_in() {
            Error::invalid("someone has logged in here").remedy("use `dunlin logout`, or give another `--home`")
        } else if is_shared || [KEY, TOKEN].iter().any(|name| self.folder.join(name).exists()) {
            Error::invalid("this folder is in other use").remedy("give `--home` a new one")
        } else {
            return Ok(());
        };
        Err(error.in_file(self.folder.display()))
    }

    pub fn init(&self, init: Init) -> Result<Config> {
        ids::check_name("server", &init.name)?;
        self.check_unused()?;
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
        let tls = match init.certificate.zip(init.key) {
            Some((certificate, key)) => Some(Certificate { certificate: absolute(certificate)?, key: absolute(key)? }),
            None => None,
        };
        let config = Config {
            name: init.name,
            listen,
            url: format!("http://{host}:{}", listen.port()),
            roles,
            limits: Limits::default(),
            tls,
        }
        .secured();
        let key = Identity::generate().to_bytes();
        // Trying the settings out now saves a home that `serve` would refuse.
        Network::open(config.settings(Identity::from_bytes(&key)?, None, Arc::new(MemoryShelf::default())))?;
        self.certificate(&config)?.server()?;

        let folder = Folder::open(&self.folder)?;
        folder.put(FORMAT, format!("{}\n", shelf::FORMAT).as_bytes())?;
        folder.put(KEY, &key)?;
        folder.put(TOKEN, dunlin_web::secret()?.as_bytes())?;
        folder.put(CONFIG, toml::to_string(&config).map_err(|error| Error::internal(error.to_string()))?.as_bytes())?;
        Ok(config)
    }

    pub fn config(&self) -> Result<Config> {
        if !self.has_server() {
            return Err(Error::not_found(format!("no server has its home in {}", self.folder.display()))
                .remedy("make one with `dunlin init --name NAME`, use one with `dunlin login LINK`, or point to one with `--home`; local files need none, and are named as `GLOB#VARIABLE`"));
        }
        let path = self.folder.join(FORMAT);
        let format =
            read_text(&path)?.trim().parse().map_err(|_| Error::invalid("this is no format that this Dunlin knows"));
        format.and_then(shelf::check_format).map_err(|error| error.in_file(path.display()))?;
        let path = self.folder.join(CONFIG);
        let config = toml::from_str(&read_text(&path)?).map_err(|error| Error::invalid(error.to_string().trim_end()));
        let config = config.and_then(|config: Config| match config.limits.senseless() {
            Some(name) => Err(Error::invalid(format!("`{name}` is too small")).remedy("leave it out for its default")),
            None => Ok(config.secured()),
        });
        config.map_err(|error| error.in_file(path.display()))
    }

    /// Refuses what another version has stored, before anything is changed.
    pub fn check_formats(&self) -> Result<()> {
        for shelf in ["members", "users", "published", "offered"] {
            Folder::check_formats(&self.folder.join(shelf), |_| true)?;
        }
        Folder::check_formats(&self.folder.join("runs"), Coordinator::reads_at_start)
    }

    pub fn certificate(&self, config: &Config) -> Result<Certificate> {
        match &config.tls {
            Some(Certificate { certificate, key }) => {
                Ok(Certificate { certificate: self.folder.join(certificate), key: self.folder.join(key) })
            }
            None => Certificate::own(&self.folder, config.host()),
        }
    }

    pub fn identity(&self) -> Result<Identity> {
        let path = self.folder.join(KEY);
        make_private(&path)?;
        fs::read(&path)
            .map_err(Error::from)
            .and_then(|key| Identity::from_bytes(&key))
            .map_err(|error| error.in_file(path.display()).remedy("restore it from a backup"))
    }

    pub fn token(&self) -> Result<String> {
        let path = self.folder.join(TOKEN);
        let token = read_text(&path)?.trim().to_owned();
        make_private(&self.folder)?;
        make_private(&path)?;
        if token.len() < 16 {
            return Err(Error::invalid("the token is too short to be safe")
                .in_file(path.display())
                .remedy("put 64 random hexadecimal digits in it"));
        }
        Ok(token)
    }

    /// Only for the server itself, as it clears up what its last life left.
    pub fn shelf(&self, name: &str) -> Result<Arc<dyn Shelf>> {
        let path = self.folder.join(name);
        let folder = if name == crate::roles::SCRATCH { Folder::scratch(&path) } else { Folder::open(&path) }?;
        folder.tidy()?;
        Ok(Arc::new(folder))
    }

    /// The way to the running server: as its admin in its own home, else as whoever logged in.
    pub fn client(&self) -> Result<Client> {
        if self.is_logged_in() {
            return self.users_client();
        }
        let config = self.config()?;
        if self.coordinator.as_ref().is_some_and(|wanted| *wanted != config.name) {
            return Err(Error::invalid(format!("the token in this home is good only at {}", config.name))
                .remedy("leave `--server` out, or log in as a user with another `--home`"));
        }
        let mut address = config.listen;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                IpAddr::V4(Ipv4Addr::LOCALHOST)
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let (url, certificate) = if address.ip().is_loopback() {
            (format!("http://{address}"), None)
        } else {
            (format!("https://{address}"), Some(hex::encode(self.certificate(&config)?.fingerprint()?)))
        };
        Ok(Client::new(&Endpoint { name: config.name, url, certificate }, &self.token()?))
    }
}

impl Config {
    fn host(&self) -> &str {
        let authority = self.url.split_once("://").map_or(&*self.url, |(_, rest)| rest);
        authority.rsplit_once(':').map_or(authority, |(host, _)| host).trim_matches(['[', ']'])
    }

    /// With an https URL wherever one is due, so that editing an address cannot turn TLS off.
    fn secured(mut self) -> Self {
        let is_loopback = self.host() == "localhost" || self.host().parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if !is_loopback || !self.listen.ip().is_loopback() || self.tls.is_some() {
            self.url = self.url.replacen("http://", "https://", 1);
        }
        self
    }

    pub fn settings(&self, identity: Identity, certificate: Option<[u8; 32]>, shelf: Arc<dyn Shelf>) -> Settings {
        Settings {
            identity,
            name: self.name.clone(),
            roles: self.roles.clone(),
            url: self.url.clone(),
            certificate,
            shelf,
        }
    }
}

pub fn is_private(metadata: &fs::Metadata) -> bool {
    metadata.permissions().mode() & OTHERS_BITS == 0
}

/// Closes a home, or a secret in it, to other users.
pub fn make_private(path: &Path) -> Result<()> {
    if let Some(metadata) = fs::metadata(path).ok().filter(|metadata| !is_private(metadata)) {
        fs::set_permissions(path, fs::Permissions::from_mode(metadata.permissions().mode() & OWNERS_BITS)).map_err(
            |error| {
                Error::invalid(format!("is open to other users, and cannot be closed: {error}"))
                    .in_file(path.display())
                    .remedy("have its owner run `chmod go=` on it")
            },
        )?;
        show::warn([format!("{} was open to other users, and is now its owner's alone", path.display())]);
    }
    Ok(())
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

//! `dunlin serve`: the roles on the real network.

use std::io;
use std::sync::Arc;

use dunlin_common::api::Endpoint;
use dunlin_common::limits::seconds;
use dunlin_common::transport::Service;
use dunlin_common::{Digest, Error, Result};
use dunlin_network::Network;
use dunlin_processor::Compute;
use dunlin_web::{Api, AuditLog, Users};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::door::Door;
use crate::home::Home;
use crate::{roles, show};

/// Of the machine's memory. The rest is left to the page cache, which makes reading fast, and to other programs.
const MEMORY_SHARE: f64 = 0.5;

pub fn serve(home: &Home, until_stdin_closes: bool) -> Result<()> {
    let config = home.config()?;
    home.check_formats()?;
    let level = std::env::var("DUNLIN_LOG").map_or(Ok(Level::INFO), |level| level.parse());
    let level = level.map_err(|_| Error::invalid("DUNLIN_LOG must be error, warn, info, debug or trace"))?;
    // A log on a full disk must not bring the server down.
    let log = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry()
        .with(log)
        .with(Targets::new().with_target("dunlin", level).with_default(Level::ERROR))
        .init();

    let runtime = tokio::runtime::Runtime::new()?;
    let served = runtime.block_on(async {
        // The port comes first: holding it is what keeps a second server out of this home.
        let listener = TcpListener::bind(config.listen).await.map_err(|error| {
            Error::invalid(format!("cannot listen on {}: {error}", config.listen))
                .remedy("if this server is not running already, change `listen` and `url` in its config.toml")
        })?;
        let admin_token = Digest::of(home.token()?.as_bytes());
        let certificate = home.certificate(&config)?;
        let tls = certificate.server()?;
        let pin = (config.tls.is_none() && config.url.starts_with("https:")).then_some(certificate.fingerprint()?);
        let endpoint =
            Endpoint { name: config.name.clone(), url: config.url.clone(), certificate: pin.map(hex::encode) };
        let audit = Arc::new(AuditLog::new(&home.folder));
        let network = Network::open(config.settings(home.identity()?, pin, home.shelf("members")?))?;
        let (roles, mut handler) = roles::assemble(roles::Setting {
            transport: network.clone(),
            shelf: &|name| home.shelf(name),
            compute: Compute::pool,
            audit: audit.clone(),
            memory: roles::budget(&config.limits, MEMORY_SHARE),
            limits: config.limits,
            traces: None,
        })?;
        roles.store.iter().for_each(|store| store.watch());
        let users = Users::open(&roles, home.shelf("users")?)?;
        handler.0.push((Service::Users, users.clone()));
        let connections = network.serve(listener, Arc::new(handler))?;
        users.clone().start().await;
        roles.start_chores();
        tokio::spawn(return_free_memory());
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stdin_closes = async {
            if !until_stdin_closes {
                return std::future::pending().await;
            }
            tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await
        };
        show::line(format_args!("ready {}", config.url))?;
        let admissions = Box::new(Door(network));
        let api = Arc::new(Api { roles, admissions, users, audit, admin_token, endpoint, answering: Arc::default() });
        let terminated = async {
            terminate.recv().await;
            tracing::info!("finishing the runs that are under way; a second signal stops at once");
            tokio::select! {
                _ = tokio::time::timeout(seconds(config.limits.drain_seconds), api.drain()) => {}
                _ = terminate.recv() => {}
            }
        };
        tokio::select! {
            () = dunlin_web::serve(api.clone(), tls, connections) => {}
            () = terminated => {}
            _ = interrupt.recv() => {}
            _ = stdin_closes => {}
        }
        tracing::info!("stopping");
        Ok(())
    });
    runtime.shutdown_background();
    served
}

/// The allocator does so only as it allocates, so an idle server would stay as large as it ever was.
async fn return_free_memory() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        mimalloc::collect(true);
    }
}

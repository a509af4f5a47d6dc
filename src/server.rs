//! `dunlin serve`: the roles on the real network.

use std::io;
use std::sync::Arc;

use dunlin_common::{Error, Result};
use dunlin_network::Network;
use dunlin_processor::Compute;
use dunlin_web::Api;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::door::Door;
use crate::home::Home;
use crate::{roles, show};

pub fn serve(home: &Home, until_stdin_closes: bool) -> Result<()> {
    let config = home.config()?;
    let level = std::env::var("DUNLIN_LOG").map_or(Ok(Level::INFO), |level| level.parse());
    let level = level.map_err(|_| Error::invalid("DUNLIN_LOG must be error, warn, info, debug or trace"))?;
    let log = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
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
        let token = home.token()?;
        let network = Network::open(config.settings(home.identity()?, home.shelf("members")?))?;
        let (roles, handler) = roles::assemble(roles::Setting {
            transport: network.clone(),
            shelf: &|name| home.shelf(name),
            compute: Compute::pool,
            audit: Arc::new(parking_lot::Mutex::new(Vec::new())),
            export_bytes_max: config.export_bytes_max,
        })?;
        let connections = network.serve(listener, Arc::new(handler))?;
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stdin_closes = async {
            if !until_stdin_closes {
                return std::future::pending().await;
            }
            tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await
        };
        show::line(format_args!("ready {}", config.url))?;
        tokio::select! {
            () = dunlin_web::serve(Api { roles, admissions: Box::new(Door(network)), token }, connections) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = stdin_closes => {}
        }
        tracing::info!("stopping");
        Ok(())
    });
    runtime.shutdown_background();
    served
}

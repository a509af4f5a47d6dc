//! Commands, configuration, and the wiring of roles into a server.

mod cli;
mod commands;
mod demo;
mod door;
mod home;
mod local;
mod login;
mod progress;
pub mod roles;
mod server;
mod show;
mod tls;

use std::process::ExitCode;

use clap::Parser;

pub fn main() -> ExitCode {
    match commands::execute(cli::Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

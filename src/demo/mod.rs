//! `dunlin demo`: three real servers on this machine, and one analysis across them.

mod climate;
mod picture;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use dunlin_client::Client;
use dunlin_common::api::{Join, Publication, Run, Submission};
use dunlin_common::transport::Role;
use dunlin_common::{Error, Result, RunId, text};

use crate::cli::Init;
use crate::commands::run::{on_interrupt, or_report};
use crate::home::Home;
use crate::show;

const SITES: [&str; 3] = ["oxford", "leeds", "exeter"];

/// A server process, which ends with this value or, failing that, with this process.
struct Site {
    process: Child,
    client: Client,
}

impl Site {
    fn start(name: &str, folder: &Path) -> Result<Self> {
        let home = Home::new(Some(folder.join("home")));
        let config = home.init(Init {
            name: name.into(),
            listen: "127.0.0.1:0".into(),
            address: None,
            roles: Role::ALL.into(),
            certificate: None,
            key: None,
        })?;
        let mut serve = Command::new(std::env::current_exe()?);
        serve.args(["serve", "--until-stdin-closes", "--home"]).arg(&home.folder).env("DUNLIN_LOG", "error");
        let client = home.client()?;
        let mut site = Self { process: serve.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?, client };
        let greeting =
            site.process.stdout.take().and_then(|stdout| BufReader::new(stdout).lines().next()).transpose()?;
        if greeting.is_none() {
            return Err(Error::internal("its server did not start").at_site(name));
        }
        eprintln!("  {name:7} serves at {}", config.url);
        Ok(site)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

pub fn demo(json: bool) -> Result<()> {
    let (id, mut map) = (RunId::new_v4(), Vec::new());
    let run = or_report(analyse(id, &mut map), id, None, json)?;
    show::report(json, &run, |run| {
        let (stayed, moved) = (text::bytes(run.stats.bytes_at_sites), text::bytes(run.stats.bytes_between_sites));
        format!(
            "\nMean air temperature of a made-up planet, {}-{}\n{}\n{stayed} of files stayed at the {} sites, and {moved} of partial results moved between them.\n\
             The run took {:.0} ms and {} coordinator messages. Its answer equals one computed directly.",
            climate::YEARS.start,
            climate::YEARS.end - 1,
            picture::draw(&map, climate::LONGITUDES),
            run.stats.sites.len(),
            run.stats.seconds * 1e3,
            run.stats.coordinator_messages,
        )
    })
}

fn analyse(id: RunId, map: &mut Vec<f64>) -> Result<Run> {
    // Ctrl-C reaches the servers too. The steps below then fail, and all is cleaned up on the way out.
    on_interrupt(|| ())?;
    let folder = tempfile::Builder::new().prefix("dunlin-demo-").tempdir()?;
    eprintln!("Starting three sites");
    let sites: Vec<Site> =
        SITES.iter().map(|name| Site::start(name, &folder.path().join(name))).collect::<Result<_>>()?;
    for site in &sites[1..] {
        site.client.join(&Join { ticket: sites[0].client.invite(false)?.ticket, merge: false })?;
    }

    eprintln!("Publishing sample NetCDF files as oxford/tas, a year a file, dealt round the sites");
    let data = |index: usize| folder.path().join(SITES[index % SITES.len()]);
    let expected = climate::write(data)?;
    for (index, site) in sites.iter().enumerate() {
        let everyone = vec!["federation".to_owned()];
        site.client.publish(&Publication {
            name: "oxford/tas".into(),
            files: format!("{}/tas_*.nc#tas", data(index).display()),
            contributors: if index == 0 { everyone.clone() } else { Vec::new() },
            allow: everyone,
            ..Publication::default()
        })?;
    }

    eprintln!("Running at leeds: dunlin run mean data=oxford/tas");
    let client = &sites[1].client;
    let submission = Submission {
        workflow: "mean".into(),
        arguments: [("data".into(), "oxford/tas".into())].into(),
        ..Submission::default()
    };
    let run = client.submit(id, &submission, Duration::from_secs(60))?;
    let output = run
        .outputs
        .get("mean")
        .ok_or_else(|| Error::internal(run.error.clone().unwrap_or_else(|| "the run did not finish".into())))?;
    let mut csv = tempfile::NamedTempFile::new()?;
    client.download(&output.uri, "csv", csv.as_file_mut())?;
    let csv = std::fs::read_to_string(csv.path())?;
    *map = csv.lines().skip(1).filter_map(|row| row.rsplit(',').next()?.parse().ok()).collect();
    if map.len() != expected.len() || !map.iter().zip(&expected).all(|(got, want)| (got - want).abs() < 1e-9) {
        return Err(Error::internal("the answer differs from one computed directly").remedy("please report this"));
    }
    Ok(run)
}

//! `quarterdeck migrate`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use quarterdeck_control::api;
use quarterdeck_formats::config;
use quarterdeck_gatekeeper::Gatekeeper;
use quarterdeck_migration::Migration;

use super::{Exit, read_objects};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON files; `-` is standard input. Without any, the objects come from the cluster.
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write a plugin directory. Without this, objects for `kubectl apply` are printed.
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// The cluster. The default is as for kubectl.
    #[arg(long, value_name = "FILE", conflicts_with = "files")]
    kubeconfig: Option<PathBuf>,
    /// The daemon's configuration file, for its `registries` and its `gatekeeper`.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(super) async fn run(args: Args) -> Result<Exit> {
    let config = Config::read(args.config.as_deref())?;
    let objects = match &args.files[..] {
        [] => quarterdeck_migration::read(&api::connect(args.kubeconfig.as_deref()).await?).await?,
        files => read_objects(files)?,
    };
    let migration = Migration::of(
        &objects,
        Gatekeeper::new(config.sandbox()?, config.gatekeeper.clone()),
        &config.registries,
    );
    let Migration { carried, left } = &migration;
    ensure!(carried.len() + left.len() > 0, "there is no policy of Gatekeeper's or Kubewarden's");
    match &args.to {
        Some(directory) => migration.write(directory)?,
        None => carried.iter().try_for_each(|it| {
            anyhow::Ok(write!(io::stdout(), "---\n{}", config::write(&it.object)?)?)
        })?,
    }
    left.iter().for_each(|line| eprintln!("left behind: {line}"));
    eprintln!("{} carried over, {} left behind", carried.len(), left.len());
    Ok(Exit::unless(left.is_empty()))
}

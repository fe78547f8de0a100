//! `quarterdeck inspect` and `quarterdeck check`: loading plugins as the daemon would.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::file;
use quarterdeck_formats::output::Format;
use quarterdeck_policy::{PluginConfig, PluginSet, PluginStatus};
use quarterdeck_sandbox::Module;

use super::{Exit, warn_of_strays};
use crate::config::Config;
use crate::status::Status;

#[derive(clap::Args)]
pub struct InspectArgs {
    /// The plugin. A `.yaml` beside it is read too.
    #[arg(value_name = "FILE.wasm")]
    file: PathBuf,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The directory of plugins.
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// The daemon's configuration file.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The form of the output.
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

pub fn inspect(InspectArgs { file, common }: &InspectArgs) -> Result<Exit> {
    std::fs::metadata(file).with_context(|| file.display().to_string())?;
    let config = Config::read(common.config.as_deref())?;
    let set = config.loader()?.load_file(file);
    ensure!(!set.slots.is_empty(), "{}: a plugin's file is called NAME.wasm", file.display());
    print(&set, file.parent().unwrap_or(file), &config, common.output)
}

pub fn check(CheckArgs { directory, common }: &CheckArgs) -> Result<Exit> {
    let config = Config::read(common.config.as_deref())?;
    let set = config.loader()?.load_directory(directory)?;
    warn_of_strays(&set, directory);
    if set.slots.is_empty() {
        eprintln!("warning: {} has no plugins", directory.display());
    }
    print(&set, directory, &config, common.output)
}

fn print(set: &PluginSet, directory: &Path, config: &Config, output: Format) -> Result<Exit> {
    set.file_errors.iter().for_each(|error| eprintln!("error: {error}"));
    let mut exit = if set.file_errors.is_empty() { Exit::Success } else { Exit::Error };
    for mut plugin in Status::of_files(set).plugins {
        if plugin.error.is_some() {
            exit = Exit::Error;
            // If only its .yaml is at fault, what it wants helps to mend that. If not, the
            // error already says so.
            let _ = describe_alone(&mut plugin, directory, config);
        }
        output.print(&plugin)?;
    }
    Ok(exit)
}

fn describe_alone(plugin: &mut PluginStatus, directory: &Path, config: &Config) -> Result<()> {
    let path = directory.join(format!("{}.wasm", plugin.name));
    ensure!(path.is_file(), "it is not a regular file");
    let module = Module::compile(&*config.sandbox()?, &file::read(&path, Module::MAX_SIZE)?)?;
    plugin.describe(
        &module,
        &quarterdeck_policy::describe(&plugin.name, &module, &PluginConfig::default())?,
    );
    Ok(())
}

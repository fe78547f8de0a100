//! The compilers, linters and type checkers of the five languages that plugins are written in.

use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use quarterdeck_toolchain::install::{self, on_path};

use crate::{guests, programs, workspace};

const PYTHON_TOOLS: [&str; 4] =
    ["componentize-py==0.25.1", "mypy==2.5.0", "pytest==9.2.0", "ruff==0.17.8"];
const ZIG_VERSION: &str = "0.15.2";

/// The variables under which a shell finds them all. Those that are missing are installed.
pub fn environment() -> Result<Vec<(OsString, OsString)>> {
    let rust = guests::cargo("build", &[])?;
    let mut variables = Vec::from_iter(
        rust.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))),
    );
    let with_rust = variables.iter().find(|(name, _)| name == "PATH").map(|(_, it)| it.clone());
    let path = with_rust.or_else(|| env::var_os("PATH")).unwrap_or_default();
    let zig = install::from_conda_forge(
        &format!("zig-{ZIG_VERSION}"),
        &[&format!("zig={ZIG_VERSION}")],
        &["zig"],
        "install micromamba",
    )?;
    let own = [programs::go()?, node()?].into_iter().filter_map(|it| Some(it.parent()?.to_owned()));
    let folders =
        [python_tools()?].into_iter().chain(env::split_paths(&path)).chain(own).chain([zig]);
    variables.push(("PATH".into(), env::join_paths(folders)?));
    Ok(variables)
}

/// What `npm ci` gives a JavaScript project.
pub fn node_modules() -> Result<PathBuf> {
    let template = workspace::root().join("languages/javascript/template");
    let lock = fs::read(template.join("package-lock.json")).context("reading the lock file")?;
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(lock);
    let prefix = install::cache_dir()?.join(format!("node-modules-{hash:x}"));
    install::once(&prefix, &["tsc", "eslint"], |prefix| {
        let steps = r#"mkdir "$0" && cd "$0" && cp "$1"/package*.json . && PATH=${2%/*}:$PATH npm ci --no-audit --no-fund && ln -s node_modules/.bin bin"#;
        let mut script = Command::new("sh");
        script.args(["-c", steps]).arg(prefix).arg(&template).arg(node()?);
        Ok(script)
    })?;
    Ok(prefix.join("node_modules"))
}

fn node() -> Result<PathBuf> {
    let installed = || {
        Ok(install::from_conda_forge(
            "nodejs-20",
            &["nodejs=20"],
            &["node", "npm"],
            "put node on PATH",
        )?
        .join("node"))
    };
    on_path("node").filter(|_| on_path("npm").is_some()).map_or_else(installed, Ok)
}

fn python_tools() -> Result<PathBuf> {
    let python = install::from_conda_forge(
        "python-3.13",
        &["python=3.13"],
        &["python"],
        "install micromamba",
    )?;
    let prefix = install::cache_dir()?.join("componentize-py-0.25.1");
    install::once(&prefix, &["componentize-py", "mypy", "pytest", "ruff"], |prefix| {
        let mut script = Command::new("sh");
        script.args(["-c", r#""$1" -m venv "$0" && shift && "$0/bin/pip" install --quiet "$@""#]);
        script.arg(prefix).arg(python.join("python")).args(PYTHON_TOOLS);
        Ok(script)
    })
}

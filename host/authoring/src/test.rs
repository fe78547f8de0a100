//! `quarterdeck test`: runs a folder of cases against a compiled plugin, or gator suites.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use quarterdeck_formats::text::{one_line, unknown};
use quarterdeck_sandbox::Sandbox;
use serde_json::Value;

use crate::case::{self, Case, Prepared, Subject};
use crate::finding::{Finding, Verdict};
use crate::{diff, gator, junit, project};

const POLL: Duration = Duration::from_millis(200);
/// Of the answers of every interface.
const KEYS: &str = "outcome reason cause warnings keys patch rejected best rejections scores retryAfter \
    nodes preferred provenBest victims positions until add remove askAgain within position costs spared reclaimable steps";

/// The arguments of `quarterdeck test`.
#[derive(clap::Args)]
pub struct Args {
    /// A project, a folder of cases or one file of them, or a folder with gator suites below it.
    #[arg(value_name = "DIR", default_value = ".")]
    path: PathBuf,
    /// The plugin. The default is the only .wasm in DIR, or else in the folder above.
    #[arg(long, value_name = "FILE.wasm")]
    plugin: Option<PathBuf>,
    /// Run again whenever a case, the plugin or its .yaml changes.
    #[arg(long)]
    watch: bool,
    /// Also write the results as JUnit XML.
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

/// Runs the cases, and returns the worst result.
pub async fn run(args: Args, sandbox: &Arc<Sandbox>) -> Result<Verdict> {
    loop {
        let before = args.stamps();
        match args.run_once(sandbox).await {
            result if !args.watch => return result,
            Err(error) => writeln!(io::stdout(), "error: {error:#}")?,
            Ok(_) => {}
        }
        writeln!(io::stdout(), "Waiting for a change.")?;
        while args.stamps() == before {
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Args {
    async fn run_cases(&self, sandbox: &Arc<Sandbox>) -> Result<Vec<Finding>> {
        let wasm = self.wasm()?;
        let (files, subject, mut findings) =
            (self.files(&wasm)?, Subject::load(&wasm, sandbox.clone())?, Vec::new());
        for file in files {
            let cases = case::read(&file).unwrap_or_else(|error| {
                findings.push(Finding::new(file.display().to_string(), "the file", Err(error)));
                Vec::new()
            });
            for (source, case) in cases {
                let name = case.name.as_deref().unwrap_or("(unnamed)");
                findings.push(Finding::new(source, name, check(&case, &subject).await));
            }
        }
        Ok(findings)
    }

    /// Every YAML or JSON file at or below the path, unless the path is a plugin's.
    fn manifests(&self) -> Vec<PathBuf> {
        // gator's way to say "and all below".
        let path = self.path.parent().filter(|_| self.path.ends_with("...")).unwrap_or(&self.path);
        if !path.is_dir() {
            return vec![path.into()];
        }
        let is_plugins = self.plugin.is_some() || path.join(project::FILE).exists();
        let (mut folders, mut files) =
            (Vec::from_iter((!is_plugins).then(|| path.to_owned())), Vec::new());
        while let Some(folder) = folders.pop() {
            let entries = visible(&folder).unwrap_or_default();
            files.extend(with_extension(&entries, &["yaml", "yml", "json"]));
            folders.extend(entries.into_iter().filter(|it| it.is_dir() && !it.is_symlink()).rev());
        }
        files
    }

    async fn run_once(&self, sandbox: &Arc<Sandbox>) -> Result<Verdict> {
        let (mut runner, mut suites) = (gator::Runner::new(sandbox.clone()), self.manifests());
        suites.retain(|it| gator::is_suite(it));
        for suite in &suites {
            runner.run(suite).await;
        }
        let findings =
            if suites.is_empty() { self.run_cases(sandbox).await? } else { runner.findings };
        if let Some(path) = &self.junit {
            fs::write(path, junit::report(&findings))
                .with_context(|| format!("writing {}", path.display()))?;
        }
        let mut out = io::stdout().lock();
        for Finding { source, name, verdict, details, .. } in &findings {
            let word = ["ok   ", "FAIL ", "ERROR"][*verdict as usize];
            writeln!(out, "{word} {source}: {}", one_line(name, 200))?;
            details.iter().try_for_each(|line| writeln!(out, "      {line}"))?;
        }
        let worst = findings.iter().map(|it| it.verdict).max();
        let worst = worst.with_context(|| format!("{} has no cases", self.path.display()))?;
        let passed = findings.iter().filter(|it| it.verdict == Verdict::Passed).count();
        writeln!(out, "{passed} of {} passed", findings.len())?;
        Ok(worst)
    }

    fn wasm(&self) -> Result<PathBuf> {
        if let Some(given) = &self.plugin {
            return Ok(given.clone());
        }
        let path = fs::canonicalize(&self.path).with_context(|| self.path.display().to_string())?;
        for folder in path.ancestors().filter(|it| it.is_dir()).take(2) {
            match &with_extension(&visible(folder)?, &["wasm"])[..] {
                [] if folder.join(project::FILE).exists() => break,
                [] => {}
                [only] => return Ok(only.clone()),
                _ => bail!("{} has several plugins; choose one with --plugin", folder.display()),
            }
        }
        bail!(
            "there is no .wasm for {}; run `quarterdeck build`, or give --plugin",
            self.path.display()
        )
    }

    fn files(&self, wasm: &Path) -> Result<Vec<PathBuf>> {
        if !self.path.is_dir() {
            return Ok(vec![self.path.clone()]);
        }
        let cases = self.path.join("cases");
        let mut folders = vec![if cases.is_dir() { cases } else { self.path.clone() }];
        // Any other folder may hold anything, such as node_modules.
        let is_nested = fs::canonicalize(&folders[0])?.ends_with("cases");
        let mut files = Vec::new();
        while let Some(folder) = folders.pop() {
            let entries = visible(&folder)?;
            files.extend(with_extension(&entries, &["yaml", "yml", "json"]));
            let inner = entries.into_iter();
            folders.extend(inner.filter(|it| is_nested && it.is_dir() && !it.is_symlink()).rev());
        }
        let is_settings = |file: &PathBuf| {
            file.file_stem() == wasm.file_stem() && file.with_extension("wasm").exists()
        };
        files.retain(|file| !is_settings(file) && !file.ends_with(project::FILE));
        Ok(files)
    }

    fn stamps(&self) -> Vec<(PathBuf, Option<(SystemTime, u64)>)> {
        let wasm = self.wasm().unwrap_or_default();
        let own = [wasm.with_extension("yaml"), wasm.with_extension("yml"), wasm.clone()];
        let stamp =
            |path: &Path| path.metadata().ok().and_then(|it| Some((it.modified().ok()?, it.len())));
        self.files(&wasm)
            .unwrap_or_default()
            .into_iter()
            .chain(own)
            .chain(self.manifests())
            .map(|it| (it.clone(), stamp(&it)))
            .collect()
    }
}

fn visible(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("listing {}", folder.display()))?;
    let visible =
        entries.flatten().filter(|it| !it.file_name().to_string_lossy().starts_with(['.', '#']));
    let mut paths = Vec::from_iter(visible.map(|entry| entry.path()));
    paths.sort();
    Ok(paths)
}

fn with_extension(paths: &[PathBuf], extensions: &[&str]) -> Vec<PathBuf> {
    let is_wanted = |path: &&PathBuf| {
        path.extension().is_some_and(|own| extensions.iter().any(|it| own.eq_ignore_ascii_case(it)))
    };
    paths.iter().filter(is_wanted).cloned().collect()
}

/// The differences from what is expected, and the time taken.
async fn check(case: &Case, subject: &Subject) -> Result<(Vec<String>, Duration)> {
    let known = Vec::from_iter(KEYS.split(' '));
    if let Some(key) = case.expect.keys().find(|key| !known.contains(&key.as_str())) {
        bail!("expect: {}", unknown("key", key, &known));
    }
    let (mut answer, took) = match case.prepare(subject).await? {
        Prepared::Unasked(answer) => (answer, Duration::ZERO),
        Prepared::Ready(ready) => {
            let (mut answer, took) = ready.ask().await?;
            ready.add_names(&mut answer);
            (answer, took)
        }
    };
    ensure!(!case.expect.is_empty(), "it has no `expect`; the answer is {answer}");
    // Only the keys that are given count, but a plugin that gave no answer never passes by accident.
    let is_unanswered = matches!(answer["outcome"].as_str(), Some("fail" | "skip"));
    let differs = case.expect.get("outcome").map_or(is_unanswered, |it| *it != answer["outcome"]);
    let is_compared = |key: &str| {
        case.expect.contains_key(key) || differs && ["outcome", "reason"].contains(&key)
    };
    if let Value::Object(fields) = &mut answer {
        fields.retain(|key, _| is_compared(key));
    }
    Ok((diff::lines(&case.expect.clone().into(), &answer), took))
}

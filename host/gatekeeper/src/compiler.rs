//! Has OPA compile a template's Rego to WebAssembly.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use quarterdeck_formats::file::{self, MIB};
use quarterdeck_formats::text::one_line;
use quarterdeck_sandbox::opa::{Parser, Rego};
use quarterdeck_sandbox::{Module, Sandbox};
use quarterdeck_toolchain::install;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::template::Source;

const MAX_SOURCE: usize = 1 << 20;
const MAX_MODULE: u64 = 16 * MIB;
const MAX_SECONDS: u64 = 30;
const MAX_MEMORY: u64 = 1024 * MIB;

/// OPA's own `replace` never returns in WebAssembly if the text to replace is empty.
const GUARD: &str = r#"
guarded_replace(text, old, new) := replace(text, old, new) if old != ""

guarded_replace(text, "", new) := concat("", array.concat([new], rest)) if {
	rest := [concat("", [substring(text, at, 1), new]) | some at in numbers.range(0, count(text)); at < count(text)]
}
"#;

/// All that OPA is given.
pub struct Bundle {
    files: Vec<(String, String)>,
    is_v1: bool,
}

impl Bundle {
    pub fn of(source: &Source) -> Result<Self> {
        let size = source.libs.iter().chain([&source.rego]).map(String::len).sum::<usize>();
        ensure!(size <= MAX_SOURCE, "its Rego is larger than 1 MiB");
        let mut words = source
            .rego
            .lines()
            .flat_map(|line| line.split('#').take(1))
            .flat_map(str::split_whitespace);
        let (Some("package"), Some(package)) = (words.next(), words.next()) else {
            bail!("its Rego must start with `package`")
        };
        let (with, guard) = if source.mentions("replace") {
            (" with replace as guarded_replace", GUARD)
        } else {
            ("", "")
        };
        let entry = format!(
            "package quarterdeck\nimport rego.v1\nmessages := [it.msg | data.{package}.violation[it]{with}]\n{guard}"
        );
        let libs =
            source.libs.iter().enumerate().map(|(at, lib)| (format!("lib{at}.rego"), lib.clone()));
        let own = [("template.rego".into(), source.rego.clone()), ("entry.rego".into(), entry)];
        Ok(Self { files: own.into_iter().chain(libs).collect(), is_v1: source.version == "v1" })
    }

    pub fn digest(&self) -> String {
        Module::digest_of(format!("{:?}", (&self.files, self.is_v1)).as_bytes())
    }

    /// This blocks, for a second or so unless the cache has the result.
    pub fn compile(&self, sandbox: &Sandbox) -> Result<Rego> {
        let digest = self.digest();
        let built = || self.build().inspect(|wasm| sandbox.cache_module(&digest, wasm));
        Rego::compile(sandbox, &sandbox.cached_module(&digest).map_or_else(built, Ok)?)
    }

    fn build(&self) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir().context("making a folder for OPA; see TMPDIR")?;
        for (name, text) in &self.files {
            fs::write(folder.path().join(name), text).context("writing the Rego for OPA")?;
        }
        let (opa, version) = (find_opa()?, (!self.is_v1).then_some("--v0-compatible"));
        let child = Command::new(&opa)
            .args([
                "build",
                "--target=wasm",
                "--entrypoint=quarterdeck/messages",
                "--output=bundle",
            ])
            .args(version)
            .args(self.files.iter().map(|it| &it.0))
            .current_dir(&folder)
            .env_clear()
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("starting OPA at {}; see QUARTERDECK_OPA", opa.display()))?;
        for (resource, limit) in [(Resource::Cpu, MAX_SECONDS), (Resource::Data, MAX_MEMORY)] {
            // It fails only if OPA has ended already.
            let _ = prlimit(
                Some(Pid::from_child(&child)),
                resource,
                Rlimit { current: Some(limit), maximum: Some(limit) },
            );
        }
        let output = child.wait_with_output().context("waiting for OPA")?;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        match output.status.code() {
            Some(0) => module_in(fs::File::open(folder.path().join("bundle"))?)
                .context("reading what OPA built"),
            Some(1) => {
                let words = Vec::from_iter(said.split_whitespace()).join(" ");
                bail!(
                    "its Rego does not compile: {}",
                    one_line(words.trim_start_matches("error: "), 1000)
                )
            }
            _ => bail!("its Rego does not compile within {MAX_SECONDS} s and 1 GiB"),
        }
    }
}

/// This blocks, as [`Bundle::compile`] does.
pub fn parser(sandbox: &Sandbox) -> Result<Parser> {
    let rego = format!(
        "package parser\nviolation[{{\"msg\": \"{}\"}}] {{ input.review }}",
        Parser::padding()
    );
    let bundle = Bundle::of(&Source { rego, ..Source::default() })?;
    bundle.compile(sandbox).map(Parser).context("compiling the parser of requests")
}

fn find_opa() -> Result<PathBuf> {
    let beside = || Some(env::current_exe().ok()?.with_file_name("opa")).filter(|it| it.is_file());
    let found = env::var_os("QUARTERDECK_OPA")
        .map(PathBuf::from)
        .or_else(beside)
        .or_else(|| install::on_path("opa"));
    let found = found.context(
        "compiling Rego needs OPA 1.0 or later: put `opa` on PATH, as `micromamba install -c conda-forge opa` or `brew install opa` does",
    )?;
    Ok(std::path::absolute(found)?)
}

fn module_in(bundle: impl Read) -> Result<Vec<u8>> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(bundle)).entries()? {
        let entry = entry?;
        if entry.path()?.ends_with("policy.wasm") {
            return file::read_stream(entry, MAX_MODULE);
        }
    }
    bail!("it has no policy.wasm")
}

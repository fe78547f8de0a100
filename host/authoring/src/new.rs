//! `quarterdeck new`: a project with a sample policy.
//!
//! A template is a working plugin for every interface that its language has samples for. Files and
//! lines that name an interface that was not asked for are left out.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use quarterdeck_sandbox::Interface;

use crate::project::{self, Language, Project};
use crate::sdk::{self, LANGUAGES};

const PLACEHOLDER: &str = "my-policy";

/// The arguments of `quarterdeck new`.
#[derive(clap::Args)]
pub struct Args {
    /// The plugin's name, and the folder to make.
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// Its language.
    #[arg(long, value_enum)]
    lang: Language,
    /// The decisions that it makes: admission, scheduling, topology, scale-down or pool-sizing.
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "admission")]
    interface: Vec<Interface>,
}

/// Writes the project.
pub fn run(Args { folder, lang: language, interface: interfaces }: Args) -> Result<()> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let project = Project { name, language, interfaces, folder };
    project.validate()?;
    let (Project { name, interfaces, folder, .. }, language_name) = (&project, language.name());
    let is_free = !folder.exists() || folder.read_dir().is_ok_and(|mut it| it.next().is_none());
    ensure!(is_free, "{} already exists, and is not an empty folder", folder.display());

    let template = |path: &str| {
        LANGUAGES.get_dir(path).map(sdk::files).context("the template is not in this binary")
    };
    let sources = template(&format!("{language_name}/template"))?;
    for &interface in interfaces {
        ensure!(
            Interface::DECISIONS.contains(&interface),
            "there is no {interface} template; start from the scheduling template for Rust"
        );
        let has_sample = sources.iter().any(|(path, _)| names(&path.to_string_lossy(), interface));
        ensure!(
            has_sample,
            "there is no {interface} template for {language_name}; Rust, Go and Python have them all"
        );
    }
    let is_wanted = |text: &str| {
        Interface::DECISIONS.into_iter().all(|it| interfaces.contains(&it) || !names(text, it))
    };
    for (path, bytes) in sources.into_iter().chain(template("every/template")?) {
        if is_wanted(&path.to_string_lossy()) {
            let text = String::from_utf8_lossy(bytes);
            let text = String::from_iter(text.split_inclusive('\n').filter(|line| is_wanted(line)));
            project.write(
                path.to_string_lossy().replace(PLACEHOLDER, name),
                text.replace(PLACEHOLDER, name),
            )?;
        }
    }
    let listed = Vec::from_iter(interfaces.iter().map(|it| it.name())).join(", ");
    project.write(
        project::FILE,
        format!("name: \"{name}\"\nlanguage: {language_name}\ninterfaces: [{listed}]\n"),
    )?;
    project.write(".gitignore", "*.wasm\n/target\n/node_modules\n__pycache__\n")?;
    sdk::write(&project)?;
    let install = if language == Language::Javascript { " && npm ci" } else { "" };
    println!(
        "Made {0}. Next: cd {0}{install} && quarterdeck build && quarterdeck test",
        folder.display()
    );
    Ok(())
}

/// In any language's spelling.
fn names(text: &str, interface: Interface) -> bool {
    text.to_lowercase().replace(['-', '_'], "").contains(&interface.name().replace('-', ""))
}

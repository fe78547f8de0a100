//! Fills a project's `sdk` folder with the WIT, its language's SDK and generated bindings.

use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use quarterdeck_sandbox::Interface;
use wit_bindgen_core::wit_parser::Resolve;
use wit_bindgen_core::{Files, WorldGenerator};

use crate::project::{Language, Project};

pub static LANGUAGES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../languages");
pub static WIT: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../wit");
pub static PLUGINS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../plugins");

pub const WIT_FOLDER: &str = "sdk/wit";
/// What the plugin exports.
pub const WORLD: &str = "project";
/// What SDKs are written against.
pub const WHOLE_WORLD: &str = "everything";

/// Every file under a folder, with its path from there.
pub fn files(folder: &'static Dir) -> Vec<(&'static Path, &'static [u8])> {
    let (mut found, mut folders) = (Vec::new(), vec![folder]);
    while let Some(next) = folders.pop() {
        folders.extend(next.dirs());
        found.extend(
            next.files().filter_map(|it| {
                Some((it.path().strip_prefix(folder.path()).ok()?, it.contents()))
            }),
        );
    }
    found
}

pub fn write(project: &Project) -> Result<()> {
    let copy = |from, to: &str| {
        files(from)
            .into_iter()
            .try_for_each(|(path, bytes)| project.write(Path::new(to).join(path), bytes))
    };
    let language = project.language.name();
    project.write(
        "sdk/.gitignore",
        "# `quarterdeck build` writes this folder. Changes to it are lost.\n*\n",
    )?;
    copy(&WIT, WIT_FOLDER)?;
    project.write(
        format!("{WIT_FOLDER}/project.wit"),
        world(WORLD, &project.interfaces) + &world(WHOLE_WORLD, &Interface::DECISIONS),
    )?;
    let own =
        LANGUAGES.get_dir(format!("{language}/sdk")).context("the SDK is not in this binary")?;
    copy(own, &format!("sdk/{language}"))?;

    match project.language {
        Language::Rust => copy(
            PLUGINS.get_dir("sdk/src").context("the SDK is not in this binary")?,
            "sdk/rust/quarterdeck-sdk/src",
        ),
        Language::Go => {
            let options = wit_bindgen_go::Opts {
                pkg_name: Some("quarterdeck.dev/sdk/wit".into()),
                format: wit_bindgen_go::Format::False,
                ..Default::default()
            };
            generate(project, options.build(), WHOLE_WORLD)?.iter().try_for_each(|(name, code)| {
                // The usual support package lets the collector run where a component may not read the clock.
                let code = String::from_utf8_lossy(code)
                    .replace("go.bytecodealliance.org/pkg/wit/", "quarterdeck.dev/sdk/abi/");
                project.write(format!("sdk/go/wit/{name}"), code)
            })
        }
        Language::C => generate(project, wit_bindgen_c::Opts::default().build(), WORLD)?
            .iter()
            .try_for_each(|(name, code)| project.write(format!("sdk/c/{name}"), code)),
        // Their own tools generate theirs, during the build.
        Language::Python | Language::Javascript => Ok(()),
    }
}

fn world(name: &str, interfaces: &[Interface]) -> String {
    let chosen = Interface::ALL.into_iter().filter(|it| interfaces.contains(it));
    let includes = String::from_iter(chosen.map(|it| format!("    include {it}-plugin;\n")));
    format!("world {name} {{\n    import candidates;\n    import capacity;\n{includes}}}\n")
}

fn generate(
    project: &Project,
    mut generator: Box<dyn WorldGenerator>,
    world: &str,
) -> Result<Files> {
    let (mut resolve, mut files) = (Resolve::new(), Files::default());
    let (package, _) =
        resolve.push_dir(project.folder.join(WIT_FOLDER)).context("reading the WIT")?;
    let world = resolve.select_world(&[package], Some(world))?;
    generator.generate(&mut resolve, world, &mut files).context("generating bindings")?;
    Ok(files)
}

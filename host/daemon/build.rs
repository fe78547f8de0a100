//! The binary holds the templates and the SDKs, which Cargo cannot know.

fn main() {
    for folder in ["languages", "wit", "plugins/sdk/src"] {
        println!("cargo::rerun-if-changed=../../{folder}");
    }
}

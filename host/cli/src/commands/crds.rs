//! `quarterdeck crds`: prints the CustomResourceDefinitions.

use std::io::{self, Write};

use anyhow::Result;
use quarterdeck_formats::config;
use serde_json::Value;

pub fn run() -> Result<()> {
    definitions().try_for_each(|it| Ok(write!(io::stdout(), "---\n{}", config::write(&it)?)?))
}

fn definitions() -> impl Iterator<Item = Value> {
    quarterdeck_custom_resources::definitions().into_iter().chain([quarterdeck_pools::definition()])
}

#[cfg(test)]
mod tests {
    use quarterdeck_formats::manifest;

    #[test]
    fn the_chart_has_these_definitions() {
        let chart = include_bytes!("../../../../deploy/chart/files/crds.yaml");
        let chart = manifest::parse("crds.yaml", chart).unwrap().into_iter().map(|it| it.object);
        assert!(
            chart.eq(super::definitions()),
            "run `target/debug/quarterdeck crds > deploy/chart/files/crds.yaml`"
        );
    }
}

//! The `--only` flag of the benchmarks that have several parts.

use clap::ValueEnum;

#[derive(clap::Args)]
pub struct Only<Part: ValueEnum + Send + Sync + 'static> {
    /// The parts to run, if not all
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Part>,
}

impl<Part: ValueEnum + PartialEq + Send + Sync> Only<Part> {
    pub fn wants(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }
}

//! What many policies cost: through the API server, against OPA, and in memory.

mod constraints;
mod fifty;

use anyhow::Result;
use quarterdeck_testbed::figures::Report;

pub use crate::load::Options;

pub async fn run(options: &Options) -> Result<Report> {
    let mut report =
        Report::new(format!("Many policies on a 2.5 KB pod: {} rounds", options.rounds));
    fifty::measure(options, &mut report).await?;
    constraints::against_opa(options, &mut report).await?;
    constraints::loaded(&mut report).await?;
    Ok(report)
}

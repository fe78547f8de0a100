//! The tests that are too slow for CI: other releases of the neighbours, and an upgrade.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use quarterdeck_tools::{programs, released};

struct Case {
    name: &'static str,
    /// For [`programs::version_variable`].
    versions: &'static [(&'static str, &'static str)],
    /// The name of a test binary, and its arguments.
    runs: &'static [(&'static str, &'static [&'static str])],
}

/// The end-to-end tests that Kubernetes 1.30 cannot pass.
const TOO_NEW: [&str; 6] = [
    // They compare with a later kubectl, and with later Pod Security Standards.
    "--skip=kubectl::generated_files",
    "--skip=pod_security::differential::",
    // They use pod-level resources, and resource claims.
    "--skip=pod_defaults::a_pod_that_made_its_own_choices",
    "--skip=node::large_machine::specs_count",
    "--skip=scheduling::direct::what_it_does_not_do",
    // It hides the usual release, and finds this one.
    "--skip=demo::without_a_control_plane",
];

const CASES: [Case; 7] = [
    Case { name: "upgrade", versions: &[], runs: &[("cluster", &["--ignored", "upgrade::"])] },
    Case {
        name: "oldest",
        versions: &[("kubernetes", "1.30.3"), ("helm", "3.19.0")],
        runs: &[("cluster", &[]), ("e2e", &TOO_NEW)],
    },
    Case {
        name: "newest",
        versions: &[("kubernetes", programs::KUBERNETES_VERSION), ("containerd", "2.4.2")],
        runs: &[("cluster", &[]), ("e2e", &["node::"])],
    },
    Case {
        name: "terraform",
        versions: &[("terraform", "1.15.5")],
        runs: &[("e2e", &["pools::tofu::"])],
    },
    Case { name: "knative", versions: &[], runs: &[("cluster", &["--ignored", "knative::"])] },
    Case { name: "kueue", versions: &[], runs: &[("e2e", &["--ignored", "kueue::"])] },
    Case { name: "cluster-api", versions: &[], runs: &[("e2e", &["--ignored", "cluster_api::"])] },
];

/// Runs the cases of these names, or all of them, and prints a table.
pub fn run(names: &[&str]) -> Result<()> {
    let find = |name: &&str| {
        CASES.iter().find(|it| it.name == *name).with_context(|| format!("no case is named {name}"))
    };
    let mut cases = names.iter().map(find).collect::<Result<Vec<_>>>()?;
    if cases.is_empty() {
        cases.extend(&CASES);
    }
    crate::build_for_tests()?;
    let (mut rows, mut failures) = (Vec::new(), 0);
    for case in cases {
        let (began, outcome) = (Instant::now(), case.run());
        failures += usize::from(outcome.is_err());
        let outcome =
            outcome.map_or_else(|error| format!("FAILED: {error:#}"), |()| "passed".into());
        let (name, seconds) = (case.name, began.elapsed().as_secs());
        rows.push(format!("{name:10} {:36} {seconds:5} s  {outcome}", case.subject()));
    }
    println!("{}", rows.join("\n"));
    ensure!(failures == 0, "{failures} of the cases failed");
    Ok(())
}

impl Case {
    fn run(&self) -> Result<()> {
        let outcomes = self.runs.iter().map(|(binary, args)| {
            let mut cargo = crate::cargo_test();
            cargo.envs(self.versions.iter().map(|(of, it)| (programs::version_variable(of), it)));
            // As in CI, a test that cannot run here fails instead of being skipped.
            cargo.env("CI", "true").args(["--test", binary, "--"]).args(*args);
            quarterdeck_tools::run(&mut cargo).ok().with_context(|| format!("the {binary} tests"))
        });
        // One binary's failure must not hide another's.
        Vec::from_iter(outcomes).into_iter().collect()
    }

    fn subject(&self) -> String {
        let versions = Vec::from_iter(self.versions.iter().map(|(of, it)| format!("{of} {it}")));
        match self.name {
            "upgrade" => format!("from {}", released::FIRST),
            "knative" => format!("knative {}", programs::KNATIVE_VERSION),
            "cluster-api" => format!("cluster-api {}", programs::CLUSTER_API_VERSION),
            "kueue" => format!("kueue {}", programs::KUEUE_VERSION),
            _ => versions.join(", "),
        }
    }
}

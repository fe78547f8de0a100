//! `quarterdeck explain`: asks a daemon for its recent decisions about one thing.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use axum::http::{Request, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use quarterdeck_formats::text::one_line;
use quarterdeck_runtime::Mode;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::{Exit, Format};
use crate::decisions::recent::Entry;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY: usize = 64 << 20;
/// With kubectl's short names.
const KINDS: [(&str, &str); 12] = [
    ("pod", "po"),
    ("deployment", "deploy"),
    ("replicaset", "rs"),
    ("statefulset", "sts"),
    ("daemonset", "ds"),
    ("job", "job"),
    ("cronjob", "cj"),
    ("node", "no"),
    ("service", "svc"),
    ("configmap", "cm"),
    ("pool", "pool"),
    ("plugin", "plugin"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Such as pod/web-0, deployment/web, pool/gpu or plugin/pod-security.
    #[arg(value_name = "KIND/NAME")]
    subject: String,
    /// Its namespace.
    #[arg(short, long, default_value = "default")]
    namespace: String,
    /// The daemon's admin port, which answers this only on loopback.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    admin: String,
    /// The form of the output.
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

pub async fn run(args: Args) -> Result<Exit> {
    let (kind, name) = args.subject.split_once('/').context("write the subject like pod/web-0")?;
    let kind = kind.split('.').next().unwrap_or_default().to_lowercase();
    let known =
        KINDS.iter().find(|(full, short)| kind == *short || kind.strip_suffix('s') == Some(full));
    let parts = [known.map_or(&*kind, |it| it.0), &args.namespace, name];
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.:".contains(it);
    ensure!(
        parts.iter().all(|it| !it.is_empty() && it.chars().all(is_plain)),
        "write the subject like pod/web-0"
    );

    let address = args.admin.trim_start_matches("http://").trim_end_matches('/');
    let fetched =
        tokio::time::timeout(TIMEOUT, fetch(address, format!("/decisions/{}", parts.join("/"))))
            .await;
    let entries = fetched.context("no answer in time").flatten();
    let entries =
        entries.with_context(|| format!("asking the daemon at {address} (see --admin)"))?;
    if entries.is_empty() {
        eprintln!("The daemon remembers no decision about {}.", args.subject);
    }
    entries.iter().try_for_each(|entry| args.output.print(entry))?;
    Ok(Exit::Success)
}

async fn fetch(address: &str, path: String) -> Result<Vec<Entry>> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let _driver = JoinSet::from_iter([connection]);
    let request = Request::get(path).header(header::HOST, address).body(Empty::<Bytes>::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_REPLY)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?
        .to_bytes();
    ensure!(
        head.status.is_success(),
        "{}: {}",
        head.status,
        one_line(String::from_utf8_lossy(&body).trim(), 200)
    );
    serde_json::from_slice(&body).context("reading its answer")
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The last instant that can be formatted.
        let at = UNIX_EPOCH + Duration::from_millis(self.at.min(253_402_300_799_000));
        let about = self.subjects.first().map(ToString::to_string).unwrap_or_default();
        let Self { plugin, interface, outcome, took_ms, .. } = self;
        let (digest, would) = (
            self.digest.get(..19).unwrap_or_default(),
            if self.mode == Mode::Monitor { "would " } else { "" },
        );
        let at = humantime::format_rfc3339_seconds(at);
        let line = format!(
            "{at} {about}: {interface} by {plugin} ({digest}) in {took_ms} ms: {would}{outcome}"
        );
        writeln!(out, "{}", one_line(&line, 1000))?;
        if self.reason.is_empty() {
            Ok(())
        } else {
            writeln!(out, "  {}", one_line(&self.reason, 2000))
        }
    }
}

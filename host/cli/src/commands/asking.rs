//! Finds the daemons that `status` and `explain` are about, and puts a question to each.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::{Request, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::{Api, Client};
use quarterdeck_control::api;
use quarterdeck_control::replicas::questions::{Group, PATIENCE, Question};
use quarterdeck_control::webhooks::reach;
use quarterdeck_custom_resources::reviews;
use quarterdeck_formats::text::one_line;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::config::USUAL_NAMESPACE;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY: usize = 64 << 20;
const USE_ADMIN: &str = "for a daemon without `replicas`, give --admin 127.0.0.1:8080";

#[derive(clap::Args)]
pub struct Daemons {
    /// The cluster whose replicas to ask. The default is as for kubectl.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where they run. The default is where the webhooks lead, or else `quarterdeck`.
    #[arg(long, value_name = "NAME")]
    daemon_namespace: Option<String>,
    /// Ask one daemon on its admin port instead.
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["kubeconfig", "daemon_namespace"])]
    admin: Option<String>,
}

impl Daemons {
    /// The name of each daemon, with its answer or why it gave none.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        question: &Question,
    ) -> Result<Vec<(String, Result<T>)>> {
        let parse = |json: &[u8]| serde_json::from_slice(json).context("reading its answer");
        if let Some(address) = &self.admin {
            let address = address.trim_start_matches("http://").trim_end_matches('/');
            let fetched = tokio::time::timeout(TIMEOUT, fetch(address, question)).await;
            let answer = fetched.context("no answer in time").flatten().and_then(|it| parse(&it));
            let answer =
                answer.with_context(|| format!("asking the daemon at {address} (see --admin)"))?;
            return Ok(vec![(address.into(), Ok(answer))]);
        }
        let client = api::connect(self.kubeconfig.as_deref())
            .await
            .map_err(|error| anyhow!("{error:#}; {USE_ADMIN}"))?;
        let answers = self.ask_replicas(&client, question).await?.into_iter();
        let silence = || format!("no answer in {PATIENCE:?}: it hangs, or has just ended");
        let read = |(replica, answer): (String, Option<String>)| {
            let answer = answer.with_context(silence).and_then(|it| parse(it.as_bytes()));
            (one_line(&replica, 100).into(), answer)
        };
        Ok(answers.map(read).collect())
    }

    async fn ask_replicas(
        &self,
        client: &Client,
        question: &Question,
    ) -> Result<Vec<(String, Option<String>)>> {
        let find = async {
            match (self.find(client).await, question) {
                // Someone who may not see the daemon's namespace can still ask in their own.
                (Err(error), Question::Decisions(it)) if api::status_code(&error) == Some(403) => {
                    Ok(Err(it))
                }
                (found, _) => found.map(Ok),
            }
        };
        let found = api::answered_within(TIMEOUT, find).await.context("looking for replicas")?;
        let (namespaces, groups) = match found {
            Ok(found) => found,
            Err(subject) => return reviews::ask(client, subject.clone()).await,
        };
        ensure!(
            !groups.is_empty(),
            "no replica is running in the namespace {namespaces}: look at its pods, or give \
             --daemon-namespace; {USE_ADMIN}"
        );
        let mut answers = Vec::new();
        for group in groups {
            answers.extend(group.ask(client, question).await?);
        }
        Ok(answers)
    }

    /// Returns where it looked too: not just anywhere, since a tenant can make a Lease that looks
    /// like a replica's.
    async fn find(&self, client: &Client) -> kube::Result<(String, Vec<Group>)> {
        let mut namespaces = BTreeSet::from_iter(self.daemon_namespace.clone());
        if namespaces.is_empty() {
            let listed = Api::<ValidatingWebhookConfiguration>::all(client.clone())
                .list(&Default::default())
                .await;
            let entries = listed.into_iter().flatten().filter_map(|it| it.webhooks).flatten();
            namespaces.extend(
                entries
                    .filter(|it| it.name == reach::NAME)
                    .filter_map(|it| Some(it.client_config.service?.namespace)),
            );
        }
        namespaces.extend(namespaces.is_empty().then(|| USUAL_NAMESPACE.into()));
        let mut groups = Vec::new();
        for namespace in &namespaces {
            groups.extend(Group::find(client, namespace).await?);
        }
        Ok((Vec::from_iter(namespaces).join(" or "), groups))
    }
}

async fn fetch(address: &str, question: &Question) -> Result<Bytes> {
    let path = match question {
        Question::Status => "/plugins".into(),
        Question::Decisions(subject) => format!("/decisions/{}", subject.join("/")),
    };
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let _driver = JoinSet::from_iter([connection]);
    let request = Request::get(path).header(header::HOST, address).body(Empty::<Bytes>::new())?;
    let response = sender.send_request(request).await;
    let (head, body) =
        response.context("no plain HTTP came back; is that the HTTPS port?")?.into_parts();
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
    Ok(body)
}

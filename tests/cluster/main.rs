//! The image and the chart on a real node, with the API server calling through the Service.
//!
//! These tests have a binary of their own, so that no other test runs a kubelet at the same time.

mod availability;
mod features;
mod images;
mod installation;
mod knative;
mod traffic;
mod upgrade;

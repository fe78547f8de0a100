//! End-to-end tests: the real daemon, against a real control plane or saved objects.
//!
//! They share one binary, so that it is linked once and control planes are bounded across them.

mod admission;
mod authoring;
mod capacity;
mod commands;
mod demo;
mod gatekeeper;
mod kubectl;
mod model;
mod node;
mod pod_defaults;
mod pod_security;
mod pools;
mod probe;
mod production;
mod rollout;
mod scale_down;
mod scheduling;
mod testbed;
mod tutorial;

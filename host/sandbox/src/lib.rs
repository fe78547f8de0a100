//! Runs WebAssembly guests within limits. This crate alone names Wasmtime.
//!
//! A [`Sandbox`] compiles a file into a [`Module`], whose [`Evaluator`] hides the guest's ABI. Each
//! decision is a [`Question`], which asks the evaluator and checks the answer. A guest reads the
//! world only through [`Facts`].

mod cache;
mod call;
mod compiler;
mod component;
mod engine;
mod evaluator;
mod facts;
mod failure;
mod grant;
mod guest;
mod interface;
mod json;
mod kubewarden;
mod module;
pub mod opa;
mod output;
pub mod package;
mod questions;
mod snapshot;
pub mod wit;
mod workers;

pub use call::{Call, Configuration, Limits, Reservation};
pub use engine::Sandbox;
pub use evaluator::{Decision, Evaluator};
pub use facts::{Candidates, Context, Facts, NoFacts};
pub use failure::{Failure, quote};
pub use grant::Grant;
pub use interface::Interface;
pub use json::Json;
pub use module::Module;
pub use output::{Output, Throttle};
pub use questions::{
    Answer, ForQuestion, MAX_SCORE, Next, Preference, Question, Review, Subject, Topology, Vacate,
    Verdict, for_question,
};
pub use workers::CallQueue;

//! The sandbox and the reloading, with guests of a few lines each.

mod guest;
mod limits;
mod loading;
mod reload;
mod wasi;

//! The sandbox and the reloading, with guests of a few lines each.

mod broken;
mod guest;
mod limits;
mod loading;
mod names;
mod pulls;
mod reload;
mod start_up;
mod wasi;

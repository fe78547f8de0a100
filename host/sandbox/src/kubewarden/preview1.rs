//! As much of WASI preview 1 as language runtimes need, none of it connected to the machine.

use std::io::Read;
use std::time::Duration;

use rand::RngCore;
use wasmtime::{Result, bail, ensure};

use super::exchange::{Frame, Guest};
use crate::guest::{CLOCK_STEP_NANOS, MAX_RANDOM_BYTES};

const BAD_FILE: i32 = 8;
const NOT_SUPPORTED: i32 = 52;
const CHARACTER_DEVICE: u8 = 2;
const WALL_CLOCK: usize = 0;
/// The usual limit on the pieces of one read or write.
const MAX_PIECES: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("it exited with the status {0}")]
pub(super) struct Exit(pub usize);

/// Returns the error number.
pub(super) fn call(name: &str, frame: &mut Frame, guest: &mut Guest) -> Result<i32> {
    let first = frame.argument(0);
    match name {
        "args_sizes_get" => {
            let arguments = arguments(guest);
            frame.write(0, &(arguments.len() as u32).to_le_bytes())?;
            frame.write(1, &(arguments.concat().len() as u32).to_le_bytes())?;
        }
        "args_get" => {
            let (arguments, start) = (arguments(guest), frame.argument(1));
            let addresses = (0..arguments.len()).map(|at| start + arguments[..at].concat().len());
            frame.write(0, &Vec::from_iter(addresses.flat_map(|it| (it as u32).to_le_bytes())))?;
            frame.write(1, arguments.concat().as_bytes())?;
        }
        "environ_sizes_get" => (0..2).try_for_each(|at| frame.write(at, &[0; 4]))?,
        "environ_get" | "sched_yield" | "fd_close" => {}
        "clock_res_get" => frame.write(1, &u64::from(CLOCK_STEP_NANOS).to_le_bytes())?,
        "clock_time_get" => frame.write(2, &(now(guest, first).as_nanos() as u64).to_le_bytes())?,
        "random_get" => {
            ensure!(
                frame.argument(1) as u64 <= MAX_RANDOM_BYTES,
                "it asked for over 1 MiB of random bytes"
            );
            guest.random().fill_bytes(frame.slice(0)?);
        }
        "fd_fdstat_get" if first <= 2 => {
            let mut status = [0; 24];
            status[0] = CHARACTER_DEVICE;
            frame.write(1, &status)?;
        }
        "fd_read" if first == 0 && guest.abi.is_command => {
            transfer(frame, |piece| Ok(guest.abi.input.read(piece)?))?;
        }
        "fd_read" if first == 0 => transfer(frame, |_| Ok(0))?,
        "fd_write" if first == 1 && guest.abi.is_command => {
            transfer(frame, |piece| guest.abi.answer(piece).map(|()| piece.len()))?;
        }
        "fd_write" if first == 1 || first == 2 => transfer(frame, |piece| {
            guest.output.stream(first == 2, piece);
            Ok(piece.len())
        })?,
        "poll_oneoff" => poll(frame, guest)?,
        "proc_exit" => return Err(Exit(first).into()),
        _ if name.starts_with("path_") || (name.starts_with("fd_") && first > 2) => {
            return Ok(BAD_FILE);
        }
        _ => return Ok(NOT_SUPPORTED),
    }
    Ok(0)
}

/// Each with its final zero.
fn arguments(guest: &Guest) -> Vec<String> {
    let operation = guest.abi.is_command.then_some(&*guest.abi.operation);
    ["policy.wasm"].into_iter().chain(operation).map(|it| format!("{it}\0")).collect()
}

fn now(guest: &mut Guest, clock: usize) -> Duration {
    guest.abi.has_read_facts |= clock == WALL_CLOCK;
    if clock == WALL_CLOCK { guest.read_wall_clock() } else { guest.read_clock() }
}

/// Reads or writes the pieces that the second and third arguments list, and reports the bytes.
fn transfer(frame: &mut Frame, mut each: impl FnMut(&mut [u8]) -> Result<usize>) -> Result<()> {
    let mut total = 0_u32;
    for at in 0..frame.argument(2).min(MAX_PIECES) {
        let piece = frame.read_u64(frame.argument(1) + 8 * at)?;
        let length = (piece >> 32) as usize;
        let done = each(frame.bytes(piece as u32 as usize, length)?)?;
        total = total.saturating_add(done as u32);
        if done < length {
            break;
        }
    }
    frame.write(3, &total.to_le_bytes())
}

/// Reports the subscription that is ready first. Only a clock is ever not ready.
fn poll(frame: &mut Frame, guest: &mut Guest) -> Result<()> {
    const SUBSCRIPTION: usize = 48;
    const CLOCK: u8 = 0;
    let mut subscriptions = Vec::new();
    for at in 0..frame.argument(2).min(MAX_PIECES) {
        let start = frame.argument(0) + SUBSCRIPTION * at;
        let mut field = |offset: usize| frame.read_u64(start + offset);
        let (user_data, kind, clock) = (field(0)?, field(8)? as u8, field(16)? as u32);
        let (timeout, is_absolute) = (Duration::from_nanos(field(24)?), field(40)? & 1 == 1);
        let wait = match (kind, is_absolute) {
            (CLOCK, true) => timeout.saturating_sub(now(guest, clock as usize)),
            (CLOCK, false) => timeout,
            _ => Duration::ZERO,
        };
        subscriptions.push((wait, user_data, kind));
    }
    let Some((wait, user_data, kind)) = subscriptions.into_iter().min() else {
        bail!("it polled an empty list")
    };
    guest.sleep(wait)?;
    let mut event = [0; 32];
    event[..8].copy_from_slice(&user_data.to_le_bytes());
    event[10] = kind;
    frame.write(1, &event)?;
    frame.write(3, &1_u32.to_le_bytes())
}

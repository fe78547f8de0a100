//! Makes a plugin of what a compiler for WASI preview 1 produces, at build time.

use std::path::Path;

use anyhow::{Context, Result};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as WASI, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as ADAPTER,
};
use wasmtime::{Caller, Config, Engine, Extern, Func, Instance, Module, OptLevel, Store, Val};
use wasmtime_wizer::Wizer;
use wit_component::{ComponentEncoder, StringEncoding};

use crate::snapshot::{self, Started};

const START: &str = "_initialize";
const BAD_FILE: i32 = 8;
const MAX_WAITS: u32 = 1000;
/// Libraries such as klog take it for granted that a program has a name.
const PROGRAM: &[u8] = b"plugin\0";

/// Notes in a core module which world of a folder of WIT it implements.
pub fn embed_world(module: &mut Vec<u8>, wit: &Path, world: &str) -> Result<()> {
    let mut resolve = wit_parser::Resolve::new();
    let (package, _) = resolve.push_dir(wit).context("reading the WIT")?;
    let world = resolve.select_world(&[package], Some(world))?;
    wit_component::embed_component_metadata(module, &resolve, world, StringEncoding::UTF8)
}

/// Turns a core module with embedded WIT into a component that uses WASI 0.2.
pub fn adapt(module: &[u8]) -> Result<Vec<u8>> {
    let encode = || {
        ComponentEncoder::default().validate(true).module(module)?.adapter(WASI, ADAPTER)?.encode()
    };
    encode().context("turning the module into a component")
}

/// Runs a Go module's start-up code, and returns one that begins where that ended. Otherwise every
/// decision would pay for it again.
pub fn pre_initialise(module: &[u8]) -> Result<Vec<u8>> {
    snapshot::take(Wizer::new().init_func(START), module, start)
}

fn start(module: &[u8]) -> Result<Started<u32>> {
    let engine = Engine::new(
        Config::new().cranelift_opt_level(OptLevel::None).wasm_backtrace_max_frames(None),
    )?;
    let (module, mut store) = (Module::from_binary(&engine, module)?, Store::new(&engine, 0));
    let mut imports = Vec::new();
    for import in module.imports() {
        let (is_wasi, name) = (import.module() == WASI, import.name().to_owned());
        let signature = import.ty().func().cloned().context("it imports more than functions")?;
        imports.push(Extern::from(Func::new(
            &mut store,
            signature,
            move |caller, arguments, results| {
                wasmtime::ensure!(is_wasi, "it calls `{name}`, which only works during a decision");
                results.fill(Val::I32(start_up_call(caller, &name, arguments)?));
                Ok(())
            },
        )));
    }
    let instance = Instance::new(&mut store, &module, &imports)?;
    instance.get_typed_func::<(), ()>(&mut store, START)?.call(&mut store, ())?;
    Ok(Started { store, instance })
}

/// A world with no environment or files, at the first instant of any decision's clock. The store
/// counts the waits.
fn start_up_call(mut caller: Caller<u32>, name: &str, arguments: &[Val]) -> wasmtime::Result<i32> {
    let Some(Extern::Memory(memory)) = caller.get_export("memory") else {
        wasmtime::bail!("it has no memory")
    };
    let argument =
        |at: usize| arguments.get(at).and_then(Val::i32).unwrap_or_default() as u32 as usize;
    match name {
        "args_sizes_get" | "environ_sizes_get" => {
            let sizes = if name == "args_sizes_get" { [1, PROGRAM.len() as u32] } else { [0, 0] };
            for (at, size) in sizes.into_iter().enumerate() {
                memory.write(&mut caller, argument(at), &size.to_le_bytes())?;
            }
        }
        "args_get" => {
            memory.write(&mut caller, argument(0), &(argument(1) as u32).to_le_bytes())?;
            memory.write(&mut caller, argument(1), PROGRAM)?;
        }
        "environ_get" | "sched_yield" => {}
        "clock_time_get" => memory.write(&mut caller, argument(2), &1u64.to_le_bytes())?,
        "random_get" => memory.write(&mut caller, argument(0), &vec![0x5a; argument(1)])?,
        // Only the first piece, as a write may. It is how a panic's message gets out.
        "fd_write" => {
            let mut piece = [0; 8];
            memory.read(&caller, argument(1), &mut piece)?;
            let (start, length) =
                (u64::from_le_bytes(piece) as u32, u64::from_le_bytes(piece) >> 32);
            let text = memory.data(&caller).get(start as usize..start as usize + length as usize);
            eprint!("{}", String::from_utf8_lossy(text.unwrap_or_default()));
            memory.write(&mut caller, argument(3), &piece[4..])?;
        }
        // No time passes here, but Go pauses a few times before it prints a panic.
        "poll_oneoff" => {
            *caller.data_mut() += 1;
            wasmtime::ensure!(
                *caller.data() <= MAX_WAITS,
                "it sleeps or waits, which only works during a decision"
            );
            memory.write(&mut caller, argument(3), &[0; 4])?;
        }
        "proc_exit" => wasmtime::bail!("it exits"),
        _ => return Ok(BAD_FILE),
    }
    Ok(0)
}

//! Runs a policy that speaks waPC or is a WASI command, in a fresh instance for each call.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context as _, anyhow, ensure};
use wasmtime::{
    Caller, Engine, Export, Extern, Instance, InstancePre, Linker, Module, Result, Store, Val, bail,
};
use wasmtime_wizer::Wizer;

use super::exchange::{Exchange, Frame, Guest};
use super::preview1::Exit;
use super::{host_calls, preview1};
use crate::snapshot::{self, Started};
use crate::{Call, Failure, Sandbox, quote};

const ENTRY: &str = "__guest_call";
/// The name of the entry in a module whose start-up code has already run.
const STARTED_ENTRY: &str = "__guest_call_started";
/// Wizer takes 24 bytes for each run of bytes that are not zero. A memory counts twice, since Wizer
/// exports it again.
const MAX_RUNS: usize = 2 << 20;

pub(super) struct Program {
    linked: InstancePre<Guest>,
    is_command: bool,
}

/// Takes the function's name, and returns its result if it has one.
type Import = fn(&str, &mut Frame, &mut Guest) -> Result<i32>;

impl Program {
    pub fn command(sandbox: &Sandbox, digest: &str, wasm: &[u8]) -> anyhow::Result<Self> {
        Self::link(&sandbox.core_module(&sandbox.engine, digest, wasm)?, true)
    }

    /// Runs the policy's start-up code once, so that each call begins with a copy of the result.
    pub fn wapc(sandbox: &Sandbox, digest: &str, wasm: &[u8]) -> anyhow::Result<Self> {
        let module = sandbox.compiled(&sandbox.engine, &format!("{digest}-started"), |engine| {
            // Wizer takes some things for granted that a valid module need not do.
            let started = catch_unwind(AssertUnwindSafe(|| after_start_up(engine, wasm)));
            started.unwrap_or_else(|_| Err(anyhow!("Wizer cannot read it"))).or_else(|error| {
                tracing::debug!(
                    error = format!("{error:#}"),
                    "a policy will start up in every call"
                );
                Module::from_binary(engine, wasm).map_err(anyhow::Error::from).context("compiling")
            })
        })?;
        Self::link(&module, false)
    }

    fn link(module: &Module, is_command: bool) -> anyhow::Result<Self> {
        let linked = link(module).map_err(anyhow::Error::from).context("linking")?;
        Ok(Self { linked, is_command })
    }

    /// Returns the guest's answer.
    pub fn run(
        &self,
        call: &mut Call,
        operation: &str,
        payload: String,
    ) -> Result<Vec<u8>, Failure> {
        let exchange = Exchange {
            is_command: self.is_command,
            operation: if self.is_command { operation.replace('_', "-") } else { operation.into() },
            input: payload.into_bytes().into(),
            ..Exchange::default()
        };
        let mut store = Guest::new(call, exchange).into_store(self.linked.module().engine());
        let result = self.linked.instantiate(&mut store).and_then(|it| self.enter(&mut store, it));
        let mut guest = store.into_data();
        guest.finish(call, result).map(|()| guest.abi.output)
    }

    fn enter(&self, store: &mut Store<Guest>, instance: Instance) -> Result<()> {
        let has_started = self.linked.module().get_export(STARTED_ENTRY).is_some();
        if !has_started {
            start_up(store, instance)?;
        }
        if self.is_command {
            return Ok(());
        }
        let lengths =
            (store.data().abi.operation.len() as u32, store.data().abi.input.len() as u32);
        let name = if has_started { STARTED_ENTRY } else { ENTRY };
        let entry = instance.get_typed_func::<(u32, u32), u32>(&mut *store, name)?;
        match entry.call(&mut *store, lengths)? {
            1 => Ok(()),
            _ => {
                Err(Failure::Error(quote(&String::from_utf8_lossy(&store.data().abi.error))).into())
            }
        }
    }
}

fn start_up(store: &mut Store<Guest>, instance: Instance) -> Result<()> {
    for name in ["_initialize", "_start", "wapc_init"] {
        let Some(start) = instance.get_func(&mut *store, name) else { continue };
        match start.call(&mut *store, &[], &mut []) {
            // TinyGo ends its start-up in this way, and a command its work.
            Err(error) if matches!(error.downcast_ref(), Some(Exit(0))) => {}
            result => result?,
        }
    }
    Ok(())
}

/// It fails for a module that changes its tables, and for start-up code that needs a decision's facts.
fn after_start_up(engine: &Engine, wasm: &[u8]) -> anyhow::Result<Module> {
    Module::validate(engine, wasm)?;
    let started = snapshot::take(Wizer::new().func_rename(STARTED_ENTRY, ENTRY), wasm, |wasm| {
        let mut call = Call::at_load();
        // The same random bytes on every replica.
        call.context.now = 0;
        let mut store = Guest::new(&call, Exchange::default()).into_store(engine);
        let instance = link(&Module::from_binary(engine, wasm)?)?.instantiate(&mut store)?;
        start_up(&mut store, instance)?;
        ensure!(!store.data().abi.has_read_facts, "it reads the cluster or the time of day");
        let memories = Vec::from_iter(instance.exports(&mut store).filter_map(Export::into_memory));
        let pairs = memories.iter().flat_map(|it| it.data(&store).array_windows());
        let runs = pairs.filter(|[before, byte]| *before == 0 && *byte != 0).count();
        ensure!(runs <= MAX_RUNS, "its memory has too many pieces");
        Ok(Started { store, instance })
    })?;
    Ok(Module::from_binary(engine, &started)?)
}

fn link(module: &Module) -> Result<InstancePre<Guest>> {
    let mut linker = Linker::new(module.engine());
    // Go imports some functions twice.
    linker.allow_shadowing(true);
    for import in module.imports() {
        let function: Import = match import.module() {
            "wapc" => wapc,
            "wasi_snapshot_preview1" => preview1::call,
            "host" | "kubewarden:javy/host" => command_host_call,
            _ => continue,
        };
        let (Some(signature), name) = (import.ty().func().cloned(), import.name().to_owned())
        else {
            continue;
        };
        let called = move |mut caller: Caller<Guest>, arguments: &[Val], results: &mut [Val]| {
            let Some(Extern::Memory(memory)) = caller.get_export("memory") else {
                bail!("it exports no memory")
            };
            let (memory, guest) = memory.data_and_store_mut(&mut caller);
            results.fill(Val::I32(function(&name, &mut Frame { memory, arguments }, guest)?));
            Ok(())
        };
        linker.func_new(import.module(), import.name(), signature, called)?;
    }
    linker.instantiate_pre(module)
}

fn wapc(name: &str, frame: &mut Frame, guest: &mut Guest) -> Result<i32> {
    let exchange = &mut guest.abi;
    match name {
        "__guest_request" => {
            frame.write(0, exchange.operation.as_bytes())?;
            frame.write(1, exchange.input.make_contiguous())?;
        }
        "__guest_response" => {
            exchange.output.clear();
            exchange.answer(frame.slice(0)?)?;
        }
        "__guest_error" => exchange.error = frame.slice(0)?.iter().take(4096).copied().collect(),
        "__console_log" => {
            [&*frame.slice(0)?, b"\n"].iter().for_each(|it| guest.output.stream(false, it))
        }
        "__host_call" => {
            let reply = host_calls::call(frame, guest)?;
            let is_success = reply.is_ok();
            (guest.abi.host_response, guest.abi.host_error) = match reply {
                Ok(response) => (response.into(), Vec::new()),
                Err(error) => (Vec::new(), error.into()),
            };
            return Ok(is_success.into());
        }
        "__host_response_len" => return Ok(exchange.host_response.len() as i32),
        "__host_response" => frame.write(0, &exchange.host_response)?,
        "__host_error_len" => return Ok(exchange.host_error.len() as i32),
        "__host_error" => frame.write(0, &exchange.host_error)?,
        _ => bail!("it calls {name}, which is not part of waPC"),
    }
    Ok(0)
}

/// Unlike in waPC, 0 is success.
fn command_host_call(_: &str, frame: &mut Frame, guest: &mut Guest) -> Result<i32> {
    let reply = host_calls::call(frame, guest)?;
    let (Ok(text) | Err(text)) = &reply;
    // A guest that never reads its replies must not make the host hold them all.
    if guest.abi.input.len() + text.len() > guest.limits.memory {
        return Err(Failure::Memory(guest.limits.memory).into());
    }
    guest.abi.input.extend(text.as_bytes());
    Ok(reply.is_err().into())
}

//! As much of WASI 0.2 as language runtimes need, none of it connected to the machine.
//!
//! `wasmtime-wasi` sleeps in real time whatever clock it is given, and no timeout can interrupt
//! that. Here nothing blocks, and files and sockets do not exist rather than being switched off.

use std::time::Duration;

use rand::RngCore;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{
    Component, ComponentNamedList, ComponentType, Lift, Linker, LinkerInstance, Lower, Resource,
    ResourceType,
};
use wasmtime::{Result, bail, ensure};

use super::guest::{Guest, State, Target};
use crate::guest::{CLOCK_STEP_NANOS, MAX_RANDOM_BYTES};

/// Handles cost host memory, which the guest's memory limit does not see.
const MAX_HANDLES: usize = 1000;

/// Every WASI resource has this one host type, so that they link whichever interfaces and
/// versions a guest mixes.
type Handle = Resource<()>;

#[derive(ComponentType, Lower)]
#[component(record)]
struct Datetime {
    seconds: u64,
    nanoseconds: u32,
}

#[derive(ComponentType, Lower)]
#[component(variant)]
enum StreamError {
    #[component(name = "last-operation-failed")]
    #[expect(dead_code, reason = "part of the type, but no operation here fails")]
    LastOperationFailed(Handle),
    #[component(name = "closed")]
    Closed,
}

type Io<T> = Result<T, StreamError>;

/// Defines the WASI functions that a component imports. Those that make no sense here trap when
/// called, since runtimes import far more than they use.
pub(super) fn define(linker: &mut Linker<Guest>, component: &Component) -> Result<()> {
    let engine = component.engine();
    for (import, item) in component.component_type().imports(engine) {
        let (Some((interface, _)), ComponentItem::ComponentInstance(instance)) =
            (import.strip_prefix("wasi:").and_then(|name| name.split_once("@0.2.")), item.ty)
        else {
            continue;
        };
        let mut linker = linker.instance(import)?;
        for (name, item) in instance.exports(engine) {
            match item.ty {
                ComponentItem::ComponentFunc(_) => {
                    Function { linker: &mut linker, name }.of(interface)?
                }
                ComponentItem::Resource(_) => {
                    linker.resource(name, ResourceType::host::<()>(), |mut store, handle| {
                        store.data_mut().abi.handles.remove(&handle);
                        Ok(())
                    })?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}

struct Function<'a, 'linker> {
    linker: &'a mut LinkerInstance<'linker, Guest>,
    name: &'a str,
}

impl Function<'_, '_> {
    fn of(self, interface: &str) -> Result<()> {
        let method = self.name.rsplit('.').next().unwrap_or_default();
        match (interface, method) {
            ("cli/environment", "get-environment") => self.gives(Vec::<(String, String)>::new),
            ("cli/environment", "get-arguments") => self.gives(Vec::<String>::new),
            ("cli/environment", "initial-cwd") => self.gives(|| None::<String>),
            ("cli/exit", "exit") => {
                self.does(|_, _: (Result<(), ()>,)| -> Result<()> { bail!("it exited") })
            }
            ("cli/stdin", _) => self.returns(|guest, ()| guest.abi.open(Target::Stdin)),
            ("cli/stdout", _) => self.returns(|guest, ()| guest.abi.open(Target::Stdout)),
            ("cli/stderr", _) => self.returns(|guest, ()| guest.abi.open(Target::Stderr)),
            ("cli/terminal-stdin" | "cli/terminal-stdout" | "cli/terminal-stderr", _) => {
                self.gives(|| None::<Handle>)
            }
            ("filesystem/preopens", _) => self.gives(Vec::<(Handle, String)>::new),

            ("clocks/monotonic-clock", "now") => {
                self.returns(|guest, ()| Ok(guest.read_clock().as_nanos() as u64))
            }
            ("clocks/monotonic-clock", "resolution") => self.gives(|| u64::from(CLOCK_STEP_NANOS)),
            ("clocks/monotonic-clock", "subscribe-instant") => {
                self.returns(|guest, (at,)| guest.abi.timer(Duration::from_nanos(at)))
            }
            ("clocks/monotonic-clock", "subscribe-duration") => self.returns(|guest, (after,)| {
                guest.abi.timer(guest.elapsed + Duration::from_nanos(after))
            }),
            ("clocks/wall-clock", "now") => self.returns(|guest, ()| {
                let now = guest.read_wall_clock();
                Ok(Datetime { seconds: now.as_secs(), nanoseconds: now.subsec_nanos() })
            }),
            ("clocks/wall-clock", "resolution") => {
                self.gives(|| Datetime { seconds: 0, nanoseconds: CLOCK_STEP_NANOS })
            }

            ("io/poll", "ready") => {
                self.returns(|guest, (it,)| Ok(guest.abi.ready_at(&it) <= guest.read_clock()))
            }
            ("io/poll", "block") => self.does(|guest, (it,)| guest.poll(&[it]).map(drop)),
            ("io/poll", "poll") => self.returns(|guest, (any,): (Vec<Handle>,)| guest.poll(&any)),

            ("io/streams", "read" | "blocking-read") => {
                self.returns(|_, _: (Handle, u64)| Ok(Io::<Vec<u8>>::Err(StreamError::Closed)))
            }
            ("io/streams", "check-write") => self.returns(|_, _: (Handle,)| Ok(Io::Ok(1u64 << 16))),
            ("io/streams", "write" | "blocking-write-and-flush") => {
                self.returns(|guest, (stream, bytes): (Handle, Vec<u8>)| {
                    let target = guest.abi.handles.get(&stream.rep());
                    guest.output.stream(target == Some(&Target::Stderr), &bytes);
                    Ok(Io::Ok(()))
                })
            }
            ("io/streams", "flush" | "blocking-flush") => {
                self.returns(|_, _: (Handle,)| Ok(Io::Ok(())))
            }
            ("io/streams", "subscribe") => {
                self.returns(|guest, _: (Handle,)| guest.abi.timer(Duration::ZERO))
            }

            (_, "get-random-bytes" | "get-insecure-random-bytes") => {
                self.returns(|guest, (count,): (u64,)| {
                    ensure!(count <= MAX_RANDOM_BYTES, "it asked for over 1 MiB of random bytes");
                    let mut bytes = vec![0; count as usize];
                    guest.random().fill_bytes(&mut bytes);
                    Ok(bytes)
                })
            }
            (_, "get-random-u64" | "get-insecure-random-u64") => {
                self.returns(|guest, ()| Ok(guest.random().next_u64()))
            }
            ("random/insecure-seed", _) => {
                self.returns(|guest, ()| Ok((guest.random().next_u64(), guest.random().next_u64())))
            }

            _ => {
                let refusal = format!("plugins cannot use wasi:{interface} {}", self.name);
                self.linker.func_new(self.name, move |_, _, _, _| bail!("{refusal}"))
            }
        }
    }

    fn does<P, R>(
        self,
        body: impl Fn(&mut Guest, P) -> Result<R> + Send + Sync + 'static,
    ) -> Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: ComponentNamedList + Lower + 'static,
    {
        self.linker.func_wrap(self.name, move |mut store, params| body(store.data_mut(), params))
    }

    fn returns<P, R>(self, body: fn(&mut Guest, P) -> Result<R>) -> Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: Lower + 'static,
    {
        self.does(move |guest, params| Ok((body(guest, params)?,)))
    }

    fn gives<R: Lower + 'static>(self, value: fn() -> R) -> Result<()> {
        self.does(move |_, ()| Ok((value(),)))
    }
}

impl State {
    fn open(&mut self, target: Target) -> Result<Handle> {
        ensure!(self.handles.len() < MAX_HANDLES, "it holds over {MAX_HANDLES} WASI handles");
        self.next_handle = self.next_handle.wrapping_add(1);
        self.handles.insert(self.next_handle, target);
        Ok(Handle::new_own(self.next_handle))
    }

    fn timer(&mut self, ready_at: Duration) -> Result<Handle> {
        self.open(Target::Timer { ready_at })
    }

    fn ready_at(&self, pollable: &Handle) -> Duration {
        match self.handles.get(&pollable.rep()) {
            Some(&Target::Timer { ready_at }) => ready_at,
            _ => Duration::ZERO,
        }
    }
}

impl Guest {
    /// Moves the clock to the earliest of the pollables, and lists those that are then ready.
    fn poll(&mut self, pollables: &[Handle]) -> Result<Vec<u32>> {
        let times: Vec<_> = pollables.iter().map(|pollable| self.abi.ready_at(pollable)).collect();
        let Some(earliest) = times.iter().min() else { bail!("it polled an empty list") };
        self.sleep(earliest.saturating_sub(self.elapsed))?;
        Ok((0..).zip(times).filter(|(_, at)| *at <= self.elapsed).map(|(index, _)| index).collect())
    }
}

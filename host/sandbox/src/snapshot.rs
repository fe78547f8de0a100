//! Turns a core module into one that begins where its start-up code ended, with Wizer.

use std::borrow::Cow;
use std::ops::Range;
use std::pin::pin;
use std::task::{self, Poll, Waker};

use anyhow::{Context, Result, bail};
use wasmparser::{DataKind, Payload};
use wasmtime::{Instance, Store, Val};
use wasmtime_wizer::{InstanceState, SnapshotVal, ValType, Wizer};

/// An instance whose start-up code has run.
pub(crate) struct Started<T: 'static> {
    pub store: Store<T>,
    pub instance: Instance,
}

/// `start` is given a copy of the module that exports its state, and must run that copy's start-up code.
pub(crate) fn take<T: Send + 'static>(
    wizer: &Wizer,
    module: &[u8],
    start: impl FnOnce(&[u8]) -> Result<Started<T>>,
) -> Result<Vec<u8>> {
    let (_, instrumented) = wizer.instrument(module)?;
    let dataless = without_data(module)?;
    let (context, _) = wizer.instrument(&dataless)?;
    let mut started = start(&instrumented)?;
    match pin!(wizer.snapshot(&context, &mut started))
        .poll(&mut task::Context::from_waker(Waker::noop()))
    {
        Poll::Ready(snapshot) => Ok(snapshot?),
        Poll::Pending => bail!("the snapshot did not finish"),
    }
}

/// The snapshot replaces the data, but Wizer would keep a stub of each segment, and Go writes as many
/// as a module may have. Passive segments are named by the code, so a module with any stays whole.
fn without_data(module: &[u8]) -> Result<Cow<'_, [u8]>> {
    const HEADER: usize = 8;
    let (mut kept, mut start) = (module.get(..HEADER).unwrap_or_default().to_vec(), HEADER);
    for payload in wasmparser::Parser::new(0).parse_all(module) {
        let payload = payload?;
        let Some((_, Range { end, .. })) = payload.as_section() else { continue };
        match payload {
            Payload::DataSection(segments) => {
                if segments.into_iter().flatten().any(|it| matches!(it.kind, DataKind::Passive)) {
                    return Ok(module.into());
                }
            }
            Payload::DataCountSection { .. } => {}
            _ => kept.extend(module.get(start..end).context("the module is cut short")?),
        }
        start = end;
    }
    Ok(kept.into())
}

/// Wizer asks only for what it has exported itself.
impl<T: Send> InstanceState for Started<T> {
    async fn global_get(&mut self, name: &str, _: ValType) -> SnapshotVal {
        match self.instance.get_global(&mut self.store, name).map(|it| it.get(&mut self.store)) {
            Some(Val::I64(value)) => SnapshotVal::I64(value),
            Some(Val::F32(bits)) => SnapshotVal::F32(bits),
            Some(Val::F64(bits)) => SnapshotVal::F64(bits),
            Some(Val::V128(value)) => SnapshotVal::V128(value.as_u128()),
            other => SnapshotVal::I32(other.and_then(|it| it.i32()).unwrap_or_default()),
        }
    }

    async fn memory_contents(&mut self, name: &str, contents: impl FnOnce(&[u8]) + Send) {
        contents(
            self.instance.get_memory(&mut self.store, name).map_or(&[], |it| it.data(&self.store)),
        );
    }
}

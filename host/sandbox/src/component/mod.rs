//! The ABI of components that implement the `quarterdeck:policy` WIT package.

mod exports;
mod guest;
mod imports;
mod names;
mod wasi;

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use quarterdeck_formats::admission::AdmissionRequest;
use wasmtime::Store;
use wasmtime::component::{Component, Instance, InstancePre, Linker};

use self::exports::Exports;
pub(crate) use self::exports::interfaces_named_in;
use self::guest::{Guest, State};
use crate::wit::plugin::Description;
use crate::wit::{
    self, admission, gang_scheduling, pool_sizing, preemption, scale_down, scheduling, topology,
};
use crate::{Call, Decision, Evaluator, Failure, Interface, Sandbox, quote};

/// A linked component, which answers each call in a fresh instance.
pub(crate) struct ComponentEvaluator {
    linked: InstancePre<Guest>,
    exports: Exports,
}

impl ComponentEvaluator {
    pub fn compile(sandbox: &Sandbox, digest: &str, wasm: &[u8]) -> Result<Self> {
        let component = sandbox.compiled(&sandbox.engine, digest, |engine| {
            let component = Component::from_binary(engine, &as_component(wasm)?);
            component.map_err(anyhow::Error::from).context("compiling")
        })?;
        let linked = link(&component).map_err(anyhow::Error::from).context("linking")?;
        Ok(Self { exports: Exports::find(&linked)?, linked })
    }

    fn run<T>(
        &self,
        call: &mut Call,
        function: impl FnOnce(&mut Store<Guest>, &Instance) -> wasmtime::Result<T>,
    ) -> Result<T, Failure> {
        let mut store = Guest::new(call, State::default()).into_store(self.linked.engine());
        let result = self.linked.instantiate(&mut store).and_then(|at| function(&mut store, &at));
        let mut guest = store.into_data();
        call.reservations = std::mem::take(&mut guest.abi.reservations);
        guest.finish(call, result)
    }
}

impl Evaluator for ComponentEvaluator {
    fn interfaces(&self) -> Vec<Interface> {
        self.exports.interfaces.clone()
    }

    fn imports_and_exports(&self) -> (Vec<String>, Vec<String>) {
        let (component, engine) = (self.linked.component().component_type(), self.linked.engine());
        let imports = component.imports(engine).map(|(name, _)| name.into()).collect();
        (imports, component.exports(engine).map(|(name, _)| name.into()).collect())
    }

    fn describe(&self, call: &mut Call) -> Result<Description, Failure> {
        self.run(call, |store, at| {
            self.exports.check_types(store, at)?;
            self.exports.plugin.load(&mut *store, at)?.call_describe(store)
        })
    }

    fn validate_settings(&self, call: &mut Call) -> Result<Result<(), String>, Failure> {
        let export = &self.exports.plugin;
        self.run(call, |store, at| export.load(&mut *store, at)?.call_validate_settings(store))
    }

    fn subscribe(&self, call: &mut Call) -> Result<admission::Subscription, Failure> {
        let export = exported(&self.exports.admission)?;
        self.run(call, |store, at| export.load(&mut *store, at)?.call_subscribe(store))
    }

    fn review(
        &self,
        call: &mut Call,
        request: &Arc<AdmissionRequest>,
    ) -> Result<Decision, Failure> {
        let request = admission::Request::from(&**request);
        let export = exported(&self.exports.admission)?;
        let answer =
            self.run(call, |store, at| export.load(&mut *store, at)?.call_review(store, &request))?;
        let admission::Decision { verdict, warnings } = decided(answer)?;
        let (denials, patch) = match verdict {
            admission::Verdict::Allow => (Vec::new(), None),
            admission::Verdict::Patch(patch) => (Vec::new(), Some(patch)),
            admission::Verdict::Deny(reason) => (vec![reason], None),
        };
        Ok(Decision { denials, patch, warnings })
    }

    fn place(
        &self,
        call: &mut Call,
        pod: &wit::Pod,
        nodes: u32,
    ) -> Result<scheduling::Placement, Failure> {
        let export = exported(&self.exports.scheduling)?;
        decided(
            self.run(call, |store, at| {
                export.load(&mut *store, at)?.call_place(store, pod, nodes)
            })?,
        )
    }

    fn confine(
        &self,
        call: &mut Call,
        members: &gang_scheduling::Members,
        nodes: u32,
    ) -> Result<gang_scheduling::Scope, Failure> {
        let export = exported(&self.exports.gang_scheduling)?;
        decided(self.run(call, |store, at| {
            export.load(&mut *store, at)?.call_confine(store, members, nodes)
        })?)
    }

    fn next(&self, call: &mut Call, pods: &[wit::Pod]) -> Result<u32, Failure> {
        let export = exported(&self.exports.queue_sort)?;
        decided(self.run(call, |store, at| export.load(&mut *store, at)?.call_next(store, pods))?)
    }

    fn rank(
        &self,
        call: &mut Call,
        contest: &preemption::Contest,
    ) -> Result<preemption::Ranking, Failure> {
        let export = exported(&self.exports.preemption)?;
        decided(
            self.run(call, |store, at| export.load(&mut *store, at)?.call_rank(store, contest))?,
        )
    }

    fn align(
        &self,
        call: &mut Call,
        machine: &topology::Machine,
        demands: &[topology::Demand],
    ) -> Result<Option<topology::Alignment>, Failure> {
        let export = exported(&self.exports.topology)?;
        decided(self.run(call, |store, at| {
            export.load(&mut *store, at)?.call_align(store, machine, demands)
        })?)
    }

    fn choose(
        &self,
        call: &mut Call,
        request: &scale_down::Request,
    ) -> Result<scale_down::Choice, Failure> {
        let export = exported(&self.exports.scale_down)?;
        decided(
            self.run(call, |store, at| export.load(&mut *store, at)?.call_choose(store, request))?,
        )
    }

    fn size(
        &self,
        call: &mut Call,
        pool: &pool_sizing::Pool,
    ) -> Result<pool_sizing::Plan, Failure> {
        let export = exported(&self.exports.pool_sizing)?;
        decided(self.run(call, |store, at| export.load(&mut *store, at)?.call_size(store, pool))?)
    }

    fn pace(
        &self,
        call: &mut Call,
        removal: &wit::drain::Removal,
    ) -> Result<Option<wit::drain::Schedule>, Failure> {
        let export = exported(&self.exports.drain)?;
        decided(
            self.run(call, |store, at| export.load(&mut *store, at)?.call_pace(store, removal))?,
        )
    }

    fn prefer(
        &self,
        call: &mut Call,
        tender: &wit::pool_choice::Tender,
    ) -> Result<Option<Vec<u32>>, Failure> {
        let export = exported(&self.exports.pool_choice)?;
        decided(
            self.run(call, |store, at| export.load(&mut *store, at)?.call_prefer(store, tender))?,
        )
    }

    fn vacate(
        &self,
        call: &mut Call,
        occupancy: &wit::consolidation::Occupancy,
    ) -> Result<Vec<u32>, Failure> {
        let export = exported(&self.exports.consolidation)?;
        decided(
            self.run(call, |store, at| {
                export.load(&mut *store, at)?.call_vacate(store, occupancy)
            })?,
        )
    }
}

fn exported<T>(interface: &Option<T>) -> Result<&T, Failure> {
    interface.as_ref().ok_or_else(Failure::not_exported)
}

fn decided<T>(answer: Result<T, String>) -> Result<T, Failure> {
    answer.map_err(|error| Failure::Error(quote(&error)))
}

pub(crate) fn as_component(wasm: &[u8]) -> Result<Cow<'_, [u8]>> {
    if wasmparser::Parser::is_component(wasm) {
        return Ok(wasm.into());
    }
    ensure!(!wasm.is_empty(), "the file is empty");
    ensure!(wasmparser::Parser::is_core_wasm(wasm), "the file is not WebAssembly");
    let has_wit = wasmparser::Parser::new(0).parse_all(wasm).try_fold(false, |found, payload| {
        Ok::<_, wasmparser::BinaryReaderError>(match payload? {
            wasmparser::Payload::CustomSection(it) => {
                found || it.name().starts_with("component-type")
            }
            _ => found,
        })
    });
    ensure!(
        has_wit.context("the file is damaged or incomplete")?,
        "it is a core module with no embedded WIT; build it with the SDK or wit-bindgen"
    );
    // Wasmtime validates the result, so the encoder need not.
    let encode =
        || wit_component::ComponentEncoder::default().validate(false).module(wasm)?.encode();
    Ok(encode().context("turning the core module into a component")?.into())
}

fn link(component: &Component) -> wasmtime::Result<InstancePre<Guest>> {
    let mut linker = Linker::new(component.engine());
    imports::define(&mut linker)?;
    wasi::define(&mut linker, component)?;
    linker.instantiate_pre(component)
}

//! OPA's ABI, for Rego that `opa build` has compiled.
//!
//! The ABI resets the guest's heap for each evaluation, so an instance serves many calls, and its
//! `data` is parsed only when that changes.

mod builtins;
mod instance;
pub mod inventory;
mod parser;
mod sprintf;
mod term;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use self::instance::{Builtins, Instance};
pub use self::instance::{Data, Heap, Input};
pub use self::parser::Parser;
use crate::{Call, Failure, Sandbox, quote};

/// More instances than this are made only in a burst, and are not kept.
const MAX_IDLE: usize = 8;

/// A compiled module, whose first entry point is the one that is evaluated.
pub struct Rego {
    digest: String,
    module: wasmtime::Module,
    builtins: Arc<Builtins>,
    idle: Mutex<Vec<Instance>>,
}

impl Rego {
    /// Compiles a module. It is an error if the module needs a builtin that the host lacks.
    pub fn compile(sandbox: &Sandbox, wasm: &[u8]) -> Result<Self> {
        let digest = format!("sha256:{:x}", Sha256::digest(wasm));
        let module = sandbox.core_module(&sandbox.lasting, &digest, wasm)?;
        let mut call = Call::at_load();
        let listed = Instance::new(&module, Arc::default(), &mut call)
            .and_then(|mut it| it.list_builtins(&mut call))
            .context("asking for its builtins")?;
        let wanted =
            BTreeMap::<String, i32>::deserialize(listed).context("reading its builtins")?;
        let (mut builtins, mut missing) = (HashMap::new(), Vec::new());
        for (name, id) in wanted {
            match builtins::named(&name) {
                Some(builtin) => _ = builtins.insert(id, builtin),
                None => missing.push(name),
            }
        }
        ensure!(
            missing.is_empty(),
            "its Rego needs the builtin {}, which Quarterdeck does not have",
            quote(&missing.join(" and "))
        );
        Ok(Self { digest, module, builtins: builtins.into(), idle: Mutex::default() })
    }

    /// The digest of the module.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The value of the entry point for an input, or null if that is undefined.
    pub fn evaluate(&self, call: &mut Call, input: Input, data: Data) -> Result<Value, Failure> {
        let mut results = self.with_instance(call, |it, call| it.evaluate(call, input, data))?;
        Ok(results.pointer_mut("/0/result").map(Value::take).unwrap_or_default())
    }

    fn instance(&self, call: &mut Call) -> Result<Instance, Failure> {
        Instance::new(&self.module, self.builtins.clone(), call)
    }

    fn with_instance<T>(
        &self,
        call: &mut Call,
        run: impl FnOnce(&mut Instance, &mut Call) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let idle = self.idle.lock().pop().filter(|it| it.memory() <= call.limits.memory);
        let mut instance = idle.map_or_else(|| self.instance(call), Ok)?;
        // After a trap the instance is in no known state, and is dropped here.
        let result = run(&mut instance, call)?;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE && !instance.is_bloated() {
            idle.push(instance);
        }
        Ok(result)
    }
}

//! From the bytes of a `.wasm` file to its evaluator.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use quarterdeck_formats::file::MIB;
use sha2::{Digest, Sha256};

use crate::component::{self, ComponentEvaluator};
use crate::kubewarden::{self, KubewardenEvaluator};
use crate::{Evaluator, Interface, Sandbox};

/// A compiled and linked `.wasm` file, not yet configured.
pub struct Module {
    digest: String,
    evaluator: Box<dyn Evaluator>,
}

impl Module {
    /// The largest `.wasm` file, in bytes.
    pub const MAX_SIZE: u64 = 128 * MIB;

    /// Compiles a component, a core module with embedded WIT, or a Kubewarden policy. This can
    /// take seconds.
    pub fn compile(sandbox: &Sandbox, wasm: &[u8]) -> Result<Arc<Self>> {
        let digest = Self::digest_of(wasm);
        if let Some(metadata) = kubewarden::Metadata::of(wasm) {
            let evaluator = KubewardenEvaluator::compile(sandbox, &digest, wasm, metadata?)?;
            return Ok(Self::new(digest, evaluator));
        }
        let evaluator = ComponentEvaluator::compile(sandbox, &digest, wasm)?;
        Ok(Self::new(digest, evaluator))
    }

    /// A module that this evaluator answers for.
    pub fn new(digest: String, evaluator: impl Evaluator + 'static) -> Arc<Self> {
        Arc::new(Self { digest, evaluator: Box::new(evaluator) })
    }

    /// The same plugin as a component, which is what other tools expect of a registry. A
    /// Kubewarden policy stays as it is.
    pub fn as_component(wasm: &[u8]) -> Result<Cow<'_, [u8]>> {
        match kubewarden::Metadata::of(wasm) {
            Some(_) => Ok(wasm.into()),
            None => component::as_component(wasm),
        }
    }

    /// `sha256:` and the hash of some bytes.
    pub fn digest_of(bytes: &[u8]) -> String {
        format!("sha256:{:x}", Sha256::digest(bytes))
    }

    /// The decisions that a file says it makes, even if the file would not compile. `None` if the
    /// file is too damaged to say.
    pub fn interfaces_named_in(wasm: &[u8]) -> Option<Vec<Interface>> {
        let of_kubewarden = || kubewarden::Metadata::of(wasm).map(|_| vec![Interface::Admission]);
        component::interfaces_named_in(wasm).or_else(of_kubewarden)
    }

    /// The digest of the file.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The decisions that the module makes.
    pub fn interfaces(&self) -> Vec<Interface> {
        self.evaluator.interfaces()
    }

    /// What answers for the module.
    pub fn evaluator(&self) -> &dyn Evaluator {
        &*self.evaluator
    }
}

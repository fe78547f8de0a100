//! Parses an input once for many modules. Parsing costs several times what a usual rule does.
//!
//! A parsed value is a stretch of a guest's heap, and means the same at the same address of any
//! module with the same runtime. Only `true` and `false` lie outside that stretch, just after the
//! module's own strings. So the parser is a module with one long string, which moves the two
//! booleans and the heap above all that other modules keep.

use serde_json::Value;

use super::instance::Heap;
use super::{Input, Rego};
use crate::{Call, Failure};

const PADDING: usize = 128 << 10;

/// It has every type, an escape, and enough keys for an object to grow.
const SAMPLE: &str =
    r#"{"a":{"b":[true,false,null,1,-2.5,"\n"],"c":{},"d":0,"e":0,"f":0,"g":0,"h":0}}"#;

/// The module that parses for the others.
pub struct Parser(pub Rego);

impl Parser {
    /// The text that the Rego of the module must use.
    pub fn padding() -> String {
        " ".repeat(PADDING)
    }

    /// Parses within the call's limits.
    pub fn parse(&self, call: &mut Call, json: &str) -> Result<Heap, Failure> {
        self.0.with_instance(call, |instance, call| instance.parse(call, json))
    }

    /// Whether a module reads what this one has parsed as it reads what it has parsed itself. The
    /// ABI does not promise that, and the two may come from different releases of OPA.
    pub fn suits(&self, module: &Rego) -> bool {
        let mut call = Call::at_load();
        let Ok(heap) = self.parse(&mut call, SAMPLE) else { return false };
        let additions = &[(r#"["a","g"]"#, "true"), (r#"["a","c","i"]"#, "[]")];
        let mut echo = |parsed| -> Option<Value> {
            let mut instance = module.instance(&mut call).ok().filter(|it| it.can_hold(&heap))?;
            instance.echo(&mut call, Input { json: SAMPLE, parsed, additions }).ok()
        };
        echo(None).is_some_and(|own| echo(Some(&heap)) == Some(own))
    }
}

//! One instance of a Rego module.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use wasmtime::{
    AsContextMut, Caller, Extern, ExternType, Func, Memory, Module, Result, Store, TypedFunc, Val,
    bail, ensure, format_err,
};

use super::builtins::Builtin;
use super::term::Term;
use crate::guest::{self, MAX_ANSWER};
use crate::{Call, Failure};

/// A guest's memory never shrinks, so an instance that one request made this much larger is not kept.
const MAX_SPARE_MEMORY: usize = 4 << 20;

/// By the ids that one module has for them.
pub(super) type Builtins = HashMap<i32, Builtin>;
type Guest = guest::Guest<Option<Arc<Values>>>;

/// The document `data`.
pub struct Data<'a> {
    /// What the document is made of. An instance that has it already does not parse it again.
    pub parts: Vec<Arc<str>>,
    /// Writes the document as JSON.
    pub write: &'a dyn Fn(&[Arc<str>]) -> String,
}

/// The document `input`.
#[derive(Clone, Copy, Default)]
pub struct Input<'a> {
    /// An object.
    pub json: &'a str,
    /// The same object, from a [`Parser`](super::Parser) that suits the module.
    pub parsed: Option<&'a Heap>,
    /// Values to set in the object, each after its path. Both are JSON.
    pub additions: &'a [(&'a str, &'a str)],
}

/// A stretch of one instance's memory that holds a parsed value.
pub struct Heap {
    start: u32,
    bytes: Vec<u8>,
    value: u32,
}

/// The exports that move values in and out.
struct Values {
    memory: Memory,
    malloc: TypedFunc<u32, u32>,
    parse: TypedFunc<(u32, u32), u32>,
    dump_json: TypedFunc<u32, u32>,
    /// Unlike JSON, this form tells a set from an array.
    dump_term: TypedFunc<u32, u32>,
}

pub(super) struct Instance {
    store: Store<Guest>,
    exports: Exports,
    data: Option<Parsed>,
}

struct Exports {
    values: Arc<Values>,
    /// The top of the heap while that is empty.
    base: u32,
    builtins: TypedFunc<(), u32>,
    get_heap: TypedFunc<(), u32>,
    set_heap: TypedFunc<u32, ()>,
    new_context: TypedFunc<(), u32>,
    set_input: TypedFunc<(u32, u32), ()>,
    set_data: TypedFunc<(u32, u32), ()>,
    eval: TypedFunc<u32, u32>,
    get_result: TypedFunc<u32, u32>,
    /// Since version 1.1 of the ABI.
    add_path: Option<TypedFunc<(u32, u32, u32), u32>>,
}

struct Parsed {
    parts: Vec<Arc<str>>,
    value: u32,
    /// The top of the heap with only this on it.
    heap: u32,
}

impl Instance {
    pub fn new(module: &Module, builtins: Arc<Builtins>, call: &mut Call) -> Result<Self, Failure> {
        let mut store = Guest::new(call, None).into_store(module.engine());
        let exports = Exports::instantiate(&mut store, module, &builtins);
        Ok(Self { exports: store.data_mut().finish(call, exports)?, store, data: None })
    }

    pub fn memory(&self) -> usize {
        self.store.data().memory_used
    }

    pub fn is_bloated(&self) -> bool {
        self.memory() > self.data.as_ref().map_or(0, |it| it.heap as usize) + MAX_SPARE_MEMORY
    }

    pub fn list_builtins(&mut self, call: &mut Call) -> Result<Value, Failure> {
        self.dump(call, |store, exports, _| exports.builtins.call(store, ()))
    }

    pub fn can_hold(&self, heap: &Heap) -> bool {
        heap.lies_above(self.exports.base)
    }

    pub fn parse(&mut self, call: &mut Call, json: &str) -> Result<Heap, Failure> {
        self.run(call, |store, Exports { values, base, set_heap, get_heap, .. }, data| {
            *data = None;
            set_heap.call(&mut *store, *base)?;
            let booleans = values.put(&mut *store, "true")?.min(values.put(&mut *store, "false")?);
            let (start, value) = (booleans.min(*base), values.put(&mut *store, json)?);
            let end = get_heap.call(&mut *store, ())?;
            let bytes = values.memory.data(&*store).get(start as usize..end as usize);
            Ok(Heap {
                start,
                bytes: bytes.ok_or_else(|| format_err!("it has no heap"))?.into(),
                value,
            })
        })
    }

    /// The input, as the guest sees it.
    pub fn echo(&mut self, call: &mut Call, input: Input) -> Result<Value, Failure> {
        self.dump(call, |store, exports, data| {
            *data = None;
            exports.put_input(store, exports.base, input)
        })
    }

    pub fn evaluate(
        &mut self,
        call: &mut Call,
        input: Input,
        data: Data,
    ) -> Result<Value, Failure> {
        self.dump(call, |store, exports, parsed| {
            let is_same = |(a, b): (&Arc<str>, &Arc<str>)| Arc::ptr_eq(a, b) || a == b;
            let is_current = |it: &Parsed| {
                it.parts.len() == data.parts.len() && it.parts.iter().zip(&data.parts).all(is_same)
            };
            let Parsed { value: data, heap, .. } = match parsed.take().filter(is_current) {
                Some(current) => parsed.insert(current),
                None => parsed.insert(exports.parse_data(store, data)?),
            };
            let input = exports.put_input(store, *heap, input)?;
            let context = exports.new_context.call(&mut *store, ())?;
            exports.set_input.call(&mut *store, (context, input))?;
            exports.set_data.call(&mut *store, (context, *data))?;
            exports.eval.call(&mut *store, context)?;
            exports.get_result.call(store, context)
        })
    }

    /// Runs `function`, and reads the value whose address that returns.
    fn dump(
        &mut self,
        call: &mut Call,
        function: impl FnOnce(&mut Store<Guest>, &Exports, &mut Option<Parsed>) -> Result<u32>,
    ) -> Result<Value, Failure> {
        self.run(call, |store, exports, data| {
            let address = function(store, exports, data)?;
            let text = exports.values.dump_json.call(&mut *store, address)?;
            let json = serde_json::from_slice(text_at(exports.values.memory.data(&*store), text)?);
            Ok(json.map_err(|error| Failure::BadAnswer(error.to_string()))?)
        })
    }

    /// Runs `function` within the call's limits.
    fn run<T>(
        &mut self,
        call: &mut Call,
        function: impl FnOnce(&mut Store<Guest>, &Exports, &mut Option<Parsed>) -> Result<T>,
    ) -> Result<T, Failure> {
        let Self { store, exports, data } = self;
        let mut guest = Guest::new(call, Some(exports.values.clone()));
        guest.memory_used = store.data().memory_used;
        *store.data_mut() = guest;
        store.set_epoch_deadline(1);
        let result = function(store, exports, data);
        store.data_mut().forget_facts();
        store.data_mut().finish(call, result)
    }
}

impl Exports {
    fn instantiate(
        store: &mut Store<Guest>,
        module: &Module,
        builtins: &Arc<Builtins>,
    ) -> Result<Self> {
        let (mut imports, mut memory) = (Vec::<Extern>::new(), None);
        for import in module.imports() {
            imports.push(match (import.name(), import.ty()) {
                ("memory", ExternType::Memory(it)) => {
                    (*memory.insert(Memory::new(&mut *store, it)?)).into()
                }
                (name @ ("opa_abort" | "opa_println"), _) => {
                    let is_fatal = name == "opa_abort";
                    Func::wrap(&mut *store, move |it: Caller<Guest>, text: u32| {
                        print(it, text, is_fatal)
                    })
                    .into()
                }
                (name, ExternType::Func(signature)) if name.starts_with("opa_builtin") => {
                    let builtins = builtins.clone();
                    let function = move |caller: Caller<Guest>,
                                         arguments: &[Val],
                                         results: &mut [Val]| {
                        results.fill(Val::I32(call_builtin(caller, &builtins, arguments)? as i32));
                        Ok(())
                    };
                    Func::new(&mut *store, signature, function).into()
                }
                (name, _) => bail!("it imports {name}, which is not part of OPA's ABI"),
            });
        }
        let instance = wasmtime::Instance::new(&mut *store, module, &imports)?;
        macro_rules! export {
            ($name:literal) => {
                instance.get_typed_func(&mut *store, $name)?
            };
        }
        let values = Values {
            memory: memory.ok_or_else(|| format_err!("it imports no memory"))?,
            malloc: export!("opa_malloc"),
            parse: export!("opa_json_parse"),
            dump_json: export!("opa_json_dump"),
            dump_term: export!("opa_value_dump"),
        };
        // Older modules set their heap up at the first allocation.
        values.malloc.call(&mut *store, 0)?;
        let get_heap: TypedFunc<(), u32> = export!("opa_heap_ptr_get");
        Ok(Self {
            values: values.into(),
            base: get_heap.call(&mut *store, ())?,
            get_heap,
            builtins: export!("builtins"),
            set_heap: export!("opa_heap_ptr_set"),
            new_context: export!("opa_eval_ctx_new"),
            set_input: export!("opa_eval_ctx_set_input"),
            set_data: export!("opa_eval_ctx_set_data"),
            eval: export!("eval"),
            get_result: export!("opa_eval_ctx_get_result"),
            add_path: instance.get_typed_func(&mut *store, "opa_value_add_path").ok(),
        })
    }

    /// Empties the heap above `top`, and puts the input there.
    fn put_input(&self, store: &mut Store<Guest>, top: u32, input: Input) -> Result<u32> {
        self.set_heap.call(&mut *store, top)?;
        let value = match input.parsed.filter(|it| it.lies_above(top)) {
            Some(Heap { start, bytes, value }) => {
                // This has the guest grow its memory, and allocate above the copy from now on.
                self.values.malloc.call(&mut *store, start - top + u32::try_from(bytes.len())?)?;
                self.values.memory.write(&mut *store, *start as usize, bytes)?;
                *value
            }
            None => self.values.put(&mut *store, input.json)?,
        };
        for (path, json) in input.additions {
            let add = self.add_path.as_ref().ok_or_else(|| format_err!("its ABI is too old"))?;
            let added = (self.values.put(&mut *store, path)?, self.values.put(&mut *store, json)?);
            ensure!(add.call(&mut *store, (value, added.0, added.1))? == 0, "it cannot set {path}");
        }
        Ok(value)
    }

    fn parse_data(&self, store: &mut Store<Guest>, Data { parts, write }: Data) -> Result<Parsed> {
        store.data().could_hold(&parts)?;
        self.set_heap.call(&mut *store, self.base)?;
        let value = self.values.put(&mut *store, &write(&parts))?;
        Ok(Parsed { parts, value, heap: self.get_heap.call(store, ())? })
    }
}

impl Heap {
    /// With some bytes to spare, for the allocator's note on the block that covers the copy.
    fn lies_above(&self, top: u32) -> bool {
        self.start.saturating_sub(top) >= 64
    }
}

impl Values {
    /// Parses JSON in the guest, and returns the value's address.
    fn put(&self, mut store: impl AsContextMut<Data = Guest>, json: &str) -> Result<u32> {
        let length = u32::try_from(json.len())?;
        let text = self.malloc.call(&mut store, length)?;
        self.memory.write(&mut store, text as usize, json.as_bytes())?;
        match self.parse.call(&mut store, (text, length))? {
            0 => bail!("it cannot parse its input"),
            value => Ok(value),
        }
    }
}

/// Text from the guest ends with a zero.
fn text_at(memory: &[u8], address: u32) -> Result<&[u8]> {
    let rest = memory.get(address as usize..).unwrap_or_default();
    let end = rest.iter().take(MAX_ANSWER).position(|&byte| byte == 0);
    Ok(&rest[..end.ok_or_else(guest::too_large)?])
}

fn values(caller: &Caller<Guest>) -> Result<Arc<Values>> {
    caller.data().abi.clone().ok_or_else(|| format_err!("it calls the host while it starts"))
}

fn print(mut caller: Caller<Guest>, text: u32, is_fatal: bool) -> Result<()> {
    let (memory, guest) = values(&caller)?.memory.data_and_store_mut(&mut caller);
    guest.output.stream(is_fatal, &[text_at(memory, text)?, b"\n"].concat());
    if is_fatal { bail!("it aborted") } else { Ok(()) }
}

/// The arguments are the builtin's id, one that is unused, and the operands. As in OPA, a builtin
/// that fails is undefined, which is the address 0.
fn call_builtin(mut caller: Caller<Guest>, builtins: &Builtins, arguments: &[Val]) -> Result<u32> {
    let (values, mut numbers) = (values(&caller)?, arguments.iter().filter_map(Val::i32));
    let builtin = numbers.next().and_then(|id| builtins.get(&id));
    let builtin = builtin.ok_or_else(|| format_err!("it calls a builtin that it did not list"))?;
    let mut operands = Vec::new();
    for address in numbers.skip(1) {
        let text = values.dump_term.call(&mut caller, address as u32)?;
        let text = String::from_utf8_lossy(text_at(values.memory.data(&caller), text)?);
        operands
            .push(Term::parse(&text).ok_or_else(|| format_err!("an operand nests too deeply"))?);
    }
    match builtin(&operands, caller.data().context.now)? {
        Some(result) => values.put(&mut caller, &result.to_string()),
        None => Ok(0),
    }
}

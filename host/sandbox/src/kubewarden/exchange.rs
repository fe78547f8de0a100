//! What passes between the host and a policy that is a program, during one call.

use std::collections::VecDeque;

use wasmtime::{Result, Val, format_err};

use crate::guest::{self, MAX_ANSWER};

pub(super) type Guest = guest::Guest<Exchange>;

#[derive(Default)]
pub(super) struct Exchange {
    /// Whether the policy is a WASI command, which has its arguments and standard streams for this.
    pub is_command: bool,
    pub operation: String,
    /// The payload. A command also finds the replies to its host calls here.
    pub input: VecDeque<u8>,
    pub output: Vec<u8>,
    pub error: Vec<u8>,
    /// The reply to the last host call, or else its error.
    pub host_response: Vec<u8>,
    pub host_error: Vec<u8>,
    /// Whether it has asked for the cluster's objects or for the wall clock.
    pub has_read_facts: bool,
}

/// The guest's memory, and the arguments of the function that it has called.
pub(super) struct Frame<'a> {
    pub memory: &'a mut [u8],
    pub arguments: &'a [Val],
}

impl Exchange {
    pub fn answer(&mut self, bytes: &[u8]) -> Result<()> {
        if self.output.len() + bytes.len() > MAX_ANSWER {
            return Err(guest::too_large().into());
        }
        self.output.extend(bytes);
        Ok(())
    }
}

impl Frame<'_> {
    pub fn argument(&self, at: usize) -> usize {
        self.arguments.get(at).and_then(Val::i32).unwrap_or_default() as u32 as usize
    }

    pub fn bytes(&mut self, address: usize, length: usize) -> Result<&mut [u8]> {
        let bytes = self.memory.get_mut(address..).and_then(|it| it.get_mut(..length));
        bytes.ok_or_else(|| format_err!("it passed an address outside its memory"))
    }

    /// What one argument points at, and the next gives the length of.
    pub fn slice(&mut self, at: usize) -> Result<&mut [u8]> {
        self.bytes(self.argument(at), self.argument(at + 1))
    }

    /// Writes where an argument points.
    pub fn write(&mut self, at: usize, bytes: &[u8]) -> Result<()> {
        self.bytes(self.argument(at), bytes.len()).map(|place| place.copy_from_slice(bytes))
    }

    pub fn read_u64(&mut self, address: usize) -> Result<u64> {
        Ok(u64::from_le_bytes((*self.bytes(address, 8)?).try_into()?))
    }
}

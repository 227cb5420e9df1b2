//! What a walk's result depends on. Another stack that agrees in these few words has the same frames.

use super::state::{IP, Registers, SP, StackCopy};

/// Where a register's value came from.
#[derive(Clone, Copy)]
enum Origin {
    /// The thread's register of this number.
    Register(usize),
    /// The stack, at this address.
    Word(u64),
}

/// The values that decided a walk.
#[derive(Clone, Default)]
pub struct Inputs(Vec<(Origin, u64)>);

impl Inputs {
    pub fn hold_for(&self, registers: &Registers, stack: &StackCopy) -> bool {
        self.0.iter().all(|&(origin, value)| match origin {
            Origin::Register(number) => registers.0[number] == value,
            Origin::Word(address) => stack.read(address) == Ok(value),
        })
    }
}

/// The default is a lost trail, which notes nothing.
#[derive(Default)]
pub struct Trail {
    inputs: Option<Inputs>,
    /// By register. `None` once its value follows from the inputs.
    origins: [Option<Origin>; IP + 1],
}

impl Trail {
    pub fn start(registers: &Registers) -> Self {
        let mut trail = Self {
            inputs: Some(Inputs::default()),
            origins: std::array::from_fn(|number| Some(Origin::Register(number))),
        };
        trail.used(registers, SP);
        trail.used(registers, IP);
        trail
    }

    /// The walk goes on by this register's value.
    #[inline]
    pub fn used(&mut self, registers: &Registers, number: usize) {
        if let Some(inputs) = &mut self.inputs {
            let origin = self.origins[number].take();
            (inputs.0).extend(origin.map(|origin| (origin, registers.0[number])));
        }
    }

    /// Most saved registers hold data, so this is no input until it is used.
    #[inline]
    pub fn restored(&mut self, number: usize, address: u64) {
        self.origins[number] = Some(Origin::Word(address));
    }

    /// The walk depends on something that is not noted here.
    pub fn lose(&mut self) {
        self.inputs = None;
    }

    pub fn finish(self) -> Option<Inputs> {
        self.inputs
    }
}

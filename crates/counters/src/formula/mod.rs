//! One evaluator for three languages: ours, Intel's metric XML and GPUPerfAPI's.
//!
//! Each parser lowers its text to a list of steps that refer only to earlier steps, so evaluation
//! is a single loop with no recursion.

mod gpuperfapi;
mod infix;
mod intel;

use anyhow::{Result, ensure};

use super::Value;

const MAX_STEPS: usize = 20_000;

#[derive(Clone, Debug, Default)]
pub struct Formula {
    text: String,
    inputs: Vec<String>,
    steps: Vec<Step>,
    result: Slot,
}

/// What a formula reads.
pub trait Inputs {
    /// The value of the formula's input number `index`.
    fn current(&self, index: usize) -> Option<Value>;
    /// Its value at the reading before.
    fn previous(&self, _index: usize) -> Option<Value> {
        None
    }
    /// The time between the two readings, as exactly as it is known for this input.
    fn interval_seconds(&self, _index: Option<usize>) -> Option<f64> {
        None
    }
}

impl<F: Fn(usize) -> Option<Value>> Inputs for F {
    fn current(&self, index: usize) -> Option<Value> {
        self(index)
    }
}

/// The position of a step.
type Slot = usize;

#[derive(Clone, Copy, Debug)]
enum Step {
    Constant(Value),
    Unknown,
    Input(usize),
    Delta(usize),
    Interval(Option<usize>),
    Float(Operator, Slot, Slot),
    Unsigned(Operator, Slot, Slot),
    /// The second if the first is not zero, and else the third.
    If(Slot, Slot, Slot),
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    /// Division by zero has no value.
    Divide,
    /// Division by zero gives zero, as both vendors define it.
    DivideOrZero,
    Min,
    Max,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    Both,
    BitAnd,
    ShiftLeft,
    ShiftRight,
}

impl Formula {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The names that it reads, each once.
    pub fn inputs(&self) -> &[String] {
        &self.inputs
    }

    /// Whether its value describes the time since the previous reading.
    pub fn spans_interval(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Delta(_)))
    }

    /// `None` when an input that it needs is missing, or the result is not a finite number.
    pub fn evaluate(&self, inputs: &impl Inputs) -> Option<Value> {
        let mut slots: Vec<Option<Value>> = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            let value = step.evaluate(&slots, inputs);
            slots.push(value.filter(|value| value.as_f64().is_finite()));
        }
        *slots.get(self.result)?
    }

    fn starting(text: &str) -> Self {
        Self {
            text: text.trim().to_owned(),
            ..Self::default()
        }
    }

    fn push(&mut self, step: Step) -> Result<Slot> {
        ensure!(
            self.steps.len() < MAX_STEPS,
            "the formula has more than {MAX_STEPS} steps; split it into several counters"
        );
        self.steps.push(step);
        Ok(self.steps.len() - 1)
    }

    fn input_index(&mut self, name: &str) -> usize {
        let same = |input: &String| input.eq_ignore_ascii_case(name);
        self.inputs.iter().position(same).unwrap_or_else(|| {
            self.inputs.push(name.to_owned());
            self.inputs.len() - 1
        })
    }

    fn push_input(&mut self, name: &str) -> Result<Slot> {
        let index = self.input_index(name);
        self.push(Step::Input(index))
    }
}

impl Step {
    fn evaluate(self, slots: &[Option<Value>], inputs: &impl Inputs) -> Option<Value> {
        match self {
            Self::Constant(value) => Some(value),
            Self::Unknown => None,
            Self::Input(index) => inputs.current(index),
            Self::Delta(index) => increase(inputs.previous(index)?, inputs.current(index)?),
            Self::Interval(index) => inputs.interval_seconds(index).map(Value::Float),
            Self::Float(operator, a, b) => {
                let (a, b) = (slots[a]?.as_f64(), slots[b]?.as_f64());
                operator.on_floats(a, b).map(Value::Float)
            }
            Self::Unsigned(operator, a, b) => {
                operator.on_unsigned(slots[a]?, slots[b]?).map(Value::Int)
            }
            Self::If(test, then, otherwise) => match slots[test]?.as_f64() != 0.0 {
                true => slots[then],
                false => slots[otherwise],
            },
        }
    }
}

/// `None` when the counter went back, as it does when it wraps or restarts.
fn increase(before: Value, after: Value) -> Option<Value> {
    if let (Value::Int(before), Value::Int(after)) = (before, after) {
        return after.checked_sub(before).map(Value::Int);
    }
    let difference = after.as_f64() - before.as_f64();
    (difference >= 0.0).then_some(Value::Float(difference))
}

impl Operator {
    fn on_floats(self, a: f64, b: f64) -> Option<f64> {
        let flag = |truth: bool| f64::from(u8::from(truth));
        Some(match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::DivideOrZero if b == 0.0 => 0.0,
            Self::Divide | Self::DivideOrZero => a / b,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Less => flag(a < b),
            Self::LessOrEqual => flag(a <= b),
            Self::Greater => flag(a > b),
            Self::GreaterOrEqual => flag(a >= b),
            Self::Equal => flag(a == b),
            Self::NotEqual => flag(a != b),
            Self::Both => flag(a != 0.0 && b != 0.0),
            Self::BitAnd | Self::ShiftLeft | Self::ShiftRight => return None,
        })
    }

    /// As in C, a float operand is kept until the result is truncated, except in a division.
    /// Unlike C, a difference stops at zero and an overflow has no value.
    fn on_unsigned(self, a: Value, b: Value) -> Option<u64> {
        let whole = matches!((a, b), (Value::Int(_), Value::Int(_)));
        let (x, y) = (a.as_u64(), b.as_u64());
        match self {
            Self::Add if whole => x.checked_add(y),
            Self::Subtract if whole => Some(x.saturating_sub(y)),
            Self::Multiply if whole => x.checked_mul(y),
            Self::Min => Some(x.min(y)),
            Self::Max => Some(x.max(y)),
            Self::DivideOrZero => Some(x.checked_div(y).unwrap_or(0)),
            Self::BitAnd => Some(x & y),
            Self::ShiftLeft => x.checked_shl(y.try_into().ok()?),
            Self::ShiftRight => x.checked_shr(y.try_into().ok()?),
            _ => self.on_floats(a.as_f64(), b.as_f64()).map(|v| v as u64),
        }
    }
}

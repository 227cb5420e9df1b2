//! The reverse Polish equations of GPUPerfAPI's counter definition files.

use anyhow::{Context, Result, bail, ensure};

use super::{Formula, Operator, Slot, Step, Value};

const DEVICE_CONSTANTS: [&str; 8] = [
    "num_shader_engines",
    "num_shader_arrays",
    "num_simds",
    "num_cus",
    "num_prim_pipes",
    "su_clocks_prim",
    "max_waves",
    "ts_freq",
];

impl Formula {
    /// `hardware` is the definition's list of counters, each with the names of its instances.
    /// The whole equation runs in floats or in unsigned integers.
    pub fn gpuperfapi(
        equation: &str,
        hardware: &[(&str, Vec<String>)],
        float: bool,
    ) -> Result<Self> {
        let mut machine = Machine {
            formula: Self::starting(equation),
            stack: Vec::new(),
            float,
        };
        let instances: Vec<&String> = hardware.iter().flat_map(|(_, names)| names).collect();
        for token in equation.split([',', ' ', '\t']).filter(|t| !t.is_empty()) {
            let listed = hardware
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(token));
            if let Some((_, names)) = listed {
                machine.inputs(names)?;
            } else if let Some((first, last)) = index_range(token) {
                let names = instances.get(first..=last.min(usize::MAX - 1));
                let count = instances.len();
                machine.inputs(names.with_context(|| {
                    format!("`{token}` is outside the list of {count} hardware counters")
                })?)?;
            } else {
                let word = token.to_ascii_lowercase();
                machine
                    .run(&word)
                    .with_context(|| format!("at `{token}`"))?;
            }
        }
        let [result] = machine.stack[..] else {
            bail!(
                "the equation leaves {} values, not one",
                machine.stack.len()
            );
        };
        machine.formula.result = result;
        Ok(machine.formula)
    }
}

fn index_range(token: &str) -> Option<(usize, usize)> {
    let (first, last) = token.split_once("..").unwrap_or((token, token));
    Some((first.parse().ok()?, last.parse().ok()?))
}

struct Machine {
    formula: Formula,
    stack: Vec<Slot>,
    float: bool,
}

impl Machine {
    fn inputs(&mut self, names: &[impl AsRef<str>]) -> Result<()> {
        for name in names {
            self.stack.push(self.formula.push_input(name.as_ref())?);
        }
        Ok(())
    }

    fn run(&mut self, word: &str) -> Result<()> {
        if DEVICE_CONSTANTS.contains(&word) {
            return self.inputs(&[word.to_ascii_uppercase()]);
        }
        if let Some(number) = word.strip_prefix('(').and_then(|w| w.strip_suffix(')')) {
            let slot = self.constant(number.parse().context("not a number")?)?;
            self.stack.push(slot);
            return Ok(());
        }
        let name = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let width = match &word[name.len()..] {
            "" => 2,
            digits => digits.parse()?,
        };
        ensure!(width > 0, "a width cannot be zero");
        let results = match name {
            "+" | "sum" => vec![self.reduce(Operator::Add, width)?],
            "-" => vec![self.reduce(Operator::Subtract, width)?],
            "*" => vec![self.reduce(Operator::Multiply, width)?],
            "/" => vec![self.reduce(Operator::DivideOrZero, width)?],
            "min" => vec![self.reduce(Operator::Min, width)?],
            "max" => vec![self.reduce(Operator::Max, width)?],
            "avg" => {
                let sum = self.reduce(Operator::Add, width)?;
                let count = self.constant(width as f64)?;
                vec![self.apply(Operator::DivideOrZero, sum, count)?]
            }
            "ifnotzero" => {
                let operands = self.pop(3)?;
                vec![self.choose(operands[2], operands[1], operands[0])?]
            }
            "comparemax" => vec![self.largest_flagged(width)?],
            "vecsum" => self.pairwise(Operator::Add, width, width)?,
            "vecsub" => self.pairwise(Operator::Subtract, width, width)?,
            "vecdiv" => self.pairwise(Operator::DivideOrZero, width, width)?,
            "scalarmul" => self.pairwise(Operator::Multiply, 1, width)?,
            "scalardiv" => self.pairwise(Operator::DivideOrZero, width, 1)?,
            "scalarsub" => {
                let zero = self.constant(0.0)?;
                let differences = self.pairwise(Operator::Subtract, 1, width)?;
                let floor = |difference| self.apply(Operator::Max, difference, zero);
                differences.into_iter().map(floor).collect::<Result<_>>()?
            }
            _ => bail!("it is neither an operator nor in the list of hardware counters"),
        };
        self.stack.extend(results);
        Ok(())
    }

    fn pop(&mut self, count: usize) -> Result<Vec<Slot>> {
        let have = self.stack.len();
        ensure!(have >= count, "it needs {count} values and has {have}");
        Ok(self.stack.split_off(have - count))
    }

    fn reduce(&mut self, operator: Operator, width: usize) -> Result<Slot> {
        let operands = self.pop(width)?;
        let mut rest = operands[1..].iter();
        rest.try_fold(operands[0], |a, &b| self.apply(operator, a, b))
    }

    /// A side of width one is a scalar, and is repeated.
    fn pairwise(&mut self, operator: Operator, left: usize, right: usize) -> Result<Vec<Slot>> {
        let (b, a) = (self.pop(right)?, self.pop(left)?);
        (0..left.max(right))
            .map(|index| self.apply(operator, a[index % left], b[index % right]))
            .collect()
    }

    fn largest_flagged(&mut self, width: usize) -> Result<Slot> {
        let (flags, values) = (self.pop(width)?, self.pop(width)?);
        let zero = self.constant(0.0)?;
        for (flag, value) in flags.into_iter().zip(values) {
            let candidate = self.choose(flag, value, zero)?;
            self.stack.push(candidate);
        }
        self.reduce(Operator::Max, width)
    }

    fn choose(&mut self, test: Slot, then: Slot, otherwise: Slot) -> Result<Slot> {
        self.formula.push(Step::If(test, then, otherwise))
    }

    fn constant(&mut self, number: f64) -> Result<Slot> {
        self.formula.push(Step::Constant(match self.float {
            true => Value::Float(number),
            false => Value::Int(number as u64),
        }))
    }

    fn apply(&mut self, operator: Operator, a: Slot, b: Slot) -> Result<Slot> {
        self.formula.push(match self.float {
            true => Step::Float(operator, a, b),
            false => Step::Unsigned(operator, a, b),
        })
    }
}

//! The reverse Polish equations of Intel's metric XML.

use anyhow::{Context, Result, bail};

use super::{Formula, Operator, Slot, Step, Value};

impl Formula {
    /// It has no value where `availability` is zero. `resolve` gives the counter behind a `$Name`.
    pub fn intel(
        equation: &str,
        availability: Option<&str>,
        resolve: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let mut formula = Self::starting(equation);
        formula.result = formula.push_intel(equation, resolve)?;
        if let Some(availability) = availability {
            let test = formula.push_intel(availability, resolve)?;
            let unknown = formula.push(Step::Unknown)?;
            formula.result = formula.push(Step::If(test, formula.result, unknown))?;
        }
        Ok(formula)
    }

    fn push_intel(&mut self, text: &str, resolve: &dyn Fn(&str) -> Option<String>) -> Result<Slot> {
        let mut stack = Vec::new();
        let mut tokens = text.split_whitespace();
        while let Some(token) = tokens.next() {
            let slot = if let Some(variable) = token.strip_prefix('$') {
                let name = resolve(variable).with_context(|| format!("unknown name `{token}`"))?;
                self.push_input(&name)?
            } else if matches!(
                token,
                "A" | "B" | "C" | "PERFCNT" | "GPU_TIME" | "GPU_CLOCK"
            ) {
                let index = tokens.next().and_then(|index| index.parse::<u8>().ok());
                let (Some(index), Some("READ")) = (index, tokens.next()) else {
                    bail!("`{token}` must be followed by a number and READ");
                };
                self.push_input(&match token {
                    "GPU_TIME" => "oa.timestamp_ticks".to_owned(),
                    "GPU_CLOCK" => "oa.gpu_ticks".to_owned(),
                    bank => format!("oa.{}{index}", bank.to_ascii_lowercase()),
                })?
            } else if let Some(value) = constant(token) {
                self.push(Step::Constant(value))?
            } else {
                let operator =
                    operator(token).with_context(|| format!("unknown word `{token}`"))?;
                let (Some(b), Some(a)) = (stack.pop(), stack.pop()) else {
                    bail!("`{token}` needs two values before it");
                };
                self.push(match token.starts_with('F') {
                    true => Step::Float(operator, a, b),
                    false => Step::Unsigned(operator, a, b),
                })?
            };
            stack.push(slot);
        }
        match stack[..] {
            [result] => Ok(result),
            _ => bail!("the equation leaves {} values, not one", stack.len()),
        }
    }
}

fn constant(token: &str) -> Option<Value> {
    match token.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(Value::Int),
        None if token == "true" => Some(true.into()),
        None if token.contains('.') => token.parse().ok().map(Value::Float),
        None => token.parse().ok().map(Value::Int),
    }
}

fn operator(token: &str) -> Option<Operator> {
    Some(match token {
        "UADD" | "FADD" => Operator::Add,
        "USUB" | "FSUB" => Operator::Subtract,
        "UMUL" | "FMUL" => Operator::Multiply,
        "UDIV" | "FDIV" => Operator::DivideOrZero,
        "UMIN" | "FMIN" => Operator::Min,
        "UMAX" | "FMAX" => Operator::Max,
        "UGT" => Operator::Greater,
        "UGTE" => Operator::GreaterOrEqual,
        "ULT" => Operator::Less,
        "ULTE" => Operator::LessOrEqual,
        "AND" => Operator::BitAnd,
        "&&" => Operator::Both,
        "<<" => Operator::ShiftLeft,
        ">>" => Operator::ShiftRight,
        _ => return None,
    })
}

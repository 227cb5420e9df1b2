//! The infix language of counter definition files.

use anyhow::{Context, Result, bail, ensure};

use super::{Formula, Operator, Slot, Step, Value};

const MAX_NESTING: usize = 64;

/// Binary operators, from the loosest binding to the tightest.
const LEVELS: [&[(&str, Operator)]; 3] = [
    &[
        ("<=", Operator::LessOrEqual),
        (">=", Operator::GreaterOrEqual),
        ("==", Operator::Equal),
        ("!=", Operator::NotEqual),
        ("<", Operator::Less),
        (">", Operator::Greater),
    ],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[("*", Operator::Multiply), ("/", Operator::Divide)],
];

impl Formula {
    pub fn infix(text: &str) -> Result<Self> {
        let mut parser = Parser {
            formula: Self::starting(text),
            rest: text,
            depth: 0,
        };
        parser.formula.result = parser.expression(0)?;
        ensure!(
            parser.rest.trim().is_empty(),
            parser.expected("an operator")
        );
        Ok(parser.formula)
    }

    /// Whether an infix formula can refer to a counter of this name.
    pub fn can_name(name: &str) -> bool {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(is_name_character)
            && !name.eq_ignore_ascii_case("interval")
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.')
}

struct Parser<'a> {
    formula: Formula,
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn expression(&mut self, level: usize) -> Result<Slot> {
        let Some(operators) = LEVELS.get(level) else {
            return self.operand();
        };
        let mut left = self.expression(level + 1)?;
        while let Some(&(_, operator)) = operators.iter().find(|(symbol, _)| self.take(symbol)) {
            let right = self.expression(level + 1)?;
            left = self.formula.push(Step::Float(operator, left, right))?;
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Slot> {
        self.depth += 1;
        ensure!(
            self.depth <= MAX_NESTING,
            "the formula nests deeper than {MAX_NESTING} levels"
        );
        let slot = if self.take("(") {
            let inner = self.expression(0)?;
            self.require(")")?;
            inner
        } else if self.take("-") {
            let zero = self.formula.push(Step::Constant(Value::Int(0)))?;
            let step = Step::Float(Operator::Subtract, zero, self.operand()?);
            self.formula.push(step)?
        } else if self
            .rest
            .starts_with(|c: char| c.is_ascii_digit() || c == '.')
        {
            self.number()?
        } else {
            let name = self.name("a number, a counter or `(`")?;
            if self.take("(") {
                self.call(name)?
            } else if name.eq_ignore_ascii_case("interval") {
                self.formula.push(Step::Interval(None))?
            } else {
                self.formula.push_input(name)?
            }
        };
        self.depth -= 1;
        Ok(slot)
    }

    fn number(&mut self) -> Result<Slot> {
        let start = self.rest;
        if self.word().ends_with(['e', 'E']) && self.rest.starts_with(['-', '+']) {
            self.rest = &self.rest[1..];
            self.word();
        }
        let text = &start[..start.len() - self.rest.len()];
        let number = text.parse().ok();
        let number = number.with_context(|| format!("`{text}` is not a number"))?;
        self.formula.push(Step::Constant(Value::Float(number)))
    }

    fn call(&mut self, function: &str) -> Result<Slot> {
        let slot = match &*function.to_ascii_lowercase() {
            "min" => self.fold(Operator::Min)?,
            "max" => self.fold(Operator::Max)?,
            "delta" => {
                let input = self.input()?;
                self.formula.push(Step::Delta(input))?
            }
            "rate" => {
                let input = self.input()?;
                let delta = self.formula.push(Step::Delta(input))?;
                let interval = self.formula.push(Step::Interval(Some(input)))?;
                let step = Step::Float(Operator::Divide, delta, interval);
                self.formula.push(step)?
            }
            "if" => {
                let test = self.expression(0)?;
                self.require(",")?;
                let then = self.expression(0)?;
                self.require(",")?;
                let otherwise = self.expression(0)?;
                self.formula.push(Step::If(test, then, otherwise))?
            }
            _ => bail!("unknown function `{function}`; there are min, max, if, delta and rate"),
        };
        self.require(")")?;
        Ok(slot)
    }

    fn fold(&mut self, operator: Operator) -> Result<Slot> {
        let mut result = self.expression(0)?;
        while self.take(",") {
            let next = self.expression(0)?;
            result = self.formula.push(Step::Float(operator, result, next))?;
        }
        Ok(result)
    }

    fn input(&mut self) -> Result<usize> {
        let name = self.name("a counter's name")?;
        Ok(self.formula.input_index(name))
    }

    fn name(&mut self, what: &str) -> Result<&'a str> {
        self.rest = self.rest.trim_start();
        let is_name = self.rest.starts_with(|c: char| c.is_ascii_alphabetic());
        ensure!(is_name, self.expected(what));
        Ok(self.word())
    }

    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|c| !is_name_character(c));
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        word
    }

    fn take(&mut self, symbol: &str) -> bool {
        self.rest = self.rest.trim_start();
        let rest = self.rest.strip_prefix(symbol);
        rest.inspect(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, symbol: &str) -> Result<()> {
        ensure!(self.take(symbol), self.expected(&format!("`{symbol}`")));
        Ok(())
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("expected {what} at the end of the formula"),
            rest => format!(
                "expected {what} at `{:.24}`",
                rest.escape_debug().to_string()
            ),
        }
    }
}

//! Counter values.

use std::fmt;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Integers stay integers, as 64-bit counters do not fit a float.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a counter's value must be a number")]
pub enum Value {
    Int(u64),
    Float(f64),
}

/// Values by counter name. An unknown value is absent, never zero.
pub type Values = FxHashMap<String, Value>;

impl Value {
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub fn as_u64(self) -> u64 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => value as u64,
        }
    }

    /// `raw / divisor`, kept as an integer where there is nothing to divide.
    pub fn scaled(raw: u64, divisor: u32) -> Self {
        match divisor {
            1 => Self::Int(raw),
            _ => Self::Float(raw as f64 / f64::from(divisor)),
        }
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Int(flag.into())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Int(value) => value.fmt(f),
            Self::Float(value) if value != 0.0 && value.abs() < 0.01 => write!(f, "{value:.2e}"),
            Self::Float(value) => ((value * 1e3).round() / 1e3).fmt(f),
        }
    }
}

//! A formula in each of the three notations, evaluated on awkward values.
#![no_main]

use gputrace_counters::{Value, formula::Formula};

const VALUES: [Value; 5] = [
    Value::Int(u64::MAX),
    Value::Int(0),
    Value::Float(f64::MAX),
    Value::Int(64),
    Value::Float(-1.5),
];

libfuzzer_sys::fuzz_target!(|text: &str| {
    let hardware = [
        ("a", vec!["a0".into(), "a1".into()]),
        ("b", vec!["b0".into()]),
    ];
    let formulas = [
        Formula::infix(text),
        Formula::intel(text, None, &|name| Some(name.into())),
        Formula::gpuperfapi(text, &hardware, true),
        Formula::gpuperfapi(text, &hardware, false),
    ];
    for formula in formulas.iter().flatten() {
        for shift in 0..VALUES.len() {
            formula.evaluate(&|index: usize| Some(VALUES[(index + shift) % VALUES.len()]));
        }
    }
});

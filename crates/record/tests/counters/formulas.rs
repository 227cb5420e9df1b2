//! The three formula languages, the vendors' real definition files, and pass planning.

use std::collections::BTreeMap;

use gputrace_counters::definitions::Definitions;
use gputrace_counters::formula::Formula;
use gputrace_counters::{SampleType, Value, Values};
use gputrace_record::sensors::Catalogue;
use proptest::prelude::*;

use crate::{Machine, seeded, shared_data};

fn infix(text: &str) -> Option<f64> {
    let formula = Formula::infix(text).unwrap();
    let input = |n: usize| {
        formula.inputs()[n]
            .eq_ignore_ascii_case("x")
            .then_some(Value::Int(6))
    };
    formula.evaluate(&input).map(Value::as_f64)
}

/// The hardware counters hold 1, 2, 3 and so on.
fn gpuperfapi(text: &str, float: bool) -> f64 {
    let hardware = [("n*", (1..=8).map(|n| n.to_string()).collect())];
    let formula = Formula::gpuperfapi(text, &hardware, float).unwrap();
    let input = |n: usize| formula.inputs()[n].parse().ok().map(Value::Int);
    formula.evaluate(&input).unwrap().as_f64()
}

/// The counters that a file defines, with every raw input given by `raw`.
fn evaluate_file(file: &str, raw: impl Fn(&str) -> u64) -> Option<BTreeMap<String, f64>> {
    let mut definitions = Definitions::load(&[shared_data(file)?], std::iter::empty()).unwrap();
    definitions.0.retain(|definition| definition.from_file);
    let names: Vec<_> = definitions.0.iter().map(|d| d.name().to_owned()).collect();
    let inputs = definitions
        .0
        .iter()
        .flat_map(|d| d.alternatives[0].inputs());
    let inputs = inputs.filter(|name| !names.contains(name));
    let mut values = inputs
        .map(|name| (name.clone(), Value::Int(raw(name))))
        .collect();
    definitions.derive("", &mut values);
    let value = |name: String| {
        let value = values
            .get(&name)
            .unwrap_or_else(|| panic!("{name} has no value"));
        (name, value.as_f64())
    };
    Some(names.into_iter().map(value).collect())
}

#[test]
fn infix_follows_the_usual_rules() {
    for (text, expected) in [
        ("1 + 2 * x", 13.0),
        ("(1 + 2) * X", 18.0),
        ("x - 2 - 1", 3.0),
        ("x / 4 / 2", 0.75),
        ("-x - -1e1 + 25e-1 + .5", 7.0),
        ("min(x, 9, 4) + MAX(1, x)", 10.0),
        ("x + 1 >= 7", 1.0),
        ("if(x != 6, missing, 2)", 2.0),
    ] {
        assert_eq!(infix(text), Some(expected), "{text}");
    }
    for text in [
        "x + missing",
        "max(x, missing)",
        "x / 0",
        "0 / 0",
        "delta(x)",
    ] {
        assert_eq!(infix(text), None, "{text}");
    }
}

#[test]
fn gpuperfapi_operators_take_their_operands_in_push_order() {
    for (text, expected) in [
        ("0,4,-", -4.0),
        ("4,(0),/", 0.0),
        ("0..3,AVG4", 2.5),
        ("(10),(20),0,ifnotzero", 20.0),
        ("(10),(20),(0),ifnotzero", 10.0),
        ("0..3,(1),(0),(1),(0),comparemax4", 3.0),
        ("6,7,0,3,vecsub2,/", 1.5),
        ("5,7,1,0,vecdiv2,-", -5.0),
        ("(2),0,3,scalarsub2,-", 1.0),
        ("3,7,(2),scalardiv2,-", -2.0),
        ("(3),n*,scalarmul8,sum8", 108.0),
    ] {
        assert_eq!(gpuperfapi(text, true), expected, "{text}");
    }
    assert_eq!(gpuperfapi("6,1,/,(2),*", false), 6.0);
    for text in [
        "",
        "0,1",
        "0,+",
        "9",
        "0..99999999999",
        "0,sum0",
        "0,sum99999999999",
        "(x)",
        "what",
    ] {
        assert!(
            Formula::gpuperfapi(text, &[("a", vec!["a".into(), "b".into()])], true).is_err(),
            "{text}"
        );
    }
}

/// The expected values are worked out from the files' text, with no evaluator.
#[test]
fn every_intel_equation_evaluates() {
    let raw = |name: &str| match name {
        "oa.timestamp_ticks" => 192_000,
        "oa.timestamp_frequency" => 19_200_000,
        "oa.gpu_ticks" => 10_000_000,
        "oa.eu_count" => 96,
        "oa.eu_threads" => 7,
        "oa.subslice_mask" => 0x3f,
        // An is (n + 1) million and Bn, Cn are n + 1.
        _ => match name[4..].parse::<u64>() {
            Ok(n) if name.starts_with("oa.a") => (n + 1) * 1_000_000,
            Ok(n) => n + 1,
            Err(_) => 1,
        },
    };
    let Some(tiger) = evaluate_file("intel-oa/oa-tglgt2.xml", raw) else {
        return;
    };
    let skylake = evaluate_file("intel-oa/oa-sklgt2.xml", raw).unwrap();
    assert_eq!((tiger.len(), skylake.len()), (34 + 30 + 13, 52 + 39 + 12));
    for (values, name, expected) in [
        (&tiger, "GpuTime", 10e6),
        (&tiger, "AvgGpuCoreFrequency", 1e9),
        (&tiger, "GpuBusy", 10.0),
        // 38 million / 96 is truncated to 395833.
        (&tiger, "EuActive", 3.95833),
        // 8 × 70 million / 7 / 96 is truncated to 833333.
        (&tiger, "EuThreadOccupancy", 8.33333),
        (&tiger, "GtiReadThroughput", 64.0 * (6.0 + 5.0 + 4.0 + 3.0)),
        (&tiger, "L3ShaderThroughput", 64.0 * 33e6),
        (&skylake, "EuStall", 0.9375),
        (&skylake, "L3ShaderThroughput", 64.0 * (31e6 + 32e6 + 33e6)),
    ] {
        assert_eq!(values[&format!("RenderBasic.{name}")], expected, "{name}");
    }
}

#[test]
fn an_intel_counter_for_an_absent_unit_has_no_value() {
    let formula = Formula::intel("7 0 UDIV 1 UADD", Some("$Mask 0x02 AND"), &|name| {
        Some(name.into())
    });
    let with_mask = |mask| {
        formula
            .as_ref()
            .unwrap()
            .evaluate(&|_| Some(Value::Int(mask)))
    };
    assert_eq!((with_mask(3), with_mask(1)), (Some(Value::Int(1)), None));
}

#[test]
fn every_gpuperfapi_equation_evaluates() {
    let raw = |name: &str| match name {
        "TS_FREQ" => 100_000_000,
        "GPUTime_Bottom_To_Bottom_Duration" => 250_000,
        "CPF_PERF_SEL_ALWAYS_COUNT" => 4000,
        "CPF_PERF_SEL_CPF_STAT_BUSY" => 1000,
        "TA95_PERF_SEL_TA_BUSY" => 900,
        "SPI3_PERF_CSN_BUSY" => 800,
        "SPI4_PERF_CSN_BUSY" => 700,
        "SPI3_PERF_CSN_WAVE" => 0,
        _ if name.ends_with("_PERF_SEL_REQ_MISS") => 2,
        _ => 8,
    };
    let file = "gpuperfapi/public_counter_definitions_gfx11.txt";
    let Some(values) = evaluate_file(file, raw) else {
        return;
    };
    assert_eq!(values.len(), 135);
    for (name, expected) in [
        ("GPUTime", 2.5e6),
        ("GPUBusy", 25.0),
        ("TexUnitBusy", 90.0),
        ("L0CacheHit", 75.0),
        // The busiest shader engine that ran a wave.
        ("CSBusy", 70.0),
        ("FetchSize", 24.0 * 8.0 * (32.0 + 64.0 + 96.0 + 128.0)),
    ] {
        assert_eq!(values[name], expected, "{name}");
    }
}

#[test]
fn two_metric_sets_are_refused_with_the_passes_that_would_do() {
    let Some(xml) = shared_data("intel-oa/oa-sklgt2.xml") else {
        return;
    };
    let machine = Machine::with_gpus(&["i915"]);
    machine.set(0, "uevent", "DRIVER=i915\nPCI_ID=8086:1912\n");
    machine.write("sys/class/drm/card0/metrics/id", "");
    let catalogue = Catalogue::discover(&machine.path("sys"), &[xml]).unwrap();
    let select = |names: &[&str]| catalogue.select(names, SampleType::without_tracing);

    let refusal = select(&["renderbasic.EuActive", "oa.busy", "ComputeBasic.GpuBusy"]).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "card0 runs one OA metric set at a time, so these counters take 2 passes:\n  \
         pass 1 (ComputeBasic): ComputeBasic.GpuBusy,oa.busy\n  \
         pass 2 (RenderBasic): RenderBasic.EuActive"
    );
    let selection = select(&["ComputeBasic.GpuBusy", "oa.busy"])
        .unwrap()
        .remove(0);
    let needed: Vec<_> = selection
        .scope
        .entries
        .iter()
        .map(|e| &*e.counter.name)
        .collect();
    assert_eq!(needed[..3], ["oa.gpu_ticks", "oa.a0", "oa.busy"]);
    assert_eq!(needed.len(), 5);

    // The file has one mux list for early steppings and one for later ones.
    let set = selection.entries().next().unwrap().oa_set.clone().unwrap();
    for (revision, mux_count) in [(1, 76), (2, 79)] {
        let constants = [("oa.slice_mask", 1), ("oa.revision", revision)];
        let constants =
            Values::from_iter(constants.map(|(name, n)| (name.to_owned(), Value::Int(n))));
        assert_eq!(
            set.register_lists(&constants).map(|list| list.len()),
            [mux_count, 5, 7]
        );
    }
}

fn expression() -> impl Strategy<Value = (String, f64)> {
    let leaf = (0u8..10).prop_map(|n| (n.to_string(), f64::from(n)));
    leaf.prop_recursive(5, 32, 2, |inner| {
        (inner.clone(), 0..4, inner).prop_map(|((a, x), operator, (b, y))| match operator {
            0 => (format!("({a} + {b})"), x + y),
            1 => (format!("({a}-{b})"), x - y),
            2 => (format!("{a} * {b}"), x * y),
            _ => (format!("max({a},{b})"), x.max(y)),
        })
    })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn infix_agrees_with_rust((text, expected) in expression()) {
        prop_assert_eq!(infix(&text), Some(expected));
    }

    #[test]
    fn no_text_panics_a_parser(text in "([-+*/(),<=é ]|x|1e|0\\.\\.|[0-9]|max|delta|A |READ|UDIV|vecsum|<< ){0,16}") {
        let hardware = [("x", vec!["x".to_owned()])];
        let parsed = [
            Formula::infix(&text),
            Formula::intel(&text, None, &|_| None),
            Formula::gpuperfapi(&text, &hardware, false),
        ];
        for formula in parsed.into_iter().flatten() {
            let value = formula.evaluate(&|_| Some(Value::Int(u64::MAX)));
            prop_assert!(value.is_none_or(|value| value.as_f64().is_finite()));
        }
    }
}

mod formats;
mod pytorch;

use std::fmt::Write;

use gputrace_testing::seeded;
use gputrace_trace::{
    Frame, Job, Module, Nanos, Owner, Pid, Span, Stack, Switch, Thread, Tid, Time, Unresolved,
    Value,
};
use proptest::prelude::*;

use super::*;

const CALLS: &str =
    "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n";
const KERNELS: &str = "Agent_Id,Queue_Id,Thread_Id,Dispatch_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\n";

fn read(files: &[(&str, &str, &str)]) -> Result<Import> {
    let mut import = Import::default();
    for (name, header, rows) in files {
        import.read(Path::new(name), format!("{header}{rows}").as_bytes())?;
    }
    Ok(import)
}

fn alone(files: &[(&str, &str, &str)]) -> Vec<Item> {
    let mut items = Vec::new();
    read(files).unwrap().write(&[], &mut items).unwrap();
    items
}

/// The recording lasts from 100 to 10,000, and has the threads 501 and 502 of process 500.
fn joined(files: &[(&str, &str, &str)], recorded: &[Item]) -> Result<Vec<Item>> {
    let mut recording = vec![Item::Session(Box::new(Session {
        start: Time(100),
        ..Session::default()
    }))];
    recording.extend([501, 502].map(|tid| {
        Item::Thread(Thread {
            time: Time(100),
            id: host(tid),
            name: "".into(),
        })
    }));
    recording.extend_from_slice(recorded);
    recording.push(Item::End(Box::new(End {
        time: Time(10_000),
        ..End::default()
    })));
    let mut items = Vec::new();
    read(files)?.join(|| Ok(recording.iter().cloned().map(Ok)), &[], &mut items)?;
    Ok(items)
}

fn host(tid: u32) -> ThreadId {
    ThreadId {
        pid: Pid(500),
        tid: Tid(tid),
    }
}

fn stack(address: u64) -> Option<Stack> {
    let module = Module {
        path: "/app".into(),
        build_id: Default::default(),
    }
    .into();
    let symbol = Err(Unresolved::NoSymbol);
    Some(Stack::new(vec![
        Frame {
            module,
            address,
            symbol,
            instruction: None,
        }
        .into(),
    ]))
}

/// Its stack tells its start.
fn launch(tid: u32, kernel: &str, start: u64) -> Item {
    Item::Span(Box::new(Span {
        owner: Owner::Thread(host(tid)),
        category: "api".into(),
        name: "hipLaunchKernel".into(),
        start: Time(start),
        end: Time(start + 50),
        arguments: vec![("kernel".into(), Value::Text(kernel.into()))],
        stack: stack(start),
        flows: Default::default(),
    }))
}

fn jobs(items: &[Item]) -> impl Iterator<Item = &Job> {
    items.iter().filter_map(|item| match item {
        Item::Job(job) => Some(&**job),
        _ => None,
    })
}

fn spans(items: &[Item]) -> impl Iterator<Item = &Span> {
    items.iter().filter_map(|item| match item {
        Item::Span(span) => Some(&**span),
        _ => None,
    })
}

fn submissions(items: &[Item]) -> Vec<(ThreadId, Option<Stack>)> {
    let submission = |item: &Item| match item {
        Item::Submission(own) => Some((own.thread, own.stack.clone())),
        _ => None,
    };
    items.iter().filter_map(submission).collect()
}

#[test]
fn a_bad_row_is_named_by_its_line_however_lines_end() {
    let good = "1,1,7,1,k,1,10,20";
    for (bad, problem) in [
        (
            "1,1,7,1,k,1,1.19192E+15,20",
            "Start_Timestamp is `1.19192E+15`, which is not a whole",
        ),
        (
            "1,1,7,1,k,1,30,20",
            "End_Timestamp is `20`, which is before its start",
        ),
        ("1,1,7,1,k,1,30", "it has 7 cells and the header 8"),
        ("x,1,7,1,k,1,10,20", "Agent_Id is `x`"),
        (
            "1,1,99999999,1,k,1,10,20",
            "Thread_Id is `99999999`, which is too large",
        ),
    ] {
        for end in ["\n", "\r\n"] {
            let rows = format!("{good}{end}{end}{bad}{end}{good}");
            let error = read(&[("a.csv", KERNELS, &rows)])
                .err()
                .unwrap()
                .to_string();
            assert!(error.starts_with(&format!("line 4: {problem}")), "{error}");
        }
    }
    let endless = std::io::BufReader::new(std::io::repeat(b'x'));
    let error = Import::default().read(Path::new("a"), endless).unwrap_err();
    assert!(error.to_string().contains("over 1 MiB"), "{error}");
}

#[test]
fn a_title_and_another_separator_change_nothing_but_the_lines_numbers() {
    let row = "1,1,7,1,k,1,10,25\n";
    for separator in [",", ";", "\t", "|"] {
        let header = format!("Run 7, of today\n\n{}", KERNELS.replace(',', separator));
        let items = alone(&[("a.csv", &header, &row.replace(',', separator))]);
        assert_eq!(
            Vec::from_iter(jobs(&items).map(|job| job.end - job.start)),
            [Nanos(15)]
        );
        let error = read(&[("a.csv", &header, "x\n")]).err().unwrap();
        assert!(error.to_string().starts_with("line 4:"), "{error}");
    }
}

#[test]
fn ranks_with_the_same_ids_stay_apart() {
    let items = alone(&[
        (
            "a/7_hip_api_trace.csv",
            CALLS,
            "HIP_RUNTIME_API,hipLaunchKernel,7,8,1,10,20",
        ),
        (
            "b/7_hip_api_trace.csv",
            CALLS,
            "HIP_RUNTIME_API,hipLaunchKernel,7,8,1,15,25",
        ),
        (
            "a/7_kernel_trace.csv",
            KERNELS,
            "1,1,8,1,_Z3addPf.kd,1,30,40",
        ),
        ("b/7_kernel_trace.csv", KERNELS, "1,1,8,1,b,1,35,45"),
        ("c/9_kernel_trace.csv", KERNELS, "1,1,11,1,c,1,50,60"),
    ]);
    let seen: Vec<_> = jobs(&items)
        .map(|job| {
            (
                &*job.name,
                job.pid().map(|pid| pid.0),
                job.queue_ns().map(|ns| ns.0),
            )
        })
        .collect();
    let expected = [
        ("add(float*)", Some(7), Some(20)),
        ("b", Some(20_000_007), Some(20)),
        ("c", Some(9), None),
    ];
    assert_eq!(seen, expected);
}

#[test]
fn a_containers_calls_take_the_threads_and_stacks_of_the_recorded_ones() {
    // Thread 2's first call lies inside both threads' slices.
    let calls = "HIP_RUNTIME_API,hipLaunchKernel,1,2,1,220,230\n\
                 HIP_RUNTIME_API,hipLaunchKernel,1,3,2,205,245\n\
                 HIP_RUNTIME_API,hipLaunchKernel,1,2,3,410,420\n\
                 HIP_RUNTIME_API,hipGetDevice,1,2,4,500,510\n\
                 HIP_RUNTIME_API,hipFree,1,2,5,20000,20010";
    let kernels = "1,1,2,1,a,1,600,700\n1,1,3,2,b,2,700,800\n1,1,2,3,a,3,800,900";
    let recorded = [
        launch(501, "b", 200),
        launch(502, "a", 210),
        launch(502, "a", 400),
    ];
    let files = [("c.csv", CALLS, calls), ("k.csv", KERNELS, kernels)];
    let expected = [
        (host(502), stack(210)),
        (host(501), stack(200)),
        (host(502), stack(400)),
    ];
    let items = joined(&files, &recorded).unwrap();
    assert_eq!(submissions(&items), expected);
    let names: Vec<_> = spans(&items).map(|span| &*span.name).skip(3).collect();
    assert_eq!(names, ["hipGetDevice"]);

    // Without the calls, the kernels' names and order decide.
    assert_eq!(
        submissions(&joined(&files[1..], &recorded).unwrap()),
        expected
    );
}

#[test]
fn a_thread_that_two_recorded_ones_fit_is_neither() {
    let switch = |cpu, time, next| {
        Item::Switch(Switch {
            time,
            cpu,
            previous_state: 0,
            next,
            priority: 120,
        })
    };
    let thread = |tid: u32, second_until| {
        let call = format!("HIP_RUNTIME_API,hipLaunchKernel,1,{tid},1,300,310");
        let recorded = [
            switch(0, Time(200), Tid(501)),
            switch(1, Time(200), Tid(502)),
            switch(1, second_until, Tid::NONE),
            switch(0, Time(900), Tid::NONE),
        ];
        let items = joined(&[("c.csv", CALLS, &call)], &recorded).unwrap();
        spans(&items).next().unwrap().owner.clone()
    };
    let apart = ThreadId {
        pid: Pid(10_000_001),
        tid: Tid(10_000_002),
    };
    assert_eq!(thread(2, Time(250)), Owner::Thread(host(501)));
    assert_eq!(thread(2, Time(800)), Owner::Thread(apart));
    assert_eq!(thread(502, Time(800)), Owner::Thread(host(502)));
}

#[test]
fn files_of_another_run_are_refused() {
    let error = joined(&[("k.csv", KERNELS, "1,1,2,1,a,1,15000,16000")], &[]).unwrap_err();
    assert!(error.to_string().contains("are 5.00 µs apart"), "{error}");
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn slices_left_on_a_thread_nest(calls in prop::collection::vec((any::<bool>(), 0..40u64, 0..20u64), 1..30)) {
        let mut rows = String::new();
        for &(is_marker, start, length) in &calls {
            let domain = if is_marker { "MARKER_CORE_API" } else { "HIP_RUNTIME_API" };
            writeln!(rows, "{domain},f,1,1,1,{start},{}", start + length).unwrap();
        }
        let items = alone(&[("c.csv", CALLS, &rows)]);
        prop_assert_eq!(spans(&items).count(), calls.len());
        let on_thread = || spans(&items).filter(|span| span.row().is_none());
        for a in on_thread() {
            prop_assert!(!on_thread().any(|b| a.start < b.start && b.start < a.end && a.end < b.end));
        }
    }

    #[test]
    fn damage_is_an_error_or_a_trace(at in 0..200usize, bytes in prop::collection::vec(prop::sample::select(&b"\",\n9-e\xff\0"[..]), 0..24)) {
        let mut file = format!("{KERNELS}1,1,2,1,\"a,b\",1,600,700\n1,1,3,2,b,2,700,800\n").into_bytes();
        let at = at % file.len();
        file.splice(at..=at, bytes);
        let mut import = Import::default();
        if import.read(Path::new("k.csv"), &file[..]).is_ok() {
            let mut items = Vec::new();
            import.write(&[], &mut items).unwrap();
            prop_assert!(jobs(&items).all(|job| job.start <= job.end));
        }
    }
}

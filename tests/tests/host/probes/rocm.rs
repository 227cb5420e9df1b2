//! Debian's real HIP, HSA and ROCTX libraries. Without a GPU the calls fail, but they are made.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use gputrace_correlate::rocm::{APIS, Parameter, Role};
use gputrace_tests::{compile, query_clean};
use xtask::command::output;

use super::{ARGUMENTS_BUT, Recording, run};

static USR: LazyLock<PathBuf> = LazyLock::new(|| xtask::setup::rocm_runtimes().unwrap());

fn clang(language: &str) -> Command {
    let mut command = Command::new("clang++-14");
    command.args(["-std=c++17", "-O2", "-isystem"]);
    command.arg(USR.join("include")).args(language.split(' '));
    command
}

/// Compiled by a real HIP compiler, which decides how kernels are registered.
fn program(recording: &Recording, flags: &[&str]) -> Result<PathBuf> {
    static OBJECT: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let source = xtask::paths::workspace().join("tests/workloads/probes/runtime.hip");
        let mut clang = clang("-x hip --cuda-host-only -nogpulib -nogpuinc -c -o -");
        let compiled = clang.arg(source).stderr(Stdio::inherit()).output();
        compiled.unwrap().stdout
    });
    let [object, program] = ["runtime.o", "runtime"].map(|n| recording.trace.with_file_name(n));
    std::fs::write(&object, &*OBJECT)?;
    let libraries = USR.join("lib/x86_64-linux-gnu").display().to_string();
    output(
        Command::new("c++")
            .args([
                object,
                compile("no-kernels.o", &["probes/no-kernels.c"], &["-c"]),
            ])
            .args([
                "-L",
                &libraries,
                "-lamdhip64",
                "-lhsa-runtime64",
                "-lroctx64",
            ])
            .arg(format!("-Wl,--disable-new-dtags,-rpath,{libraries}"))
            .args(flags)
            .arg("-o")
            .arg(&program),
    )?;
    Ok(program)
}

/// The program's own calls, in the form in which it prints them.
fn calls_sql() -> String {
    format!(
        "select name || ' ' || coalesce(extract_arg(arg_set_id, 'debug.result'), '?') || ' '
                || ({ARGUMENTS_BUT} ('stack', 'group', 'result', 'cut'))
         from slice where category = 'api' and depth = 0 order by ts"
    )
}

fn lines(table: &xtask::perfetto::Table) -> Vec<String> {
    table.rows().into_iter().map(|(line,)| line).collect()
}

#[test]
#[ignore = "needs root and set-up"]
fn calls_have_their_arguments_results_and_stacks() -> Result<()> {
    let recording = Recording::new()?;
    let script = format!("echo | {}", program(&recording, &[])?.display());
    let (printed, _) = run(recording.command("-e calls:hold -- sh -c").arg(script))?;
    let strays = "select name from slice where category = 'api' and depth = 0 and
                  coalesce(extract_arg(arg_set_id, 'debug.stack'), '') not glob name || '?train_step?main*'";
    let scopes = "
        select scope.name || ': ' || coalesce((select group_concat(name, ' ') from (select name from slice
               where category = 'api' and depth = 0 and ts between scope.ts and scope.ts + scope.dur
               and name glob '*[ce]' order by ts)), '')
        from slice scope where category = 'scope' and extract_arg(arg_set_id, 'debug.cut') is null order by ts";
    let tables = query_clean(&recording.trace, &[&calls_sql(), strays, scopes])?;

    let mut expected: Vec<_> = printed.lines().filter(|line| line.contains('=')).collect();
    let mut calls = lines(&tables[0]);
    // HSA's functions leave by a jump, so the first call from each place may have no result.
    let (queue, own) = (calls.pop().context("no calls")?, expected.pop().unwrap());
    assert!(
        queue == own || queue == "hsa_queue_create ? agent=0x11,packets=1024",
        "{queue}"
    );
    assert_eq!(calls, expected);
    assert_eq!(lines(&tables[1]), [""; 0]);
    assert_eq!(
        lines(&tables[2]),
        [
            "step: hipMalloc hipMemcpy2DAsync hipStreamSynchronize",
            "halfway: ",
            "forward: hipMalloc hipMemcpy2DAsync",
            "epoch: hipStreamSynchronize hsa_queue_create",
        ]
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_stripped_program_that_is_already_running_has_its_kernels_names() -> Result<()> {
    let recording = Recording::new()?;
    let mut child = Command::new(program(&recording, &["-s"])?)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut printed = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(printed.next().unwrap()?, "ready");
    let mut tracer = (recording.command(&format!("-v -p {}", child.id())))
        .stderr(Stdio::piped())
        .spawn()?;
    let mut log = BufReader::new(tracer.stderr.take().unwrap()).lines();
    let mut await_line = |wanted: &str| {
        while !log
            .next()
            .context("the tracer has ended")??
            .contains(wanted)
        {}
        anyhow::Ok(())
    };
    let mut round = || -> Result<Vec<String>> {
        writeln!(child.stdin.as_ref().unwrap())?;
        let lines = printed.by_ref().map_while(Result::ok);
        Ok(lines.take_while(|line| line != "done").collect())
    };
    await_line("Ctrl-C stops")?;
    round()?;
    // This one is on the instruction that the call returns to.
    await_line("probes for hsa_queue_create in")?;
    let expected = round()?;
    assert!(child.wait()?.success());
    log.for_each(drop);
    assert!(tracer.wait()?.success());

    let calls = lines(&query_clean(&recording.trace, &[&calls_sql()])?[0]);
    assert_eq!(calls.len(), 2 * expected.len());
    assert_eq!(calls[expected.len()..], expected);
    Ok(())
}

/// Only a runtime that succeeds gives out addresses and kernels' handles.
#[test]
#[ignore = "needs root and set-up"]
fn a_mock_runtime_loaded_late_from_anywhere_names_its_kernels() -> Result<()> {
    let source = ["probes/bundled.c"];
    let library = compile(
        "bundled-1a2b.bin",
        &source,
        &["-shared", "-fPIC", "-DLIBRARY"],
    );
    let recording = Recording::new()?;
    let mut record = recording.command("-e calls:hold --");
    run(record.args([compile("bundled", &source, &[]), library]))?;
    let sql = format!(
        "select name || ' ' || ({ARGUMENTS_BUT} ('stack', 'group', 'shared_bytes', 'stream',
                'grid_x', 'grid_y', 'grid_z', 'block_x', 'block_y', 'block_z'))
         from slice where category = 'api' order by ts"
    );
    assert_eq!(
        lines(&query_clean(&recording.trace, &[&sql])?[0]),
        [
            "hipMalloc address=0x7000,bytes=64,result=0",
            "hipModuleGetFunction function=0x9000,name=softmax(float*),result=0",
            "hipModuleLaunchKernel kernel=softmax(float*),result=0",
            "hipLaunchKernel kernel=registered(int),result=0",
            "hipLaunchKernel kernel=by_symbol,result=0",
        ]
    );
    Ok(())
}

/// Has the compiler check each recorded parameter's place and type, and each result's size.
#[test]
#[ignore = "needs root and set-up"]
fn signatures_are_those_of_the_real_headers() -> Result<()> {
    // The header ends with C++ templates that have the names of its C functions.
    let header = std::fs::read_to_string(USR.join("include/hip/hip_runtime_api.h"))?;
    let (c, cpp) = header.split_at(header.find("} /* extern \"c\" */").context("no C++ part")?);
    let cpp = APIS.iter().fold(cpp.to_owned(), |cpp, api| {
        cpp.replace(
            &format!("_t {}(", api.name),
            &format!("_t cpp_{}(", api.name),
        )
    });
    let mut source = format!("#define __HIP_PLATFORM_AMD__\n{c}{cpp}\n");
    source.push_str(
        "#include <hip/hip_ext.h>
         #include <hsa/hsa_ext_amd.h>
         #include <roctracer/roctx.h>
         #include <tuple>
         using namespace std;
         template <int N, class R, class... A> tuple_element_t<N, tuple<A...>> nth(R (*)(A...));
         template <class R, class... A> R result(R (*)(A...));
         template <class T> constexpr bool is_word = sizeof(T) <= 8 && !is_floating_point_v<T>;\n",
    );
    // No header declares the function that only a compiler's own code calls.
    for api in APIS.iter().filter(|api| api.role != Role::Register) {
        let name = api.name;
        let mut check = |typed: String, condition: &str| {
            let condition = condition.replace('T', &format!("decltype({typed})"));
            source += &format!("static_assert({condition}, \"{name}\");\n");
        };
        for (index, parameter) in api.parameters.iter().enumerate() {
            let condition = match parameter {
                Parameter::Skip => "is_word<T>",
                Parameter::Int(_) => "sizeof(T) == 4 && (is_integral_v<T> || is_enum_v<T>)",
                Parameter::Size(_) | Parameter::Rows => "sizeof(T) == 8 && is_integral_v<T>",
                Parameter::Handle("stream") => "is_same_v<T, hipStream_t>",
                Parameter::Handle(_) | Parameter::Kernel => "sizeof(T) == 8 && !is_arithmetic_v<T>",
                Parameter::Out(_) => "is_pointer_v<remove_pointer_t<T>>",
                Parameter::Name(_) => "is_same_v<T, const char *>",
                Parameter::Dim3(_) => "is_same_v<T, dim3>",
                Parameter::Direction => "is_same_v<T, hipMemcpyKind>",
            };
            check(format!("nth<{index}>({name})"), condition);
        }
        if api.is_timed() {
            let bytes = if api.role == Role::Wait { 8 } else { 4 };
            check(format!("result({name})"), &format!("sizeof(T) == {bytes}"));
        }
    }
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, source)?;
    output(clang("-x c++ -fsyntax-only").arg(file.path())).map(drop)
}

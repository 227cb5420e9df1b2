//! Probes on Linux 6.1, where each is a perf event of its own.

use anyhow::Result;
use gputrace_tests::{
    Guest, Kernel, check_shapes, check_ticks, compile, gputrace, query_clean, quote, ticks_program,
};

#[test]
#[ignore = "boots a guest"]
fn functions_and_static_probes_are_recorded_without_links_of_many() -> Result<()> {
    let [gputrace, shapes, plugin, statics] = [
        gputrace().to_owned(),
        compile("shapes", &["probes/shapes.cpp"], &[]),
        compile("libplugin.so", &["probes/plugin.c"], &["-shared", "-fPIC"]),
        compile("statics", &["probes/statics.c"], &[]),
    ]
    .map(quote);
    let [ticks, swap] = ticks_program().map(quote);
    let outcome = Guest::new(Kernel::V6_1).name("probes").run(format!(
        "# Under emulation a hold can come late, which the summary then says.
         for try in 1 2 3 4; do
             {gputrace} record --sched none -e cpu:off -e blocking:off -o /out/trace \\
                 --probe 'shape*@shapes' --probe shape_late@plugin \\
                 --usdt game:level:arg1@statics \\
                 -- sh -ec '$0 $1; $2' {shapes} {plugin} {statics} 2>&1 > /out/printed | tee /out/said
             grep -q 'lost unwatched calls' /out/said || break
         done
         {gputrace} record --sched none -e cpu:off -e blocking:off -o /out/relay \\
             --probe eglSwapBuffers@swap -- {ticks} long-relay {swap} > /out/ticks
         # The process that closes the probes ends by itself.
         while grep -qsx gputrace /proc/[0-9]*/comm; do sleep 0.2; done"
    ))?;
    check_shapes(&outcome.path("trace"), &outcome.read("printed")?)?;
    let sql = "select group_concat(extract_arg(arg_set_id, 'debug.arg1')) from slice";
    let names: String = query_clean(outcome.path("trace"), &[sql])?[0].scalar();
    assert_eq!(names, "caves,tower");
    let printed = outcome.read("ticks")?;
    let ticks = check_ticks(
        &outcome.path("relay"),
        &printed,
        "function",
        "unwatched calls",
    )?;
    assert!(ticks.recorded > 3000, "{ticks:?}");
    Ok(())
}

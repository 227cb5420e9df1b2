#!/bin/bash
# The recordings that counters.rs checks. Arguments: gpu-load, ibs-load and mock_ibs.ko.
set -e -o pipefail
gpu_load=$1 ibs_load=$2 ibs_module=$3
mock=/sys/kernel/debug/mock_i915
record=(gputrace record -e cpu:off --sched none --call-graph none)

oa_is() {
    until grep -qx "enabled $1" $mock/oa_state; do sleep 0.1; done
}

case $4 in
steady)
    oa_is 1
    cp $mock/totals /out/totals.before
    "$gpu_load" --jobs 30 --lengths-us 60000 --in-flight 2 --gap-us 40000 --jobs-tsv /out/jobs.tsv &
    sleep 1
    echo 3 >$mock/oa_lose_reports
    sleep 1
    echo 1 >$mock/oa_overflow
    wait $!
    sleep 0.3
    cp $mock/totals /out/totals.after
    ;;
failing)
    oa_is 1
    echo 1 >$mock/oa_fail_reads
    oa_is 0
    cp $mock/oa_state /out/state.failed
    "$ibs_load"
    ;;
*)
    insmod "$ibs_module"
    echo 4000 >$mock/timestamp_wrap_in_ms
    "${record[@]}" -o /out/steady.pftrace --counter-interval 20ms \
        --counters 'gpu.*,oa.busy,oa.clock,oa.eu.*,oa.threads.pixel,pmu.rcs0_busy,pmu.interrupts' \
        -- bash "$0" "$@" steady
    cp $mock/oa_state /out/state.ended

    gputrace counters sample oa.busy -n 0 >/dev/null &
    oa_is 1
    kill -9 $!
    wait $! || true
    cp $mock/oa_state /out/state.killed

    "${record[@]}" -o /out/failing.pftrace --counters oa.busy,gpu.clock \
        -e ibs:op:2000001 -e ibs:fetch:4000000 -- bash "$0" "$@" failing 2>/out/failing.log
    (cd /sys/module/mock_ibs/parameters && cat loads branches fetches) >/out/ibs.truth

    # Opening this sensor now blocks for ever.
    mkfifo /tmp/stuck
    mount --bind /tmp/stuck /sys/class/drm/card0/gt/gt0/rps_act_freq_mhz
    "${record[@]}" -o /out/stuck.pftrace --counters gpu.clock,gpu.jobs,cpu.page_faults \
        -- "$gpu_load" --jobs 50 --lengths-us 2000 2>/out/stuck.log
    ;;
esac

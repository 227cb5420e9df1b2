#!/bin/bash
# Runs in a guest with the amdgpu mock, for `cargo xtask bench jobs`. Each measurement adds a line
# of numbers to a file in /out.
set -euo pipefail
: "${GPUTRACE:?}" "${LOAD:?}" "${REPEATS:?}" "${JOBS:?}"
TIMEFORMAT='%3U %3S'
export LC_ALL=C

# The whole guest's, since hooks also run in interrupts and kernel threads.
busy_seconds() {
    awk -v cpus="$(nproc)" '{ printf "%.2f", $1 * cpus - $2 }' /proc/uptime
}

# Leaves out a tracer's start and end, and gives it a second to catch up.
if [ "${1:-}" = --jobs ]; then
    sleep 1
    before=$(busy_seconds)
    "$LOAD" --jobs "$JOBS" --lengths-us 500 --in-flight 4
    sleep 1
    echo "$before $(busy_seconds)" >>"/out/jobs-$2"
    exit
fi

# record_jobs NAME OPTION...: a run in which the kernel skipped a hook does not count.
record_jobs() {
    for retries in 2 1 0; do
        "$GPUTRACE" record -o /tmp/trace "${@:2}" -e cpu:off -- bash "$0" --jobs "$1" 2>"/out/summary-$1-$round"
        if ((retries == 0)) || grep -q 'nothing was lost' "/out/summary-$1-$round"; then return; fi
        sed -i '$d' "/out/jobs-$1"
    done
}

jobs_cost() {
    local events=(
        sched:sched_switch sched:sched_process_{fork,exec,exit} drm:drm_vblank_event
        amdgpu:amdgpu_{cs_ioctl,sched_run_job,vm_flush,bo_move} dma_fence:dma_fence_signaled
        gpu_scheduler:drm_{sched_job,run_job,sched_process_job}
    )
    bash "$0" --jobs untraced
    trace-cmd record -o /tmp/trace.dat --compression none "${events[@]/#/-e}" bash "$0" --jobs trace-cmd
    # Most of a short report is its start, so that of a trace without jobs is taken off.
    trace-cmd record -o /tmp/empty.dat --compression none "${events[@]/#/-e}" true
    for file in trace empty; do
        { time trace-cmd report -i "/tmp/$file.dat" >/dev/null 2>&1; } 2>"/tmp/$file.time"
    done
    tail -1 /out/jobs-trace-cmd | paste - /tmp/{trace,empty}.time |
        awk '{ print $1, $2 + $3 + $4 - $5 - $6 }' >>/out/jobs-reported
    record_jobs plain --call-graph none
    record_jobs kept --call-graph none --keep 10s
    record_jobs stacked
}

for ((round = 0; round < REPEATS; round++)); do
    jobs_cost
done

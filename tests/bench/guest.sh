#!/bin/bash
# Runs in a guest, for `cargo xtask bench`: once without a GPU and once with the amdgpu mock.
# Each measurement adds a line of numbers to a file in /out.
set -euo pipefail
: "${GPUTRACE:?}" "${SAMPLY:?}" "${COMPUTE:?}" "${LOAD:?}"
: "${REPEATS:?}" "${COMPUTE_MS:?}" "${JOBS:?}" "${PROCESSES:?}" "${WATCH_MS:?}"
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

# record NAME OPTION...
record() {
    "$GPUTRACE" record -o /tmp/trace "${@:2}" 2>"/out/summary-$1-$round"
}

stacks() {
    { time "$COMPUTE" "$COMPUTE_MS"; } 2>>/out/stacks-untraced
    { time record stacks --sched target -- "$COMPUTE" "$COMPUTE_MS"; } 2>>/out/stacks-gputrace
    { time "$SAMPLY" record --save-only --unstable-presymbolicate --rate 999 -o /tmp/samply.json.gz \
        -- "$COMPUTE" "$COMPUTE_MS" 2>&1; } 2>>/out/stacks-samply
}

# record_jobs NAME OPTION...: a run in which the kernel skipped a hook does not count.
record_jobs() {
    for retries in 2 1 0; do
        record "$@" -e cpu:off -- bash "$0" --jobs "$1"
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

# watch_screen NAME COMMAND TEXT: its CPU time over WATCH_MS on a terminal, once it shows TEXT.
watch_screen() {
    local pid before
    cpu_ns() { cat /proc/"$pid"/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f", sum }'; }
    tmux -u new-session -d -x 160 -y 50 "exec setpriv --reuid tester --regid tester --clear-groups $2"
    until [[ $(tmux capture-pane -p) == *"$3"* ]]; do tmux has-session && sleep 1 || return; done
    pid=$(tmux display-message -p '#{pane_pid}')
    before=$(cpu_ns)
    sleep "${WATCH_MS}e-3"
    echo "$before $(cpu_ns)" >>"/out/top-$1"
    tmux kill-session
}

# samply asks for this even as root.
echo 1 >/proc/sys/kernel/perf_event_paranoid
for ((round = 0; round < REPEATS; round++)); do
    stacks
    if [ -e /dev/dri/renderD128 ]; then jobs_cost; fi
done
[ -e /dev/dri/renderD128 ] || exit 0

cp "$GPUTRACE" "$LOAD" /tmp
mkfifo -m 666 /tmp/never
runuser -u tester -- bash -c "for ((i = 0; i < $PROCESSES; i++)); do read -r <>/tmp/never & done"
setpriv --reuid tester --regid tester --clear-groups /tmp/gpu-load --jobs 100000 --lengths-us 100000 &
client=$!
tmux start-server \; set-option -s exit-empty off
for ((round = 0; round < REPEATS; round++)); do
    watch_screen gputrace "/tmp/gputrace top --no-trace -i 1s" "$client"
    # nvtop aborts on a GPU without hwmon, such as the mock.
    watch_screen top "top -d 1" COMMAND
done
kill "$client"

#!/bin/bash
# Runs in a guest: ftrace.sh COMMAND...
# trace-cmd records the command's GPU events into /out/all.dat, on the clock that gputrace uses.
set -euo pipefail
: "${LOAD:?}"

tracing=/sys/kernel/tracing
mountpoint -q $tracing || mount -t tracefs tracefs $tracing
events=()
for event in gpu_scheduler amdgpu/amdgpu_{cs_ioctl,sched_run_job} i915/i915_request_{queue,add,retire} \
    dma_fence/dma_fence_{signaled,enable_signal} task/task_newtask sched/sched_process_{exec,exit}; do
    [ ! -d "$tracing/events/$event" ] || events+=(-e "${event/\//:}")
done

trace-cmd start -C boot -b 16000 "${events[@]}"
"$@"
trace-cmd stop
trace-cmd extract -o /tmp/all.dat
cp /tmp/all.dat /out/

# One short run in the two other forms, with scheduling and waits. perf is slow to start, so one kernel does.
if [[ $(uname -r) == 6.1.* ]]; then
    events+=(-e sched:sched_switch -e sched:sched_waking -e 'dma_fence:dma_fence_wait_*')
    node=$(grep -lx DRIVER=amdgpu /sys/class/drm/renderD*/device/uevent | sed -E 's|.*/(renderD[0-9]+)/.*|/dev/dri/\1|')
    trace-cmd start -C boot -O record-tgid "${events[@]}"
    perf record --quiet --all-cpus --no-buildid -o /tmp/perf.data \
        -e 'gpu_scheduler:*,amdgpu:amdgpu_cs_ioctl,dma_fence:*,sched:sched_switch,sched:sched_waking' -- \
        "$LOAD" --node "$node" --jobs 10 --threads 2 --lengths-us 20000 --wait driver --jobs-tsv /out/short.tsv
    trace-cmd stop
    cat $tracing/trace >/out/short.trace
    perf script --ns --show-lost-events -F +pid -i /tmp/perf.data >/out/short.perf
fi
trace-cmd reset

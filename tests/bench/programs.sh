#!/bin/bash
# Runs in a guest, for `cargo xtask bench programs`: gives the eBPF programs work, and leaves the
# kernel's statistics on them in /out.
set -euo pipefail
: "${GPUTRACE:?}" "${LOAD:?}" "${KFD_LOAD:?}" "${JOBS:?}"

node_of() {
    grep -lx "DRIVER=$1" /sys/class/drm/renderD*/device/uevent | sed -E 's|.*/(renderD[0-9]+)/.*|/dev/dri/\1|'
}

# jobs_on DRIVER: plain jobs, then jobs that wait for each other.
jobs_on() {
    local load=("$LOAD" --node "$(node_of "$1")" --jobs "$JOBS" --lengths-us 500 --in-flight 4)
    "${load[@]}"
    "${load[@]}" --engines 0,1 --chain --wait syncobj
}

case $1 in
mocks)
    jobs_on amdgpu
    jobs_on i915
    "$KFD_LOAD" >/dev/null
    ;;
display)
    jobs_on mock_scheduler
    glmark2-es2-drm --visual-config alpha=0 -b build:duration=2
    ;;
record)
    modprobe --all amdgpu i915 xe
    echo 1 >/proc/sys/kernel/bpf_stats_enabled
    exec "$GPUTRACE" record -o /tmp/trace -d 1h -F 99 --counters default,cpu.page_faults --probe ioctl@libc \
        -- bash "$0" "$2"
    ;;
esac
grep -h -E '^(prog_tag|run_time_ns|run_cnt|verified_insns)' /proc/"$PPID"/fdinfo/* >/out/statistics || true
grep -F bpf_prog_ /proc/kallsyms >/out/names

#!/bin/bash
# Runs in a guest with three CPUs and a mock i915: a machine on a bad day.
set -euo pipefail
: "${GPUTRACE:?}" "${STORM:?}" "${LOAD:?}" "${LATE_DRIVER:?}"
cd /tmp

# await COUNT PATTERN FILE
await() {
    until [ "$(grep -cs "$2" "$3")" -ge "$1" ] 2>/dev/null; do sleep 0.5; done
    echo "$SECONDS s: $2"
}

plug() {
    echo "$2" >"/sys/devices/system/cpu/cpu$1/online"
}

# attempt NAME COMMAND...: keeps what it says, and its status.
attempt() {
    local status=0
    "${@:2}" >"/out/$1.txt" 2>&1 || status=$?
    echo "status $status" >>"/out/$1.txt"
    echo "$SECONDS s: $1"
}

# Counts our programs, and all kprobes: the mock has some of its own.
leftovers() {
    { grep -E 'bpf_prog_[0-9a-f]{16}_on_' /proc/kallsyms || true; } | wc -l
    wc -l </sys/kernel/debug/kprobes/list
}

if [ "${1:-}" = --traced ]; then
    plug 1 1
    await 1 'CPU 1 came online' /out/changes.txt
    taskset -c 1 "$STORM" burn 300 >/out/cpu1.txt
    plug 2 0
    plug 2 1
    await 1 'CPU 2 came online' /out/changes.txt
    taskset -c 2 "$STORM" burn 300 >/out/cpu2.txt

    modprobe -a drm gpu-sched
    insmod "$LATE_DRIVER"
    await 1 appeared /out/changes.txt
    await 1 mock_scheduler top.json
    "$LOAD" --node /dev/dri/renderD129 --jobs 20 --lengths-us 5000 --jobs-tsv /out/late.tsv
    "$LOAD" --node /dev/dri/renderD128 --jobs 1 --lengths-us 2000000 --waits-tsv /out/long-wait.tsv
    "$STORM" reuse >/out/reuse.txt
    await $(($(wc -l <top.json) + 2)) version top.json
    kill "$TOP"
    exec "$STORM" forks 10000
fi

leftovers >/out/before-recording.txt

# A gap in the CPUs, full preemption, a time namespace and a second tracer, all at once.
plug 1 0
echo full >/sys/kernel/debug/sched/preempt
"$GPUTRACE" top --json -i 1s >top.json &
export TOP=$!
await 1 version top.json
unshare --time --boottime 1000000 --monotonic 500000 --fork "$GPUTRACE" record -F 99 --sched target \
    --counters cpu.page_faults -o changes.pftrace -- bash "$OLDPWD/$0" --traced 2>/out/changes.txt
wait $TOP
cp changes.pftrace top.json /out/
echo voluntary >/sys/kernel/debug/sched/preempt

"$LOAD" --node /dev/dri/renderD128 --jobs 10000 --lengths-us 60000 --period-us 100000 &
load=$!
attempt self-test "$GPUTRACE" doctor --self-test

# kill -9 takes every program and probe with it.
"$GPUTRACE" record -p $load -F 99 --sched target -o killed.pftrace 2>killed.txt &
await 1 Ctrl-C killed.txt
leftovers >/out/while-recording.txt
kill -9 $!
wait $! || true

mkdir small
mount -t tmpfs -o size=16k small small
attempt full-disk "$GPUTRACE" record -a -F 99 --call-graph none -o small/full.pftrace
cp small/full.pftrace /out/
kill $load
# The kernel frees programs after a grace period.
for ((tries = 0; tries < 20; tries++)); do
    leftovers >/out/after-kill.txt
    ! cmp -s /out/before-recording.txt /out/after-kill.txt || break
    sleep 1
done

limit=/proc/sys/kernel/perf_event_max_sample_rate
usual=$(<$limit)
echo 500 >$limit
attempt low-rate "$GPUTRACE" record --keep 5s --sched target -o /out/low-rate.pftrace -- "$STORM" burn 500
echo "$usual" >$limit

capable() {
    setpriv --reuid tester --regid tester --clear-groups --inh-caps +bpf,+perfmon \
        --ambient-caps +bpf,+perfmon "$GPUTRACE" record --sched target -F 99 -o /out/capable.pftrace \
        -- "$STORM" burn 300
}
echo 3 >/proc/sys/kernel/perf_event_paranoid
attempt paranoid capable
echo 2 >/proc/sys/kernel/perf_event_paranoid
echo integrity >/sys/kernel/security/lockdown
attempt capable capable

# As a kernel without CONFIG_DEBUG_INFO_BTF_MODULES shows itself.
mkdir btf
cp /sys/kernel/btf/vmlinux btf/
mount --bind btf /sys/kernel/btf
attempt no-module-btf "$GPUTRACE" record --sched target -F 99 -o plain.pftrace -- true

# As a driver that DKMS built shows itself, beside the kernel's own modules.
umount /sys/kernel/btf
cp /sys/kernel/btf/drm* btf/
mount --bind btf /sys/kernel/btf
attempt packaged-driver "$GPUTRACE" record --sched target -F 99 -o plain.pftrace -- true

echo confidentiality >/sys/kernel/security/lockdown
attempt lockdown "$GPUTRACE" record -a

#!/bin/bash
# Runs in a guest: ways to record that need a machine of their own.
set -euo pipefail
: "${GPUTRACE:?}" "${PING_PONG:?}"
cd /out

# Waits until a tracer that writes to $1 is recording.
await() {
    until [ -s "$1" ]; do sleep 0.1; done
}

# Everything, beside ftrace's view of the same wake-ups.
tracing=/sys/kernel/tracing
echo boot >$tracing/trace_clock
echo 8192 >$tracing/buffer_size_kb
"$GPUTRACE" record -a -F 49 -o all.pftrace &
await all.pftrace
echo sched_waking sched_wakeup_new >$tracing/set_event
(while :; do :; done) &
spinner=$!
(while :; do :; done) &
second_spinner=$!
for _ in {1..10}; do sleep 0.02; done
"$PING_PONG" 200 >/dev/null
kill $spinner $second_spinner
echo 0 >$tracing/tracing_on
cat $tracing/trace >ftrace.txt
kill -TERM %1
wait %1

# A cgroup: a member from before, a newcomer from below it, and an outsider.
mkdir -p /sys/fs/cgroup/game/render
burn() {
    echo $BASHPID >"$1.pid"
    [ -z "$2" ] || echo $BASHPID >"/sys/fs/cgroup/$2/cgroup.procs"
    while [ ! -e /tmp/stop ]; do for _ in {1..200}; do :; done; sleep 0.01; done
}
burn member game &
burn outsider '' &
"$GPUTRACE" record --cgroup /game --sched target -F 199 -o cgroup.pftrace &
tracer=$!
await cgroup.pftrace
burn newcomer game/render &
sleep 3
kill -TERM $tracer
wait $tracer
touch /tmp/stop

# An ordinary user, with and without sudo in front.
cd /tmp
as_tester() {
    runuser -u tester -- env PATH="$PATH" LD_LIBRARY_PATH=/opt/mesa VK_DRIVER_FILES=mine "$@"
}
as_tester "$GPUTRACE" record -a 2>/out/unprivileged.txt || echo "status $?" >>/out/unprivileged.txt
as_tester "$GPUTRACE" doctor --json >/out/unprivileged-doctor.json
echo 'tester ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/tester
# shellcheck disable=SC2016 # The command expands these.
show='echo "$(id -un) $(id -Gn) $HOME $LD_LIBRARY_PATH $VK_DRIVER_FILES"; exit 7'
as_tester sh -c "$show" >/out/untraced.txt || echo "status $?" >>/out/untraced.txt
for way in env sudo; do
    as_tester "$way" "$GPUTRACE" record --arguments -o "$way.pftrace" -- sh -c "$show" >"/out/$way.txt" ||
        echo "status $?" >>"/out/$way.txt"
    stat -c '%U %a' "$way.pftrace" >"/out/$way-file.txt"
    cp "$way.pftrace" /out/
done

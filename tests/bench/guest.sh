#!/bin/bash
# Runs in a guest, for `cargo xtask bench`: once without a GPU and once with the amdgpu mock.
# Each measurement adds a line of numbers to a file in /out.
set -euo pipefail
: "${GPUTRACE:?}" "${SAMPLY:?}" "${COMPUTE:?}" "${LOAD:?}"
: "${REPEATS:?}" "${COMPUTE_MS:?}" "${PROCESSES:?}" "${WATCH_MS:?}"
TIMEFORMAT='%3U %3S'
export LC_ALL=C

stacks() {
    { time "$COMPUTE" "$COMPUTE_MS"; } 2>>/out/stacks-untraced
    { time "$GPUTRACE" record -o /tmp/trace --sched target -- "$COMPUTE" "$COMPUTE_MS" \
        2>"/out/summary-stacks-$round"; } 2>>/out/stacks-gputrace
    { time "$SAMPLY" record --save-only --unstable-presymbolicate --rate 999 -o /tmp/samply.json.gz \
        -- "$COMPUTE" "$COMPUTE_MS" 2>&1; } 2>>/out/stacks-samply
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

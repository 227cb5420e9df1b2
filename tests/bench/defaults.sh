#!/bin/bash
# Runs in a guest, for `cargo xtask bench defaults`: gputrace with no option but the output, so with
# every process's switches and the GPUs' hooks.
set -euo pipefail
: "${GPUTRACE:?}" "${GAPS:?}" "${REPEATS:?}" "${GAPS_MS:?}"
export LC_ALL=C

gaps() {
    "$@" "$GAPS" "$GAPS_MS" | cut -d ' ' -f 2,3 >>/out/gaps
}

sleep infinity &
for ((round = 0; round < REPEATS; round++)); do
    gaps
    gaps perf record -F 999 -o /tmp/perf --
    gaps "$GPUTRACE" record -o /tmp/trace --
    gaps "$GPUTRACE" record -o /tmp/trace --keep 10s --
    from=$EPOCHREALTIME
    "$GPUTRACE" record -o /tmp/trace -p $! -d 100ms 2>&1 | while read -r line; do
        if [[ $line == *"recording pid"* ]]; then echo "$from $EPOCHREALTIME" >>/out/attach; fi
    done
done
kill $!

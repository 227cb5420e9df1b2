#!/bin/bash
# plant.sh FOLDER WARM_UP_S ROUNDS COMMAND...: records a program while hitches are planted in it.
#
# STUTTERS is "PERIOD_MS,HITCH_MS,KIND,...". The kinds take turns by the wall clock, one at the start
# of each period, so that a program can plant its own with no word from here. This script plants those
# that come from outside, and writes the CLOCK_BOOTTIME and the kind of each to FOLDER/hitches.
# SERVER is the display server's pid, and RECORD holds options for `gputrace record`.
set -eu
here=$(dirname "$(realpath "$0")")
cd "$1"
warm_up=$2 rounds=$3
shift 3
IFS=, read -ra kinds <<<"$STUTTERS"
period=${kinds[0]} hitch=${kinds[1]} kinds=("${kinds[@]:2}")
# shellcheck source=tests/workloads/stutters/outside.sh
. "$here/outside.sh"

read -ra options <<<"${RECORD:-}"
cp /bin/bash encoder
mkfifo orders
exec 3<>orders
# The encoder descends from the command, as `--sched target` names no other task.
# shellcheck disable=SC2016
gputrace record "${options[@]}" -o trace -- sh -c \
    'taskset -c 0 chrt -f 1 ./encoder "$0" <orders & echo $$ >pid; exec "$@"' \
    "$here/encoder.sh" "$@" >output 2>&1 3>&- &
tracer=$!
until [ -s pid ]; do kill -0 $tracer && sleep 0.1; done
program=$(<pid)
trap 'kill "$program"; wait $tracer || true' EXIT
sleep "$warm_up"

IFS=' ' read -r uptime _ </proc/uptime
boot=$(($(now) - ${uptime/./} * 10))
first=$(($(now) / period + 1))
for ((slot = first; slot < first + rounds * ${#kinds[@]}; slot++)); do
    kind=${kinds[slot % ${#kinds[@]}]}
    pause $((slot * period - $(now)))
    echo "$(((slot * period - boot) * 1000000)) $kind" >>hitches
    if declare -F "plant_$kind" >/dev/null; then "plant_$kind"; fi
done
pause $((slot * period - $(now)))

#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Runs in a guest: makes evictions, a fault, hangs and markers under gputrace, into /out.
# Usage: trouble.sh GPU-LOAD MARKERS
set -euo pipefail
load=$1 markers=$2 ftrace=/sys/kernel/tracing mock=/sys/kernel/debug/mock_amdgpu/jobs

for path in /sys/class/drm/renderD*; do
	case $(readlink "$path/device/driver" || true) in
	*/amdgpu) amdgpu=${path##*/} ;;
	*/i915) i915=${path##*/} ;;
	*) scheduler=${path##*/} ;;
	esac
done

# Starts gpu-load in the background, and notes its pid under a name.
start() {
	local name=$1 node=$2
	shift 2
	"$load" --node "/dev/dri/$node" --jobs-tsv /out/jobs.tsv "$@" &
	echo $! >"/out/$name.pid"
}

run() {
	start "$@"
	wait $!
}

troubles() {
	echo >$mock
	run evictor "$amdgpu" --jobs 1 --vram-mib 50 --buffers-tsv /out/buffers.tsv
	cat /tmp/gate >/dev/null
	while [ -e "/proc/$(</out/holder.pid)/fd/0" ]; do sleep 0.1; done
	cat $mock >/out/moves.tsv
	"$markers" "/dev/dri/$amdgpu" >/out/markers.tsv

	start generic "$scheduler" --jobs 2 --in-flight 2 --lengths-us hang,50000
	if [ -n "${i915:-}" ]; then
		# Early in a recording, a job is written as begun only behind one that was seen whole.
		run first "$i915" --jobs 1
		echo 200 | tee /sys/class/drm/"$i915"/device/drm/card*/engine/rcs0/heartbeat_interval_ms
		start intel "$i915" --jobs 2 --in-flight 2 --lengths-us hang,5000
	fi
	run soft "$amdgpu" --jobs 2 --in-flight 2 --lengths-us hang,50000
	wait

	# The reset cancels the second job, so the wait for that one fails.
	echo 1 >/sys/module/mock_amdgpu/parameters/hang_needs_reset
	run full "$amdgpu" --jobs 2 --in-flight 2 --lengths-us hang,50000 || true
	run later "$amdgpu" --jobs 9 --in-flight 2 --lengths-us 50000
	cat $mock >/out/mock.tsv
}

# The tracer is stopped, so that its rings fill whatever the machine's speed.
storm() {
	kill -STOP $PPID
	"$markers" 2000
	run stormy "$amdgpu" --jobs 20
	kill -CONT $PPID
}

if [ $# = 3 ]; then
	"$3"
	exit
fi

mountpoint -q $ftrace || mount -t tracefs tracefs $ftrace
# A bystander fills the video memory before the recording, and stops as it opens its record.
mkfifo /tmp/gate
start holder "$amdgpu" --jobs 2 --vram-mib 48,49 --lengths-us 1000,fault --buffers-tsv /tmp/gate
until [ "$(</proc/$!/wchan)" = wait_for_partner ]; do sleep 0.1; done

echo 0 >$ftrace/tracing_on
gputrace record --sched target -F 1 --call-graph none -o /out/trouble.pftrace -- bash "$0" "$@" troubles
cat $ftrace/tracing_on >/out/tracing_on
echo 1 >$ftrace/tracing_on
gputrace record --sched none -F 1 --call-graph none --ring-size 256K -o /out/storm.pftrace -- bash "$0" "$@" storm

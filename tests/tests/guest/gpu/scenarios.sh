#!/bin/bash
# Runs in a guest: scenarios.sh DRIVER...
# Each scenario leaves the workload's own record in /out/DRIVER-SCENARIO.tsv.
set -euo pipefail
: "${GPUTRACE:?}" "${LOAD:?}" "${CALLERS:?}" "${VULKAN:?}" "${HOST_WAITS:?}"

nodes_of() {
    grep -lx "DRIVER=$1" /sys/class/drm/renderD*/device/uevent | sed -E 's|.*/(renderD[0-9]+)/.*|/dev/dri/\1|'
}

# load DRIVER SCENARIO OPTION...
load() {
    "$LOAD" --node "$(nodes_of "$1" | sed -n 1p)" --jobs-tsv "/out/$1-$2.tsv" "${@:3}"
}

exercise_scheduler() {
    local parameters=/sys/module/mock_scheduler/parameters
    echo 1 >$parameters/late_dependencies
    load mock_scheduler late --jobs 8 --engines 0,1 --lengths-us 60000 --chain --in-flight 8
    echo 0 >$parameters/late_dependencies
    echo 30 >$parameters/power_up_ms
    load mock_scheduler power-up --jobs 9 --lengths-us 5000
    echo 0 >$parameters/power_up_ms
    "$HOST_WAITS" "$(nodes_of mock_scheduler)" user-fence >/out/user-fence.tsv
}

# Loads xe with two of its hooked functions renamed, as ThinLTO renames them.
load_renamed_xe() {
    local module
    module=$(modinfo --filename xe) || return 0
    modinfo --field depends xe | tr , ' ' | xargs modprobe --all
    objcopy --redefine-sym xe_bo_move=xe_bo_move.llvm.4711 \
        --redefine-sym gt_reset_worker=gt_reset_worker.llvm.4711 "$module" /tmp/xe.ko
    insmod /tmp/xe.ko
    [ "$(grep -c '\.llvm\.4711' /proc/kallsyms)" = 2 ]
}

exercise() {
    local driver=$1 paths=driver,syncobj,timeline,sync-file
    [ "$driver" = mock_scheduler ] || paths+=,dma-buf

    load "$driver" mixed --jobs 150 --threads 2 --engines 0,1 --lengths-us 2000,5000,3000 --in-flight 4 &
    load "$driver" mixed --jobs 250 --engines 1,0 --lengths-us 2000,4000,3000 --gap-us 4000
    wait $!
    load "$driver" unwatched --jobs 24 --lengths-us 20000 --in-flight 24 --wait none
    load "$driver" waits --jobs 25 --lengths-us 40000 --wait "$paths" --waits-tsv "/out/$driver-waited.tsv"
    load "$driver" chain --jobs 8 --engines 0,1 --lengths-us 60000 --chain --in-flight 8

    for container in timeline merged; do
        load "$driver" "$container" --jobs 8 --engines 0,1 --lengths-us 60000 --chain --in-flight 8 --through "$container"
    done
    "$HOST_WAITS" "$(nodes_of "$driver" | sed -n 1p)" timeline >"/out/$driver-host.tsv"
    [ "$driver" != mock_scheduler ] || exercise_scheduler
    [ "$driver" != i915 ] || load i915 together --jobs 12 --lengths-us 60000,0 --in-flight 4

    load "$driver" hog --jobs 8 --lengths-us 250000 --in-flight 2 &
    load "$driver" victim --jobs 6 --lengths-us 5000 --delay-us 200000 --gap-us 60000
    wait $!

    for mode in direct helper held held-pi held-kernel rivals; do
        "$CALLERS" "$(nodes_of "$driver" | sed -n 1p)" "$mode" "/out/$driver-$mode.tsv"
    done
}

if [ "$1" = --traced ]; then
    shift
    for driver; do exercise "$driver"; done
    for node in /dev/dri/renderD*; do
        "$LOAD" --node "$node" --jobs 20 --lengths-us 20000 --jobs-tsv "/out/${node##*/}-together.tsv" &
    done
    wait
    VK_ICD_FILENAMES=/usr/share/vulkan/icd.d/radeon_icd.x86_64.json "$VULKAN" 20
    grep -h link_type /proc/"$PPID"/fdinfo/* >/out/links || true
    for thread in /proc/$$ /proc/"$PPID"/task/*; do
        awk 'NR == 1 { name = $1 } $1 == "se.slice" { print name, $3 }' "$thread/sched" || true
    done >/out/slices
    exit
fi

modprobe --all i915 virtio-gpu
load_renamed_xe
"$GPUTRACE" doctor --json >/out/doctor.json

echo >/sys/kernel/debug/mock_amdgpu/jobs
# Emulation makes each sample a long pause with interrupts off, so take few.
bash "${0%/*}/ftrace.sh" "$GPUTRACE" record -F 49 -o /out/all.pftrace -- bash "$0" --traced "$@"
cat /sys/kernel/debug/mock_amdgpu/jobs >/out/amdgpu-mock.tsv

# The engines are full from before this recording until after it.
loads=()
for driver; do
    (until [ -e /tmp/recorded ]; do load "$driver" cut --jobs 10 --lengths-us 600000 --in-flight 3; done) &
    (sleep 2; until [ -e /tmp/recorded ]; do load "$driver" cut --jobs 4 --lengths-us 300000 --in-flight 2; done) &
    loads+=($!)
done
sleep 2
"$GPUTRACE" record -F 49 -p "${loads[0]}" -d 2s -o /out/cut.pftrace
touch /tmp/recorded
wait

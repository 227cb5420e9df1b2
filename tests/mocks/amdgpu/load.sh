#!/bin/sh
# Usage, in a guest: load.sh mock_amdgpu.ko [with_kfd]
set -eu

# Debian's 6.1 refuses to probe without this directory. Nothing is read from it.
mkdir -p /lib/firmware/amdgpu

# emu_mode skips the video BIOS. moverate lifts the throttle on moving evicted buffers back.
# sched_policy has KFD schedule its queues without firmware.
modprobe amdgpu emu_mode=1 lockup_timeout=2000,2000,2000,2000 moverate=1000000 sched_policy=2
insmod "$@"

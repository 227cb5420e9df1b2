#!/bin/sh
# Usage, in a guest: load.sh mock_scheduler.ko
set -eu

modprobe -a drm gpu-sched
insmod "$1"

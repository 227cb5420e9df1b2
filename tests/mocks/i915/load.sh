#!/bin/sh
# Usage: load.sh MODULE.ko
# Binds i915 to the mock, in a guest with -device bochs-display,vgamem=32M,romfile=
set -eu

# The mock has no aperture through which a hang's state could be captured.
modprobe i915 error_capture=0
insmod "$1"

#!/bin/bash
# Loads virtio-gpu with a 640x480 monitor. Programs choose the largest mode, and at QEMU's own
# 5120x2160 the host's CPU draws one frame a second. (glmark2 fails to start at exactly 800x600.)

# An EDID 1.3 block, by offset: the header, the version, a digital input and the one mode.
edid=([1]=255 255 255 255 255 255 [18]=1 3 128 [35]=32)
sum=0
for ((offset = 0; offset < 128; offset++)); do
    byte=$((offset == 127 ? -sum & 255 : ${edid[offset]:-0}))
    sum=$((sum + byte))
    printf -v escape '\\x%02x' "$byte"
    printf '%b' "$escape"
done >/lib/firmware/monitor.bin

modprobe drm
echo -n monitor.bin >/sys/module/drm/parameters/edid_firmware
modprobe virtio-gpu

# shellcheck shell=bash
# Starts and ends compositors in a guest that has the amdgpu mock and then virtio-gpu. Each sets
# SERVER and WAYLAND_DISPLAY.
export XDG_RUNTIME_DIR=/run/xdg SERVER WAYLAND_DISPLAY DISPLAY
export VK_ICD_FILENAMES=/usr/share/vulkan/icd.d/radeon_icd.x86_64.json
install -d -m 700 -o tester $XDG_RUNTIME_DIR
install -d -m 1777 /tmp/.X11-unix

await() {
    for _ in $(seq 600); do
        if "$@"; then return; fi
        sleep 0.1
    done
    return 1
}

# It renders with radeonsi on the mock, and shows on virtio-gpu.
start_sway() {
    echo 4000 >/sys/module/mock_amdgpu/parameters/unscripted_us
    SEATD_VTBOUND=0 seatd -u tester 2>/out/seatd.log &
    await test -S /run/seatd.sock
    printf '%s\n' 'xwayland disable' 'swaybg_command -' >/tmp/sway.conf
    WLR_BACKENDS=drm WLR_DRM_DEVICES=/dev/dri/card1 WLR_RENDER_DRM_DEVICE=/dev/dri/renderD128 \
        WLR_NO_HARDWARE_CURSORS=1 setpriv --reuid 1000 --regid 1000 --clear-groups \
        sway -c /tmp/sway.conf 2>/out/sway.log &
    SERVER=$! WAYLAND_DISPLAY=wayland-1
    await test -S $XDG_RUNTIME_DIR/wayland-1
}

# It renders and shows on virtio-gpu, and has Xwayland. REPAINT_MS is its time to compose a frame.
start_weston() {
    printf '%s\n' '[core]' idle-time=0 "repaint-window=${REPAINT_MS:-7}" '[shell]' \
        panel-position=none background-color=0xff002244 startup-animation=none \
        '[input-method]' path= >/tmp/weston.ini
    unset WAYLAND_DISPLAY DISPLAY
    weston --tty=1 --backend=drm-backend.so --drm-device=card1 --continue-without-input --xwayland \
        --config=/tmp/weston.ini --socket=weston --log=/out/weston.log &
    export SERVER=$! WAYLAND_DISPLAY=weston DISPLAY=:0
    await test -S $XDG_RUNTIME_DIR/weston
}

end_compositor() {
    kill "$SERVER"
    wait "$SERVER" || true
}

# shellcheck shell=bash
# Records clients under real compositors, and what the compositor says of each commit. SHIM is the
# library that asks it.
# shellcheck source=tests/guest/desktop.sh
. tests/guest/desktop.sh

# watch NAME COMMAND...: only the client is the target.
watch() {
    FEEDBACK=/tmp/$1.feedback LD_PRELOAD=$SHIM "${@:2}" >"/out/$1.log" 2>&1 &
    local client=$!
    await test -s "/tmp/${FEEDBACK_OF:-$1}.feedback"
    gputrace record --call-graph none -F 20 -p $client -d 5s -o "/out/$1.pftrace"
    sleep 0.5
    kill $client
    wait $client || true
    cp "/tmp/${FEEDBACK_OF:-$1}.feedback" "/out/$1.feedback"
}

start_sway
watch sway-interval-1 weston-simple-egl
vblank_mode=0 watch sway-interval-0 weston-simple-egl
watch sway-vulkan vkcube-wayland
watch sway-mailbox vkcube-wayland --present_mode 1
end_compositor

# Xwayland inherits the library, and so asks about the commits that it makes for its clients.
FEEDBACK=/tmp/xwayland.feedback LD_PRELOAD=$SHIM start_weston
watch weston-interval-1 weston-simple-egl
vblank_mode=0 watch weston-interval-0 weston-simple-egl
FEEDBACK_OF=xwayland watch weston-x11 glmark2 -s 128x128 --swap-mode fifo -b clear:duration=100
end_compositor

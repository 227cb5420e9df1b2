# shellcheck shell=bash disable=SC2154
# Hitches that come from outside the program, for plant.sh. Times are in milliseconds.

now() {
    echo $((${EPOCHREALTIME/./} / 1000))
}

pause() {
    (($1 <= 0)) || sleep "$(($1 / 1000)).$(printf %03d $(($1 % 1000)))"
}

stop() {
    kill -STOP "$1"
    pause "$hitch"
    kill -CONT "$1"
}

# Confines a process to the CPU that encoder.sh then takes.
hog() {
    taskset -apc 0 "$1" >/dev/null
    echo "$hitch" >orders
    pause "$hitch"
    taskset -apc "0-$(($(nproc) - 1))" "$1" >/dev/null
}

# limit FILE VALUE USUAL: sets a file of the program's own cgroup for a while. Only for guests.
limit() {
    local group=/sys/fs/cgroup/stutters
    echo +cpu +memory >/sys/fs/cgroup/cgroup.subtree_control
    mkdir -p $group
    echo "$program" >$group/cgroup.procs
    echo "$2" >"$group/$1"
    pause "$hitch"
    echo "$3" >"$group/$1"
}

tell_mpv() {
    echo "$*" | socat - ./mpv.socket >/dev/null
}

plant_signal() { stop "$program"; }
plant_hog() { hog "$program"; }
plant_server-stop() { stop "$SERVER"; }
plant_server-hog() { hog "$SERVER"; }
plant_quota() { limit cpu.max '1000 1000000' max; }
plant_freezer() { limit cgroup.freeze 1 0; }

plant_video-shader() {
    {
        printf '%s\n' '//!HOOK MAIN' '//!BIND HOOKED' 'vec4 hook() { vec4 c = HOOKED_tex(HOOKED_pos);'
        for step in {1..2}; do echo "if (c.a < -$step.) c = sin(c * $((slot % 1000)).$step) + c.yzwx;"; done
        echo 'return c; }'
    } >"$slot.glsl"
    tell_mpv no-osd change-list glsl-shaders set "$slot.glsl"
}

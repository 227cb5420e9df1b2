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

# limit FILE VALUE USUAL [PID]: sets a file of the program's own cgroup for a while, with another
# process in it if one is given. Only for guests.
limit() {
    local group=/sys/fs/cgroup/stutters pid
    echo +cpu +memory >/sys/fs/cgroup/cgroup.subtree_control
    mkdir -p $group
    for pid in "$program" "${@:4}"; do echo "$pid" >$group/cgroup.procs; done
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
plant_freezer() { limit cgroup.freeze 1 0; }

# A light program would not use up even the least quota in time, so a neighbour does.
plant_quota() {
    chrt --idle 0 yes >/dev/null &
    limit cpu.max '1000 1000000' max $!
    kill $!
}

# A guest has one CPU, so the program outranks the encoder meanwhile.
plant_server-hog() {
    chrt --all-tasks --fifo --pid 2 "$program"
    hog "$SERVER"
    chrt --all-tasks --other --pid 0 "$program"
}

plant_video-shader() {
    {
        printf '%s\n' '//!HOOK MAIN' '//!BIND HOOKED' 'vec4 hook() { vec4 c = HOOKED_tex(HOOKED_pos);'
        for step in {1..2}; do echo "if (c.a < -$step.) c = sin(c * $((slot % 1000)).$step) + c.yzwx;"; done
        echo 'return c; }'
    } >"$slot.glsl"
    tell_mpv no-osd change-list glsl-shaders set "$slot.glsl"
}

#!/bin/bash
# Process 1 of a guest: brings up the GPUs, runs the script, leaves a verdict and powers off.
checkout='' binaries='' user='' # assigned in settings
# shellcheck source=/dev/null
. /run/rig/settings
export PATH="$binaries:/usr/sbin:/usr/bin" HOME=/root LANG=C.UTF-8

# The host's accounts are replaced, so that every machine gives the same guest.
printf '%s\n' 'root:x:0:0::/root:/bin/bash' "$user:x:1000:1000::/home/$user:/bin/bash" \
    'nobody:x:65534:65534::/:/bin/false' >/etc/passwd
printf '%s\n' 'root:x:0:' "$user:x:1000:" 'nogroup:x:65534:' >/etc/group
printf '%s:*:1::::::\n' root "$user" nobody >/run/shadow
/run/busybox mv /run/shadow /etc/shadow
echo '127.0.0.1 localhost guest' >/etc/hosts
/run/busybox mkdir -p "/home/$user"
/run/busybox chown 1000:1000 "/home/$user"

run() {
    bash -e -o pipefail "/run/rig/$1" </dev/null >>/out/log/output 2>&1
}

verdict() {
    local -r bad_page=32 oops=128 warning=512
    cd "$checkout" || return
    run gpus || { echo "a GPU did not come up (status $?)" && return; }
    [ ! -d /dev/dri ] || chmod 666 /dev/dri/{card,render}* 2>/dev/null
    run script || { echo "the script failed (status $?)" && return; }
    if (($(</proc/sys/kernel/tainted) & (bad_page | oops | warning))); then
        echo "the kernel warned"
    else
        echo ok
    fi
}

: >/out/log/booted
verdict >/run/verdict
/run/busybox dmesg >/out/log/dmesg
/run/busybox cp /run/verdict /out/log/verdict
# A reset ends QEMU at once, without running the drivers' shutdown code on mock hardware.
echo b >/proc/sysrq-trigger

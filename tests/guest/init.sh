#!/busybox sh
# shellcheck shell=dash
# A guest's first process. Builds a root in memory around the host's files, then starts main.sh.
set -e
/busybox mkdir -p /bin /host /new /layers
/busybox --install -s /bin
export PATH=/bin
modules='' # assigned in settings
# shellcheck source=/dev/null
. /rig/settings

for module in /*.ko; do
    insmod "$module"
done
options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$options,ro,cache=loose" host /host
mount -t tmpfs -o mode=755 root /new
cd /new
mkdir dev etc home lib lib/firmware out proc root run sys tmp
chmod 1777 tmp

# Bind mounts, not an overlay: uprobes and mappings then see the files' own inodes.
borrow() {
    if [ -e "$2" ]; then
        return
    elif [ -L "$1" ]; then
        cp -P "$1" "$2"
    elif [ -d "$1" ]; then
        mkdir "$2"
        mount -o bind "$1" "$2"
    fi
}
for entry in /host/*; do
    borrow "$entry" "${entry##*/}"
done

# /lib is a folder of links, so that it can hold this kernel's modules.
ln -s "$modules" lib/modules
(cd /host && for entry in usr/lib/*; do
    [ -L "/new/${entry#usr/}" ] || [ -e "/new/${entry#usr/}" ] || echo "/$entry"
done) | xargs sh -c 'ln -s "$@" lib' ln

mkdir /layers/upper /layers/work
mount -t overlay -o lowerdir=/host/etc,upperdir=/layers/upper,workdir=/layers/work etc etc
mount -t 9p -o "$options" out out

# share HOST_FOLDER GUEST_FOLDER
share() {
    [ -d "/new$2" ] && return
    mkdir -p "/new$2"
    mount -o bind "/host$1" "/new$2"
}
# shellcheck source=/dev/null
. /rig/shared

mount -t devtmpfs dev dev
mkdir dev/pts dev/shm
mount -t devpts devpts dev/pts
mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
mount -t proc proc proc
mount -t sysfs sys sys
mount -t tracefs tracefs sys/kernel/tracing
mount -t debugfs debugfs sys/kernel/debug
mount -t securityfs securityfs sys/kernel/security
mount -t cgroup2 cgroup2 sys/fs/cgroup
ip link set lo up
hostname guest

cp -r /rig /busybox run
exec chroot . /bin/bash /run/rig/main.sh

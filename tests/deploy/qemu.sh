# shellcheck shell=bash
# Debian under qemu, in software emulation, with four CPUs. The guest's virtio NIC leads only into
# a namespace of its own. Sourced from the top of the checkout.

source tests/deploy/common.sh
source tests/support/debian.sh
work=$PWD/target/guest

# make_disk SCRIPT FILE...: the guest finds them all in /test, and runs the script at each boot.
make_disk() {
    local root=$work/root packages=linux-image-cloud-amd64,systemd-sysv,udev,dbus,kmod,procps
    ((EUID == 0)) || fail "making the guest's disk needs root"
    need e2fsprogs iproute2 mmdebstrap qemu-system-x86
    # What Debian's memcached depends on.
    packages+=,adduser,lsb-base,perl,libevent-2.1-7,libsasl2-2,libssl3
    if [[ $(cat "$work/is-made" 2>&1) != "$packages" ]]; then
        rm -rf "$work" && mkdir -p "$work"
        mmdebstrap --variant=apt --architectures=amd64 \
            --include=$packages,passwd,iproute2,iputils-ping,ethtool,irqbalance bookworm "$root"
        echo "$packages" >"$work/is-made"
    fi
    rm -rf "$root/test" "$work/disk"
    install -D -t "$root/test" tests/deploy/common.sh "$@"
    cat >"$root/etc/systemd/system/test.service" <<END
[Service]
Type=idle
ExecStart=/test/${1##*/}
ExecStopPost=systemctl reboot
StandardOutput=file:/dev/ttyS1
END
    mke2fs -q -t ext4 -d "$root" "$work/disk" 2G
}

# Until the guest reboots.
boot() {
    ip tuntap add tap0 mode tap multi_queue
    ip address add 192.0.2.1/24 dev tap0
    ip link set tap0 up
    timeout 900 qemu-system-x86_64 -accel tcg -cpu max -smp 4 -m 1024 -nodefaults -display none \
        -no-reboot -serial "file:$1/console" -serial stdio \
        -kernel "$1"/root/boot/vmlinuz-* -initrd "$1"/root/boot/initrd.img-* \
        -append "root=/dev/vda rw console=ttyS0 net.ifnames=0 panic=1 systemd.wants=test.service" \
        -drive "file=$1/disk,format=raw,if=virtio" \
        -netdev tap,id=net,ifname=tap0,queues=4,script=no,downscript=no \
        -device virtio-net-pci,netdev=net,mq=on,vectors=10,rss=on,romfile= </dev/null
}

# boot_until LINE: the guest must print it.
boot_until() {
    in_private_network boot "$work" | tee "$work/log"
    grep -q "$1" "$work/log" || fail "the guest did not pass; see $work/console too"
}

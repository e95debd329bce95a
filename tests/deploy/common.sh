# shellcheck shell=bash
# What the deployment tests share.

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect CODE PATTERN COMMAND...: it must exit with that code, and print a line that matches.
expect() {
    local code=$1 pattern=$2 found=0 output
    shift 2
    output=$("$@" 2>&1) || found=$?
    if ((found != code)) || ! grep -Eq -- "$pattern" <<<"$output"; then
        fail "$* should exit with $code and print /$pattern/, but exited with $found:"$'\n'"$output"
    fi
    echo "ok: $*"
}

# same WHAT EXPECTED FOUND
same() {
    diff <(echo "$2") <(echo "$3") || fail "$1"
    echo "ok: $1"
}

# eventually COMMAND...: it must succeed within a minute.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { "$@" || fail "gave up on $*"; }
        sleep 0.2
    done
    echo "ok: $*"
}

# Installs those of these Debian packages that are missing. None may have a daemon.
need() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    dpkg -s "$@" >/dev/null 2>&1 && return
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends --no-upgrade "$@"
}

# unpack FOLDER PACKAGE...: for Debian packages whose installation would start a daemon.
unpack() (
    mkdir -p "$1"
    cd "$1" || exit
    for name in "${@:2}"; do
        [[ -d usr/share/doc/$name ]] && continue
        apt-get download -qq "$name"
        dpkg -x "$name"_*.deb .
        rm "$name"_*.deb
    done
)

# Runs a function of the calling script in network and mount namespaces of its own.
in_private_network() {
    local as_root=()
    ((EUID == 0)) || as_root=(--map-root-user)
    unshare --net --mount "${as_root[@]}" bash -euo pipefail -c "$(declare -f); \"\$@\"" - "$@"
}

# A NIC's settings as the kernel shows them, read without the tool under test.
settings_of() {
    local file
    ethtool -l "$1" 2>&1 || true
    ethtool -x "$1" 2>&1 || true
    for file in /sys/class/net/"$1"/queues/*/{rps_cpus,rps_flow_cnt,xps_cpus}; do
        echo "$file $(cat "$file" 2>&1)"
    done
}

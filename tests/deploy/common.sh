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

#!/usr/bin/env bash
# Loads a running server once, then runs mutilate's model of Facebook's ETC workload against it.
set -euo pipefail

usage() {
    cat <<'USAGE'
Usage: scripts/mutilate.sh MUTILATE [HOST:PORT] [MUTILATE_OPTION...]

MUTILATE is the path of a mutilate binary. The server must be running; the default is
127.0.0.1:11211. Options go to the measured run, as in `--qps 50000 --depth 16`.

Environment: RECORDS (100000, which fit in -m 64), CONNECTIONS (48), DURATION in seconds (10).
The exit status is not 0 if a get missed or the server refused a set.
USAGE
}

fail() {
    echo "mutilate.sh: $1" >&2
    exit 1
}

case "${1-}" in
    -h | --help) usage && exit 0 ;;
    "") usage >&2 && exit 64 ;;
esac
mutilate=$(command -v -- "$1") || fail "$1 is not a program; give the path of a mutilate binary"
shift
server=127.0.0.1:11211
if [[ $# -gt 0 && $1 != -* ]]; then
    server=$1
    shift
fi
[[ $server == *:* ]] || server+=:11211

# Prints the lines of `stats GROUP`.
stats() {
    local line
    exec 3<>"/dev/tcp/${server%:*}/${server##*:}" || return
    printf 'stats %s\r\n' "$1" >&3
    while read -r -t 5 line <&3 && [[ $line == STAT* ]]; do
        echo "${line%$'\r'}"
    done
    exec 3>&-
}

# mutilate takes any reply to a set for success, so the server's own counters are the judge.
failures() {
    stats "" | awk '$2 ~ /^(get_misses|store_no_memory|store_too_large)$/ { n += $3 } END { print n + 0 }'
}

[[ -n $(stats "" 2>/dev/null) ]] || fail "no server answers at $server; start tesserad first"
workload=(--server "$server" --records "${RECORDS:-100000}" --keysize fb_key --valuesize fb_value)
before=$(failures)

"$mutilate" "${workload[@]}" --loadonly
"$mutilate" "${workload[@]}" --noload --iadist fb_ia --update 0.1 \
    --connections "${CONNECTIONS:-48}" --time "${DURATION:-10}" "$@"

stats reactors | awk '$2 ~ /_(cpu|received|borrowed|forwarded)$/ { print $2, $3 }'
failed=$(($(failures) - before))
((failed == 0)) || fail "$failed gets missed or sets were refused; raise -m or lower RECORDS"

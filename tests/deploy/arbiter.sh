# shellcheck shell=bash disable=SC2034,SC2154 # The caller shares variables with it.
# The arbiter's checks on real cpusets, for both versions. They believe /proc, not the arbiter.
#
# The caller sets $socket, $cgroup, $scratch, the CPUs $all, $kept and $granted, and the count of
# the last in $cores. It puts tesserad, tessera-arbiter and holder on the PATH, and defines
# start_arbiter, crash_arbiter (which may restart it) and stop_arbiter.

# Each process that the checks have started and not yet ended.
declare -A started=()

# start COMMAND...: its id is left in $!.
start() {
    "$@" >"$scratch/output" &
    started[$!]=1
}

end() {
    local process
    for process; do
        kill -9 "$process"
        wait "$process" 2>/dev/null || true
        unset "started[$process]"
    done
}

# mask_is CPUS PROCESS: of its first thread.
mask_is() {
    grep -qx "Cpus_allowed_list:.$1" "/proc/$2/status"
}

seat_masks() {
    grep -lE '^Name:.(seat|reactor)' /proc/"$1"/task/*/status | xargs -r sed -n 's/^Cpus_allowed_list:.//p'
}

# holds COUNT PROCESS: so many of its threads have a granted CPU each.
holds() {
    (($(seat_masks "$2" | grep -x '[0-9]*' | grep -vx "$kept" | sort -u | wc -l) == $1))
}

status_has() {
    tessera-arbiter status --socket "$socket" | grep -E -- "$1"
}

cgroups_of() {
    sort -u /proc/"$1"/task/*/cgroup
}

is_back_in() {
    [[ $(cgroups_of "$2") == "$1" ]]
}

priorities_force_and_dead_clients() {
    local low high equal
    start holder "$socket" "$cores" 1 --stubborn && low=$!
    eventually holds "$cores" "$low"
    eventually mask_is "$kept" "$bystander"
    eventually mask_is "$kept" "$low"
    expect 0 "^$low +0 +$cores +$cores@1 +- +$granted +0 +holder" status_has .

    start setpriv --reuid=65534 holder "$socket" 1 6 && high=$!
    eventually holds 1 "$high"
    eventually holds $((cores - 1)) "$low"
    eventually status_has "^$low .* 1 +holder"
    same "no CPU has two holders" "" \
        "$({ seat_masks "$low" && seat_masks "$high"; } | grep -vx "$kept" | sort | uniq -d)"
    end "$high"
    eventually holds "$cores" "$low"

    start holder "$socket" "$cores" 1 && equal=$!
    eventually status_has "^$equal +0 +$cores "
    eventually holds $((cores / 2)) "$equal"
    eventually holds $((cores - cores / 2)) "$low"
    end "$low" "$equal"
    eventually mask_is "$all" "$bystander"
}

users_are_capped_or_refused() {
    local capped
    expect 1 'allow 4242' setpriv --reuid=4242 holder "$socket" 1 1
    start setpriv --reuid=65534 holder "$socket" 3 7 && capped=$!
    eventually status_has "^$capped +65534 +3 +3@7 +1@6 +[0-9]+ "
    eventually holds 1 "$capped"
    end "$capped"
}

a_client_may_have_its_own_pid_namespace() {
    local outer
    start unshare --pid --kill-child holder "$socket" "$cores" 1 && outer=$!
    eventually pgrep -P "$outer"
    eventually holds "$cores" "$(pgrep -P "$outer")"
    end "$outer"
    eventually mask_is "$all" "$bystander"
}

# start_server FLAG...: with a network of its own and one item. Its id is left in $server.
start_server() {
    start unshare --net bash -c 'ip link set lo up && exec "$@"' - \
        tesserad -l 127.0.0.1 -u root --set "cores.arbiter=$socket" "$@"
    server=$!
    eventually status_has "^$server .* tesserad"
    eventually answers 'set key 0 0 4\r\nkept' '^STORED'
}

# answers REQUEST PATTERN
answers() {
    # shellcheck disable=SC2016 # For the inner shell.
    nsenter --net --target "$server" timeout 10 bash -c \
        'exec 3<>/dev/tcp/127.0.0.1/11211 && printf "%b\r\nquit\r\n" "$1" >&3 && cat <&3' - "$1" |
        grep -E -- "$2"
}

the_server_yields_and_outlives_the_arbiter() {
    local server high
    start_server -t "$cores"
    eventually holds "$cores" "$server"
    # Its main thread has only the kept CPU now, as has a process that starts beside it.
    expect 0 'valid: 2 reactors' taskset -c "$kept" tesserad --check-config -m 32 \
        --set "cores.arbiter=$socket"
    start holder "$socket" "$cores" 7 && high=$!
    eventually holds "$cores" "$high"
    eventually holds 0 "$server"
    expect 0 '^kept' answers 'get key' .
    end "$high"
    eventually holds "$cores" "$server"
    crash_arbiter
    expect 0 '^kept' answers 'get key' .
    start_arbiter
    eventually status_has "^$server .* $granted "
    eventually holds "$cores" "$server"
    end "$server"
}

# It keeps asking for one core more than there is.
an_elastic_server_grows_only_onto_granted_cores() {
    local server
    start_server --set cores.elastic=true --set cores.churn=true --set "cores.max=$((cores + 1))"
    eventually status_has "^$server .* $((cores + 1))@4 "
    ((cores == 1)) || eventually answers 'stats reactors' "reactor$((cores - 1))_parks [1-9]"
    expect 0 "reactor${cores}_parks 0" answers 'stats reactors' .
    expect 0 '^kept' answers 'get key' .
    end "$server"
}

clients_outlive_the_arbiter() {
    local client origin
    origin=$(cgroups_of $$)
    start holder "$socket" "$cores" 1 && client=$!
    eventually holds "$cores" "$client"
    eventually grep -q 'seat0 Granted' "$scratch/output"
    crash_arbiter
    eventually grep -q 'seat0 Unmanaged' "$scratch/output"
    start_arbiter
    eventually status_has "^$client .* $granted "
    eventually holds "$cores" "$client"
    eventually mask_is "$kept" "$bystander"

    stop_arbiter
    is_back_in "$origin" "$client" || fail "the client is not back in its cgroup"
    same "its threads have all CPUs again" "$all" "$(seat_masks "$client" | sort -u)"
    same "the arbiter's cgroups are gone" "" "$(find "$cgroup" -mindepth 1 -type d)"
    eventually mask_is "$all" "$bystander"
    end "$client"
}

# The arbiter must allow user 65534 one core at priority 6. It is stopped afterwards.
check_arbiter() {
    local bystander
    start_arbiter
    expect 0 "exclusive within $cgroup" status_has .
    expect 71 'another arbiter has' tessera-arbiter --socket "$scratch/second" --cgroup "$cgroup"
    start sleep infinity && bystander=$!
    echo "$bystander" >"$cgroup/cgroup.procs"
    priorities_force_and_dead_clients
    users_are_capped_or_refused
    a_client_may_have_its_own_pid_namespace
    the_server_yields_and_outlives_the_arbiter
    an_elastic_server_grows_only_onto_granted_cores
    clients_outlive_the_arbiter
    end "$bystander"
}

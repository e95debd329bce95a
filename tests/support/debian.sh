# shellcheck shell=bash
# How the checks get the programs that they need.

# Installs those of these Debian packages that are missing. None may have a daemon.
need() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    dpkg -s "$@" >/dev/null 2>&1 && return
    "${as_root[@]}" apt-get update -qq
    # Without recommendations, which may be servers.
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

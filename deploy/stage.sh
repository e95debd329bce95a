# shellcheck shell=bash
# What the package and the archive share. Sourced from the top of the checkout.

target=${CARGO_TARGET_DIR:-$PWD/target}
# shellcheck disable=SC2034 # It is for the scripts that source this.
version=$(cargo pkgid --package tesserad | sed 's/.*[#@]//')
dist=$target/dist
mkdir -p "$dist"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022

# Builds, and lays the result out in a folder that stands for /usr or /usr/local.
stage() {
    local prefix=$1 docs=$1/share/doc/tessera
    cargo build --release --locked
    install -D --strip -t "$prefix/bin" "$target"/release/{tesserad,tessera-{arbiter,load,sim,top}}
    install -D -m 644 -t "$prefix/lib/systemd/system" deploy/systemd/*
    install -D -m 644 deploy/sysusers.conf "$prefix/lib/sysusers.d/tessera.conf"
    "$prefix/bin/tesserad" generate "$prefix/share"
    gzip -9n "$prefix"/share/man/man1/*
    install -D -m 644 LICENSE "$docs/copyright"
    cp -r --no-preserve=mode --parents README.md docs configs deploy/{monitoring,tessera.toml} "$docs"
}

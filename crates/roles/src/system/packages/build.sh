#!/bin/sh
# Compiles Slurm into an archive of its prefix. Without a URL, the tarball must be at ARCHIVE.source.
set -eu
archive=$1 prefix=$2 version=$3 sha256=$4 url=$5
shift 5
tarball=$archive.source work=$archive.work log=$archive.log

fail() {
    echo "$*" >&2
    exit 1
}

logged() {
    nice "$@" >>"$log" 2>&1 || {
        tail -n 15 "$log" >&2
        fail "$1 failed; all that it said is in $log"
    }
}

# A build whose operator went away may still be running, and then does our work.
mkdir -p "${archive%/*}"
exec 9>"${archive%/*}/lock"
flock 9
[ ! -e "$archive" ] || exit 0
trap 'rm -rf "$work" "$tarball"' EXIT
rm -rf "$work" "$log"

[ -z "$url" ] || curl --fail --silent --show-error --location --retry 2 --connect-timeout 30 \
    --max-time 1800 --output "$tarball" --url "$url"
found=$(sha256sum <"$tarball" | cut -c-64)
[ "$found" = "$sha256" ] || fail "the tarball's sha256 is $found, not $sha256"
mkdir -p "$work/source"
cd "$work/source"
tar --extract --strip-components=1 --no-same-owner --file "$tarball"
found=$(sed -n 's/^[[:space:]]*Version:[[:space:]]*//p' META) || fail "the tarball is not Slurm's"
[ "$found" = "${version%%-*}" ] || fail "the tarball holds Slurm $found, not $version"

# Debian keeps PMIx where Slurm looks for it only on x86-64.
pmix=/usr/lib/$(gcc -dumpmachine)/pmix2
[ -d "$pmix" ] || pmix=/usr
# The module's folder has to exist now, so it is named at the install.
logged ./configure --prefix="$prefix" --libdir="$prefix/lib" --sysconfdir=/etc/slurm --disable-debug \
    --disable-static --disable-dependency-tracking --disable-sview --enable-pam --enable-slurmrestd \
    --with-pmix="$pmix" --without-systemdsystemunitdir CFLAGS=-O2 "$@"
for part in . contribs/pmi2 contribs/pam_slurm_adopt; do
    logged make -C "$part" -j "$(nproc)" PAM_DIR="$prefix/lib/security"
    logged make -C "$part" install PAM_DIR="$prefix/lib/security" DESTDIR="$work/root"
done

# configure leaves out, with only a warning, what it finds no library for.
cd "$work/root$prefix"
for plugin in auth_munge auth_jwt accounting_storage_mysql cgroup_v2 mpi_pmix; do
    [ -e "lib/slurm/$plugin.so" ] || fail "Slurm was built without $plugin; see $log"
done
find . -name '*.la' -delete
tar --create --gzip --owner=0 --group=0 --file "$work/archive" .
sync "$work/archive"
mv "$work/archive" "$archive"

#!/bin/sh
# Keeps builds of Slurm side by side, one of them current, with its programs linked into /usr/local.
verb=$1 root=$2 version=$3 id=$4
prefix=$root/$version current=$root/current stamp=.slurmyard-build
folders="bin sbin share/man/man1 share/man/man5 share/man/man8"

is_build() { [ "$(cat "$1/$stamp" 2>/dev/null)" = "$id" ]; }

refuse() {
    echo "$1 is another Slurm's, and is never overwritten; move it away" >&2
    exit 1
}

# Its arguments narrow down which.
delete_links() {
    for folder in $folders; do
        [ ! -d "/usr/local/$folder" ] || find "/usr/local/$folder/" -maxdepth 1 -lname "$current/*" "$@" -delete
    done
}

unpack() {
    new=$root/.builds/new old=$root/.builds/old
    rm -rf "$new" "$old"
    mkdir "$new"
    tar -C "$new" -xzpf "$root/.builds/$id.tar.gz"
    echo "$id" >"$new/$stamp"
    sync -f "$new"
    [ ! -e "$prefix" ] || mv "$prefix" "$old"
    mv "$new" "$prefix"
    rm -rf "$old"
}

case $verb in
check)
    is_build "$current" && [ -e /usr/local/bin/sinfo ] && [ -e /usr/local/sbin/slurmd ]
    ;;
switch)
    for path in "$prefix" "$current"; do
        [ ! -e "$path" ] || [ -e "$path/$stamp" ] || refuse "$path"
    done
    is_build "$prefix" || unpack
    # The links come first, so that a killed run is not taken for a finished one.
    for folder in $folders; do
        mkdir -p "/usr/local/$folder"
        for file in "$prefix/$folder"/*; do
            name=$folder/${file##*/}
            if [ -e "$file" ] && [ "$(readlink "/usr/local/$name")" != "$current/$name" ]; then
                [ ! -e "/usr/local/$name" ] || refuse "/usr/local/$name"
                ln -sf "$current/$name" "/usr/local/$name"
            fi
        done
    done
    ln -sfn "$version" "$current.new"
    mv -T "$current.new" "$current"
    delete_links -xtype l
    ;;
unlink)
    delete_links
    [ ! -e "$current/$stamp" ] || rm "$current"
    ;;
purge)
    for path in "$root"/*; do
        [ ! -e "$path/$stamp" ] || rm -rf "$path"
    done
    rm -rf "$root/.builds"
    rmdir "$root" 2>/dev/null || true
    ;;
esac

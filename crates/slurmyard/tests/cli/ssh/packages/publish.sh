#!/bin/sh
# Makes a site's signed repository: a daemon in three versions, and a rebuild of each package named.
set -eu
mkdir -p /srv/repository
cd /srv/repository

for version in 1.0 1.1 2.0; do
    mkdir -p tree/DEBIAN tree/lib/systemd/system
    printf 'Package: sitetool\nVersion: %s\nArchitecture: all\nMaintainer: site\nDescription: test\n' \
        $version >tree/DEBIAN/control
    printf '[Service]\nExecStart=sleep infinity\n' >tree/lib/systemd/system/sitetool.service
    printf '#!/bin/sh\nsystemctl daemon-reload\nsystemctl restart sitetool\n' >tree/DEBIAN/postinst
    chmod +x tree/DEBIAN/postinst
    dpkg-deb --build tree . >&2
    rm -r tree
done

for name; do
    apt-get -qq download "$name" >&2
    dpkg-deb --raw-extract "$name"_*.deb tree
    rm "$name"_*.deb
    sed -Ei "s/22\.05\.(8|99)-[0-9a-z+]+/22.05.99-${REVISION:-1}/g" tree/DEBIAN/control
    dpkg-deb -Zgzip -z1 --build tree . >&2
    rm -r tree
done

describe() { echo "$(sha256sum <"$1" | cut -c-64) $(wc -c <"$1")"; }
for deb in *.deb; do
    dpkg-deb --field "$deb"
    describe "$deb" | { read -r sum size && printf 'Filename: %s\nSHA256: %s\nSize: %s\n\n' "$deb" "$sum" "$size"; }
done >Packages
gpg --list-keys site >/dev/null 2>&1 || gpg --batch --passphrase '' --quick-generate-key site ed25519
printf 'Date: %s\nSHA256:\n %s Packages\n' "$(date -Ru)" "$(describe Packages)" | gpg --clearsign >InRelease
gpg --export --armor site

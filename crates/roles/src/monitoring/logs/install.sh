# shellcheck shell=sh
# Unpacks OpenSearch into $1, from the URL $2 or else its maker's. $3 is the checksum, if it is known.
home=$1 url=$2 sum=$3
case $(uname -m) in
    aarch64) kind=arm64 ;;
    *) kind=x64 ;;
esac
: "${url:=https://artifacts.opensearch.org/releases/core/opensearch/3.5.0/opensearch-min-3.5.0-linux-$kind.tar.gz}"
get() { curl -fsSL --retry 3 --connect-timeout 30 "$@"; }
trap 'rm -rf "$home.new" "$home.tar"' EXIT
rm -rf "$home.new"
mkdir -p "$home.new"
get -o "$home.tar" "$url"
[ -n "$sum" ] || sum=$(get "$url.sha512")
[ "$(sha512sum <"$home.tar" | cut -d' ' -f1)" = "${sum%% *}" ] || { echo "$url does not have the SHA-512 $sum" && exit 1; }
tar -xf "$home.tar" -C "$home.new" --strip-components=1 --no-same-owner
[ -x "$home.new/bin/opensearch" ] || { echo "$url has no bin/opensearch in its top folder" && exit 1; }
# It wants these, and can't make them itself.
mkdir -p "$home.new/logs" "$home.new/plugins" "$home.new/extensions"
chmod -R go-w,a+rX "$home.new"
# The gate takes this plugin's place, and it would not start without certificates of its own.
rm -rf "$home.new/plugins/opensearch-security" "$home"
mv "$home.new" "$home"

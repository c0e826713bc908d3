#!/bin/bash
# Creates the folder $2, with the files of an unfinished restore from $1, unless $1 has $3 bytes free.
set -euo pipefail
usual=$1 overflow=$2 needed=$3
[ ! -e "$overflow" ] || exit 0
mkdir -p -- "$usual"
free=$(df --output=avail --block-size=1 -- "$usual" | tail -n 1)
((free < needed)) || exit 0
rm -rf -- "$overflow.new"
mkdir -m 700 -- "$overflow.new"
find "$usual/" -maxdepth 1 -name 'restore[.-]*' -type f -exec cp -p -t "$overflow.new" {} +
sync -f -- "$overflow.new"
mv -- "$overflow.new" "$overflow"
find "$usual/" -maxdepth 1 -name 'restore[.-]*' -type f -delete

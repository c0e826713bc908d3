# shellcheck shell=sh
# Cancels the jobs with these names, unless told that they are done. It outlives its parent, however that ends.
trap '' INT TERM HUP
read -r _ && exit
# The process group holds each srun. One may have been submitting, hence the second time.
kill 0
for _ in 1 2; do
    for name; do scancel --quiet --user="$(id -u)" --name="$name"; done
    sleep 2
done

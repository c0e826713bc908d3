# shellcheck shell=sh
# Says what a job finds on this node. Takes `share=PATH` and `user=NAME:UID`.
# The clock is read between the line that is sent to us and the one that we send back.
read -r _
echo "clock $(date +%s)"
echo "job $SLURM_JOB_ID"
id -un >/dev/null 2>&1 || echo "fault the job's own user, $(id -u), has no name there"
for wish; do
    value=${wish#*=}
    case $wish in
    share=*)
        # shellcheck disable=SC2016 # The inner shell expands it.
        timeout -s KILL 60 sh -c 'stat -f "$1/." && findmnt --mountpoint "$1"' sh "$value" >/dev/null 2>&1 ||
            echo "fault the share $value is missing"
        ;;
    user=*)
        [ "$(id -u -- "${value%:*}" 2>/dev/null)" = "${value#*:}" ] ||
            echo "stranger ${value%:*}"
        ;;
    esac
done

count() { [ -e "$1" ] && echo $# || echo 0; }
if command -v nvidia-smi >/dev/null && [ ! -e /dev/sandbox-gpu0 ]; then
    echo "gpus $(timeout -s KILL 60 nvidia-smi -L 2>/dev/null | grep -cE '^ *(GPU|MIG) ')"
else
    echo "gpus $(count /dev/sandbox-gpu*)"
    echo "gpus $(count /dev/nvidia[0-9]*)"
    echo "gpus $(count /dev/dri/renderD*)"
fi
for port in /sys/class/infiniband/*/ports/*; do
    grep -qs InfiniBand "$port/link_layer" && grep -qs ACTIVE "$port/state" && echo "has infiniband"
done
grep -qsx systemd-nspawn /run/systemd/container && echo "has container"
for program in xhpl hpcc IMB-MPI1 mpicc; do
    command -v "$program" >/dev/null && echo "has $program"
done
echo "online $(getconf _NPROCESSORS_ONLN)"
echo "khz $(cat /sys/devices/system/cpu/cpu0/cpufreq/base_frequency 2>/dev/null)"
echo "khz $(cat /sys/devices/system/cpu/cpu0/acpi_cppc/nominal_freq 2>/dev/null)000"
sed '/^$/q; s/[[:space:]]*: */ /; s/^/cpu /' /proc/cpuinfo

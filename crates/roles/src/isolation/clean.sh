#!/bin/sh
# Slurm's prolog and epilog on a node that is kept for one tenant at a time.
#
# A node is empty between two tenants, and takes no job while an epilog runs. So it is cleaned only
# when it has no job, and no job can come to harm. The prolog cleans too, in case of a crash,
# and refuses a second tenant. If either fails, Slurm drains the node.
set -eu
jobs=/run/slurmyard-tenant-jobs
users=@USERS@
policies=@POLICIES@
shared=@SHARED@
local_types=ext2,ext3,ext4,xfs,btrfs,zfs,f2fs,overlay,tmpfs,hugetlbfs
deadline=$(($(date +%s) + 300))

# Here and below, xargs keeps a list of processes that is too long for one command from passing for none.
is_running() { printf '%s\n' /proc/[0-9]*/cmdline | xargs grep -lsz "^slurmstepd: \[$1\." | grep -q .; }

refuse() {
    echo "$1" >&2
    exit 1
}

# Sets $state, to nothing if Slurm has no such job, and its $user, $label and $tenant.
look_up() { # job, an option of squeue
    fields='JobID:|,State:|,UserName:|,Account:|,Partition:|@LABEL@'
    until answer=$(timeout 20 squeue --all --noheader --jobs="$1" "$2" --Format="$fields" 2>&1); do
        case $answer in *"Invalid job id"*) break ;; esac
        [ "$(date +%s)" -lt $deadline ] || refuse "Slurm can't be asked whose job $1 is: $answer"
        sleep 1
    done
    IFS='|' read -r _ state user account partition label <<END
$(printf '%s\n' "$answer" | grep "^$1|")
END
    case $label in N/A | "(null)") label= ;; esac
    policy=none
    for entry in $policies; do
        [ "${entry%=*}" != "$partition" ] || policy=${entry##*=}
    done
    # A job from before the policy has no label, or one of the wrong kind. It shares only with its own user's.
    case $policy:$label in
        user:*) tenant=user:$user ;;
        account:*) tenant=account:$account ;;
        group:group:* | label:label:* | none:group:* | none:label:*) tenant=$label ;;
        *:"user:$user" | none:"account:$account") tenant=$label ;;
        none:*) tenant=open ;;
        *) tenant=unknown:$user ;;
    esac
    [ -n "$state" ] || tenant="unknown job $1"
}

# Without labels, Slurm lets a user's open jobs join that user's node.
is_own_open_job() {
    [ -z "$label$newcomers_label" ] && [ "$user" = "$newcomers_user" ] || return 1
    case "$tenant $newcomer" in "open user:$user" | "user:$user open") ;; *) return 1 ;; esac
}

# Slurm gives up on the jobs of a node that is down, or forgets one in a crash, and reuses the node before it has ended them.
await_ghost() {
    while is_running "$1"; do
        [ "$(date +%s)" -lt $deadline ] || refuse "job $1 still runs here, though Slurm has given it up"
        sleep 0.5
    done
    rm -f "$jobs/$1"
}

# The last word, for when Slurm has lost track of whose the node is. To spare the controller, a job's
# tenant is asked for only when it meets another job, and is then kept in its note.
admit() {
    for note in "$jobs"/*; do
        [ -e "$note" ] || continue
        if [ -z "$newcomer" ]; then
            look_up "$SLURM_JOB_ID" --states=all
            newcomer=$tenant newcomers_user=$user newcomers_label=$label
        fi
        read -r tenant <"$note" || tenant=
        [ "$tenant" != "$newcomer" ] || continue
        other=${note##*/}
        look_up "$other" --nodelist="$SLURMD_NODENAME"
        case $state in
            "" | COMPLETING) await_ghost "$other" ;;
            *)
                [ "$tenant" = "$newcomer" ] || is_own_open_job ||
                    refuse "job $other of $tenant is here, and this one is of $newcomer"
                printf '%s\n' "$tenant" >"$note"
                ;;
        esac
    done
}

is_empty() {
    for note in "$jobs"/*; do
        [ -e "$note" ] || continue
        # A job that has not started yet has no slurmstepd, and nor has one whose epilog was lost.
        old=$(find "$note" -mmin +10) || refuse "can't tell the age of $note"
        if [ -z "$old" ] || is_running "${note##*/}"; then
            return 1
        fi
        rm -f "$note"
    done
}

# Zombies don't count, but a thread can outlive the first of its process.
has_processes() {
    printf '%s\n' /proc/[0-9]*/task/*/status | xargs grep -lsE "^Uid:(.*[[:space:]])?$1([[:space:]]|\$)" |
        xargs -r grep -sh '^State:' | grep -qv zombie
}

end_processes() {
    if [ -e "/var/lib/systemd/linger/$2" ]; then
        loginctl disable-linger "$1" || rm -f "/var/lib/systemd/linger/$2"
    fi
    tries=0
    while has_processes "$1"; do
        tries=$((tries + 1))
        [ $tries -le 150 ] || refuse "processes of user $1 survive SIGKILL"
        # One call for all, so that none can fork away from it.
        timeout -s KILL 5 setpriv --reuid="$1" --regid=65534 --clear-groups sh -c 'kill -KILL -1' || true
        sleep 0.2
    done
}

remove_files() {
    for folder in /tmp /var/tmp /dev/shm /dev/mqueue /run/lock; do
        # One that other nodes see too is not this node's to clean.
        if ! df --local "$folder" >/dev/null 2>&1; then
            [ ! -e "$folder" ] || df "$folder" >/dev/null || refuse "can't tell where $folder is"
            continue
        fi
        find "$folder/" -ignore_readdir_race -xdev -mindepth 1 -uid "$1" -prune \
            -exec rm -rf --one-file-system -- {} +
    done
}

# Folders like /scratch: those that all may write, at most two levels down a local file system.
public_folders() {
    mounts=$(findmnt --noheadings --list --output TARGET --types $local_types) ||
        [ $? = 1 ] || refuse "can't list the local file systems"
    printf '/\n%s\n' "$mounts" | sort -u | while IFS= read -r mount; do
        if [ -d "$mount" ] && ! is_share "$mount"; then
            # A folder that even root can't enter is on another file system.
            find "$mount" -xdev -maxdepth 2 \( -path /proc -o -path /sys -o ! -user root \) -prune -o \
                -type d -perm -0002 -print 2>/dev/null || true
        fi
    done
}

is_share() {
    while IFS= read -r share; do
        case $1/ in "${share:-none}"/* | /run/user/* | /var/spool/slurm-job-tmp/*) return 0 ;; esac
    done <<END
$shared
END
    return 1
}

is_local() {
    # By a list, since df takes some parallel file systems for local.
    type=$(findmnt --noheadings --output FSTYPE --target "$1" | tail -n 1)
    [ -n "$type" ] || refuse "can't tell where $1 is"
    case ,$local_types, in *,"$type",*) ;; *) return 1 ;; esac
}

# Runs find on the entries at the top of $folder that belong to $uid, less any that is a share.
find_entries() {
    while IFS= read -r share; do
        set -- ! -path "${share:-none}" "$@"
    done <<END
$shared
END
    find "$folder/" -ignore_readdir_race -mindepth 1 -maxdepth 1 -uid "$uid" ! -type l "$@"
}

# A site may keep data there on purpose, so it is closed to others, and not deleted.
close_files() {
    [ ! -e /var/lib/nfs/etab ] || shared=$(echo "$shared" && cut -f 1 /var/lib/nfs/etab)
    public=$(public_folders)
    while IFS= read -r folder; do
        for uid in "$@"; do
            [ -n "$folder" ] || continue
            open=$(find_entries -perm /077 -print -quit)
            if [ -n "$open" ] && ! is_share "$folder" && is_local "$folder"; then
                find_entries -exec chmod go= -- {} +
            fi
        done
    done <<END
$public
END
}

# By who made it, since its owner can give it away.
remove_ipc() {
    for kind in shm:m sem:s msg:q; do
        table=/proc/sysvipc/${kind%:*}
        [ -e "$table" ] || continue
        ids=$(awk -v uid="$1" 'NR == 1 { for (i = 1; i <= NF; i++) if ($i == "cuid") maker = i; next }
            $maker == uid { print $2 }' "$table")
        for id in $ids; do ipcrm "-${kind#*:}" "$id"; done
    done
}

is_administrator() {
    [ "$1" -lt 1000 ] || [ "$2" = @SLURM_USER@ ] || PAM_USER=$2 @IS_ADMINISTRATOR@
}

clean() {
    gone=
    for note in "$users"/*; do
        [ -e "$note" ] || continue
        uid=${note##*/}
        read -r name <"$note" || name=
        if ! is_administrator "$uid" "$name"; then
            end_processes "$uid" "$name"
            gone="$gone $uid"
        fi
    done
    for uid in $gone; do
        remove_files "$uid"
        remove_ipc "$uid"
    done
    # shellcheck disable=SC2086 # They are numbers.
    [ -z "$gone" ] || close_files $gone
    [ ! -e "$note" ] || rm -f "$users"/*
}

[ -d $jobs ] || install -d -m 700 $jobs
exec 9<$jobs
flock --timeout 600 9
[ ! -e "$jobs/$SLURM_JOB_ID" ] || rm -f "$jobs/$SLURM_JOB_ID"
newcomer=
if [ "$1" = prolog ]; then admit; fi
if is_empty; then clean; fi
if [ "$1" = prolog ]; then
    echo "${SLURM_JOB_USER:-}" >"$users/$SLURM_JOB_UID"
    printf '%s\n' "$newcomer" >"$jobs/$SLURM_JOB_ID"
fi

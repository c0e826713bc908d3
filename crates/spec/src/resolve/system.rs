//! The names and paths that belong to the operating system or to slurmyard.

/// Users on every machine.
pub const USERS: &str = "root daemon bin sys sync games man lp mail news uucp proxy www-data \
    backup list irc nobody slurm munge";

/// Groups on every machine.
pub const GROUPS: &str = "root daemon bin sys adm tty disk lp mail news uucp man proxy kmem \
    dialout fax voice cdrom floppy tape sudo audio dip www-data backup operator list irc src \
    shadow utmp video sasl plugdev staff games users nogroup slurm munge";

/// Users and groups that packages make, on some machines.
const SERVICES: &str = "mysql sshd ssh messagebus polkitd crontab input kvm render sgx netdev \
    clock gnats rdma statd ssl-cert slurmrestd slurmyard prometheus google-sudoers";

/// Folders whose contents can't be shared or be a home.
const SYSTEM_TREES: &str = "/bin /boot /dev /etc /lib /lib32 /lib64 /proc /root /run /sbin /sys \
    /tmp /usr/bin /usr/include /usr/lib /usr/lib64 /usr/libexec /usr/local/bin /usr/sbin \
    /usr/share /var/cache /var/lib /var/lock /var/log /var/run /var/spool /var/tmp";

/// Files and folders that slurmyard writes.
const OWNED: &str = "/etc/slurm/slurm.conf /etc/slurm/slurmdbd.conf /etc/slurm/cgroup.conf \
    /etc/slurm/gres.conf /etc/slurm/topology.conf /etc/slurm/acct_gather.conf \
    /etc/slurm/job_container.conf /etc/slurm/mpi.conf /etc/slurm/plugstack.conf /etc/munge \
    /etc/hosts /etc/passwd /etc/shadow /etc/group /etc/gshadow /etc/pam.d/sshd \
    /etc/fstab /etc/default/slurmd /etc/sysconfig/slurmd /etc/ssh/shosts.equiv /etc/ssh/ssh_known_hosts \
    /var/lib/slurmyard /etc/slurmyard /usr/local/bin/slurmyard /usr/local/lib/slurmyard";

pub fn is_system_name(name: &str) -> bool {
    let mut names = [USERS, GROUPS, SERVICES]
        .into_iter()
        .flat_map(|list| list.split(' '));
    name.starts_with("systemd-") || names.any(|system| system == name)
}

/// Whether the path is in a system folder, or has one in it.
pub fn is_system_folder(path: &str) -> bool {
    let mut trees = SYSTEM_TREES.split(' ');
    trees.any(|tree| is_within(path, tree) || is_within(tree, path))
}

pub fn is_owned(path: &str) -> bool {
    // slurmyard's files in other programs' folders all have `slurmyard` in their names.
    let name = path.rsplit('/').next().unwrap_or_default();
    (path.starts_with("/etc/") && name.contains("slurmyard"))
        || OWNED.split(' ').any(|owned| is_within(path, owned))
}

/// Whether a file here would replace a folder that every machine has, or belong to the kernel.
pub fn is_unfit_for_file(path: &str) -> bool {
    let mut folders = SYSTEM_TREES.split(' ').chain(OWNED.split(' '));
    folders.any(|folder| is_within(folder, path))
        || ["/dev", "/proc", "/sys"]
            .iter()
            .any(|tree| is_within(path, tree))
}

fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder);
    folder == "/" || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The folders above a path, nearest first, without `/`.
pub fn parents(path: &str) -> impl Iterator<Item = &str> {
    let parents = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
    parents.filter(|parent| !parent.is_empty())
}

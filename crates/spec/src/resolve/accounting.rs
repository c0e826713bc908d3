//! Slurm's accounts, QOS and users, and what each inherits from the accounts above it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use slurm::accounting::{self, Account, Association, Limits, Qos, User, Wanted};

use super::Names;
use super::people::near_miss;
use crate::file::{AssociationKeys, File, LimitsTable, QosTable, UserTable};
use crate::report::{Report, quoted};
use crate::values::{AdminLevel, Int};

const ROOT: &str = "root";
const NORMAL: &str = "normal";
/// The account of users who list none.
const GENERAL: &str = "general";

pub struct Accounting<'f> {
    pub wanted: Wanted,
    pub account_names: Names<'f>,
    pub qos_names: Names<'f>,
}

pub fn resolve<'f>(file: &'f File, report: &mut Report<'_>) -> Accounting<'f> {
    let of_users = || file.users.iter().flat_map(|(_, user)| accounts_of(user));
    let listed = || of_users().chain(file.directory.account_names());
    let account_names = file.accounts.names().chain(listed()).chain([ROOT]);
    let account_names = Names::new("account", "accounts", account_names);
    let qos_names = Names::new("QOS", "qos", file.qos.names().chain([NORMAL]));

    let mut wanted = Wanted::default();
    for (name, table) in file.qos.iter() {
        wanted.qos.insert(name.to_owned(), qos(table));
    }
    for name in listed().filter(|name| *name != ROOT) {
        wanted.accounts.entry(name.to_owned()).or_default();
    }
    for (name, table) in file.accounts.iter() {
        if name == ROOT {
            let message = "`root` is Slurm's built-in top-level account";
            report.key(
                &["accounts", name],
                message,
                "declare an account with another name",
            );
            continue;
        }
        let parent = table.parent.as_deref().filter(|parent| *parent != ROOT);
        account_names.check_all(&["accounts", name, "parent"], parent, report);
        let account = Account {
            parent: parent.map(str::to_owned),
            description: table.description.as_deref().map(str::to_owned),
            organization: table.organization.as_deref().map(str::to_owned),
            association: association(["accounts", name], &table.association, &qos_names, report),
        };
        wanted.accounts.insert(name.to_owned(), account);
    }
    for (name, table) in file.users.iter() {
        let user = User {
            accounts: accounts_of(table).map(str::to_owned).collect(),
            admin: table.admin.map(admin_level),
            association: association(["users", name], &table.association, &qos_names, report),
        };
        wanted.users.insert(name.to_owned(), user);
    }
    check_implied_accounts(file, report);
    check_inheritance(&wanted, report);
    Accounting {
        wanted,
        account_names,
        qos_names,
    }
}

/// A typo in a list would otherwise create a new account, without the declared account's limits.
fn check_implied_accounts(file: &File, report: &mut Report<'_>) {
    let parents = file
        .accounts
        .iter()
        .filter_map(|(_, table)| table.parent.as_deref());
    let declared = file.accounts.names().chain(parents);
    let mut seen: HashSet<&str> = declared.chain([ROOT, GENERAL]).collect();
    let of_users = file.users.iter().flat_map(|(name, user)| {
        (user.accounts.strs()).map(move |account| (vec!["users", name, "accounts"], account))
    });
    let of_directory =
        (file.directory.account_names()).map(|account| (vec!["directory", "accounts"], account));
    for (path, name) in of_users.chain(of_directory) {
        if seen.insert(name) {
            near_miss::check(
                ["account", "accounts"],
                &path,
                name,
                file.accounts.names(),
                report,
            );
        }
    }
}

fn accounts_of(user: &UserTable) -> impl Iterator<Item = &str> {
    let implied = user.accounts.is_empty().then_some(GENERAL);
    user.accounts.strs().chain(implied)
}

fn admin_level(level: AdminLevel) -> accounting::AdminLevel {
    match level {
        AdminLevel::None => accounting::AdminLevel::None,
        AdminLevel::Operator => accounting::AdminLevel::Operator,
        AdminLevel::Administrator => accounting::AdminLevel::Administrator,
    }
}

fn qos(table: &QosTable) -> Qos {
    Qos {
        description: table.description.as_deref().map(str::to_owned),
        priority: table.priority.map(Int::u32),
        max_time: table.max_time.map(|time| time.0),
        total: limits(&table.limits),
        per_user: limits(&table.per_user),
    }
}

fn limits(table: &LimitsTable) -> Limits {
    Limits {
        running_jobs: table.running_jobs.map(Int::u32),
        submitted_jobs: table.submitted_jobs.map(Int::u32),
        cpus: table.cpus.map(Int::u32),
        memory_mib: table.memory.map(|memory| memory.mib),
        nodes: table.nodes.map(Int::u32),
        gpus: table.gpus.map(Int::u32),
    }
}

fn association(
    [table, name]: [&str; 2],
    keys: &AssociationKeys,
    known: &Names<'_>,
    report: &mut Report<'_>,
) -> Association {
    let (list, default) = ([table, name, "qos"], [table, name, "default_qos"]);
    if report.is_empty_list(&list) {
        let help = "list a QOS, or remove the key to inherit the parent's";
        report.value(&list, "with no QOS, no job could run", help);
        report.mark_invalid(&list);
    }
    if !known.check_all(&list, keys.qos.strs(), report) {
        report.mark_invalid(&list);
    }
    if !known.check_all(&default, keys.default_qos.as_deref(), report) {
        report.mark_invalid(&default);
    }
    Association {
        fairshare: keys.fairshare.map(Int::u32),
        qos: (!keys.qos.is_empty()).then(|| keys.qos.strings()),
        default_qos: keys.default_qos.as_deref().map(str::to_owned),
        max_time: keys.max_time.map(|time| time.0),
        limits: limits(&keys.limits),
    }
}

/// An association's allowed QOS and default QOS, its own or inherited. `None` if a mistake makes them unknown.
type Access<'w> = Option<(Rc<HashSet<&'w str>>, Option<&'w str>)>;

/// Refuses cycles of parents, and a default QOS that its holder may not use.
fn check_inheritance(wanted: &Wanted, report: &mut Report<'_>) {
    let mut access: HashMap<&str, Access<'_>> = HashMap::new();
    access.insert(ROOT, Some((Rc::new(HashSet::from([NORMAL])), None)));
    for name in wanted.accounts.keys() {
        descend_to(name, &wanted.accounts, &mut access, report);
    }
    for (name, user) in &wanted.users {
        if report.is_invalid(&["users", name, "accounts"]) {
            continue;
        }
        for account in &user.accounts {
            let above = access.get(account.as_str()).cloned().flatten();
            inherit(["users", name], &user.association, account, above, report);
        }
    }
}

/// Works out the access of an account and of those above it, visiting each only once in all.
fn descend_to<'w>(
    start: &'w str,
    accounts: &'w BTreeMap<String, Account>,
    access: &mut HashMap<&'w str, Access<'w>>,
    report: &mut Report<'_>,
) {
    let mut chain = Vec::new();
    let mut name = start;
    while !access.contains_key(name)
        && let Some(account) = accounts.get(name)
    {
        access.insert(name, None);
        chain.push((name, account));
        name = account.parent.as_deref().unwrap_or(ROOT);
    }
    if chain.iter().any(|(below, _)| *below == name) {
        let message = format!("the account {} is its own ancestor", quoted(name));
        let help = "remove one `parent` from the cycle";
        report.value(&["accounts", name, "parent"], message, help);
    }
    for (child, account) in chain.into_iter().rev() {
        let above = access.get(name).cloned().flatten();
        let above = above.filter(|_| !report.is_invalid(&["accounts", child, "parent"]));
        let own = inherit(
            ["accounts", child],
            &account.association,
            name,
            above,
            report,
        );
        access.insert(child, own);
        name = child;
    }
}

fn inherit<'w>(
    [table, name]: [&str; 2],
    own: &'w Association,
    parent: &str,
    above: Access<'w>,
    report: &mut Report<'_>,
) -> Access<'w> {
    let (list_path, default_path) = ([table, name, "qos"], [table, name, "default_qos"]);
    if report.is_invalid(&list_path) || report.is_invalid(&default_path) {
        return None;
    }
    let (allowed, default) = above?;
    let own_list = own
        .qos
        .as_ref()
        .map(|list| list.iter().map(String::as_str).collect());
    let allowed = own_list.map_or(allowed, Rc::new);
    let default = own.default_qos.as_deref().or(default);
    let Some(qos) = default.filter(|qos| !allowed.contains(qos)).map(quoted) else {
        return Some((allowed, default));
    };
    let (holder, parent) = (quoted(name), quoted(parent));
    if own.default_qos.is_some() {
        let message = format!("{holder} may not use its default QOS {qos} under {parent}");
        report.value(
            &default_path,
            message,
            format!("add {qos} to `qos` in this table"),
        );
    } else {
        let message = format!("the list omits {qos}, the default QOS inherited from {parent}");
        report.value(
            &list_path,
            message,
            "add that QOS, or set `default_qos` here",
        );
    }
    report.mark_invalid(&default_path);
    None
}

//! Who may log in where: local users, LDAP, SSH and the login hosts.

pub mod directory;
pub mod login;
pub mod privileged_groups;
pub mod ssh;
pub mod users;

//! The forms that people type, and values that would break out of their line.

use slurm::TimeLimit;

use super::*;

#[test]
fn memory_is_binary_in_every_spelling() {
    for form in [
        "'2G'", "'2GB'", "'2GiB'", "'2 GiB'", "'2g'", "'2048M'", "2048", "'2048'",
    ] {
        let cluster = cluster(&format!("memory = {form}"));
        assert_eq!(cluster.nodesets[0].memory_mib, Some(2048), "{form}");
    }
    assert_eq!(
        cluster("memory = '1.5G'").nodesets[0].memory_mib,
        Some(1536)
    );
    assert_eq!(
        cluster("memory = '.5T'").nodesets[0].memory_mib,
        Some(524_288)
    );
    for form in [
        "'1,5G'", "'-1G'", "'G'", "''", "'2X'", "'1.5'", "-4", "'2 gigs'",
    ] {
        refused(
            &format!("memory = {form} #!!"),
            "is not an amount of memory",
        );
    }
    refused("memory = 2 #!!", "a bare number is MiB");
    refused(
        "memory = '99999999999999999999T' #!!",
        "more memory than Slurm can count",
    );
}

#[test]
fn times_take_our_forms_and_slurms() {
    let partition = "[partitions.p]\nnodesets = 'cpu'\nmax_time";
    for form in ["90", "'90'", "'1h30m'", "'1:30:00'", "'0-1:30'", "'89:01'"] {
        let cluster = cluster(&format!("{partition} = {form}"));
        assert_eq!(
            cluster.partitions[0].max_time,
            Some(TimeLimit::Minutes(90)),
            "{form}"
        );
    }
    refused(&format!("{partition} = 'soon' #!!"), "not a length of time");
    refused(&format!("{partition} = 01:30:00 #!!"), "write it in quotes");
    refused(&format!("{partition} = 0 #!!"), "can't be zero");
}

#[test]
fn a_decimal_mode_is_never_misread() {
    let file = "[files.f]\npath = '/f'\ncontent = ''\nmode";
    for form in ["'0640'", "'640'", "0o640", "'0o640'"] {
        assert_eq!(
            cluster(&format!("{file} = {form}")).files[0].mode,
            0o640,
            "{form}"
        );
    }
    refused(&format!("{file} = 640 #!!"), "a mode is octal");
    refused(&format!("{file} = 0640 #!!"), "`\"0640\"`");
    refused(&format!("{file} = '0648' #!!"), "is not a mode");
}

#[test]
fn lists_and_paths_are_tidied() {
    let cluster = cluster("features = ['b', 'a', 'b']\n[shares.data]\npath = '//data//x/'");
    assert_eq!(cluster.nodesets[0].features, ["b", "a"]);
    assert_eq!(cluster.shares[1].path, "/data/x");
    refused(
        "[shares.data]\npath = '/data/../etc' #!!",
        "can't contain `.` or `..`",
    );
    refused("[shares.data]\npath = 'data' #!!", "not an absolute path");
}

#[test]
fn ssh_keys_are_single_public_keys() {
    let key = "from=\"192.0.2.1\" ssh-ed25519 AAAAC3Nz+/= zoë@laptop";
    assert_eq!(
        cluster(&format!("[users.u]\nssh_keys = '''{key}\n'''")).users[0].ssh_keys,
        [key]
    );
    refused(
        "[users.u]\nssh_keys = '~/.ssh/id.pub' #!!",
        "not an SSH public key",
    );
    refused(
        "[users.u]\nssh_keys = \"ssh-rsa AAAA\\nssh-rsa AAAA\" #!!",
        "a line break",
    );
}

#[test]
fn no_name_takes_a_character_that_could_end_its_word() {
    let places = [
        "features = [\"a{}b\"]",
        "gpus = { count = 1, model = \"a{}b\" }",
        "gres = { \"a{}b\" = 1 }",
        "packages = \"a{}b\"",
        "[hosts.\"a{}b\"]\nroles = 'login'",
        "[nodesets.\"a{}b\"]\nstatic = 1",
        "[partitions.\"a{}b\"]\nnodesets = 'cpu'",
        "[switches.\"a{}b\"]\nnodesets = 'cpu'",
        "[users.\"a{}b\"]",
        "[users.u]\ngroups = \"a{}b\"",
        "[users.u]\naccounts = \"a{}b\"",
        "[users.u]\nshell = \"/a{}b\"",
        "[qos.\"a{}b\"]",
        "[shares.s]\npath = \"/a{}b\"",
        "[hooks.\"a{}b\"]\nrun = 'true'",
        "[providers.p]\nkind = 'sandbox'\nmirror = \"http://a{}b\"",
        "[env.\"a{}b\"]",
    ];
    for place in places {
        for bad in " \n\r\0\"'`\\$;#=,|&*(é".chars() {
            let escape = format!("\\u{:04x}", u32::from(bad));
            let found = problems(&format!("{BASE}{}", place.replace("{}", &escape)));
            let is_right = matches!(&found[..], [one] if one.contains("can't contain"));
            assert!(is_right, "{place} with {bad:?}: {found:?}");
        }
    }
}

#[test]
fn descriptions_take_any_script_and_choices_any_case() {
    let text = "Cafe\u{301} – 物理 (5 €)";
    let cluster = cluster(&format!(
        "[qos.q]\ndescription = '{text}'\n[hosts.h]\nroles = 'Login'"
    ));
    assert_eq!(
        cluster.accounting.qos["q"].description.as_deref(),
        Some(text)
    );
    assert_eq!(cluster.login_host(), "h");
}

#[test]
fn free_text_stays_on_its_line() {
    for bad in ["\\n", "\\\"", "'", "\\\\", "\\u0000", "\\u2028"] {
        refused(
            &format!("[slurm.conf]\nMailProg = \"a{bad}b\" #!!"),
            "can't contain",
        );
        refused(
            &format!("[qos.q]\ndescription = \"a{bad}b\" #!!"),
            "can't contain",
        );
    }
    refused("[slurm.conf]\nMailProg = 'a#b' #!!", "can't contain `#`");
    refused(
        "packages = '--purge' #!!",
        "must start with a letter or a digit",
    );
    refused("packages = 'munge-' #!!", "can't end in `-`");
}

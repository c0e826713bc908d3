//! Hostlists against answers from `scontrol show hostnames`, and against each other.

use super::*;

fn hosts(expr: &str) -> String {
    expand(expr, 100).unwrap().join(" ")
}

#[test]
fn expands_as_scontrol_does() {
    for (expr, expected) in [
        ("c-001,c-002", "c-001 c-002"),
        ("c9,c10", "c9 c10"),
        ("c1,c01", "c1 c01"),
        ("b04-[09-10]", "b04-09 b04-10"),
        ("r[1-2]n[1,3]", "r1n1 r1n3 r2n1 r2n3"),
        ("n[8-010]", "n8 n9 n10"),
        ("n[009-10]", "n009 n010"),
        ("n0[1-2]", "n01 n02"),
        ("n[1-2]-ib", "n1-ib n2-ib"),
        (" b,,a\tb ", "b a b"),
        ("", ""),
    ] {
        assert_eq!(hosts(expr), expected, "{expr}");
    }
    let racks = expand("r2i[4-7]n[0-8]", 36).unwrap();
    assert_eq!(
        [&racks[0], &racks[9], &racks[35]],
        ["r2i4n0", "r2i5n0", "r2i7n8"]
    );
}

#[test]
fn folds_in_order_and_keeps_padding() {
    for (names, expected) in [
        ("c-001 c-002", "c-[001-002]"),
        ("c9 c10", "c[9-10]"),
        ("c1 c01", "c[1,01]"),
        ("c09 c10 c011", "c[09-10,011]"),
        ("n3 n1 n2 n2", "n[3,1-2,2]"),
        ("login login n1", "login,login,n1"),
        ("n1-ib n2-ib", "n1-ib,n2-ib"),
        ("n12345678901 n12345678902", "n12345678901,n12345678902"),
    ] {
        assert_eq!(fold(&names.split(' ').collect::<Vec<_>>()), expected);
    }
    assert_eq!(fold::<&str>(&[]), "");
}

#[test]
fn long_runs_are_cut_to_what_slurm_accepts() {
    let names = expand("n[1-100000]", 100_000).unwrap();
    assert_eq!(fold(&names), "n[1-65536],n[65537-100000]");
}

#[test]
fn mistakes_are_named() {
    let bad_range = |text: &str| Error::BadRange(text.to_owned());
    for (expr, error) in [
        ("n[1-3", Error::Unclosed),
        ("n1]", Error::Unopened),
        ("n]1[2]", Error::Unopened),
        ("n[]", bad_range("")),
        ("n[1-]", bad_range("1-")),
        ("n[a-c]", bad_range("a-c")),
        ("n[[1]]", bad_range("[1")),
        ("n[3-1]", Error::Descending("3-1".to_owned())),
        (
            "n[99999999999999999999]",
            Error::NumberTooLarge("9".repeat(20)),
        ),
    ] {
        assert_eq!(count(expr), Err(error), "{expr}");
    }
}

#[test]
fn size_is_refused_before_expanding() {
    let too_many = Error::TooMany {
        count: 99_999_999_999,
        limit: 1000,
    };
    assert_eq!(expand("n[1-99999999999]", 1000), Err(too_many));
    assert_eq!(count("a[0-18446744073709551615]b[1-2],c"), Ok(u64::MAX));
    assert!(expand("a[0-18446744073709551615]", usize::MAX).is_err());
    for expr in [
        "n".repeat(254),
        "[1]".repeat(100_000),
        format!("n[{}]", "0".repeat(300)),
    ] {
        assert_eq!(count(&expr), Err(Error::NameTooLong));
    }
}

#[test]
fn any_names_survive_folding() {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = |bound: usize| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state % bound as u64) as usize
    };
    for _ in 0..2000 {
        let mut names = Vec::new();
        for _ in 0..below(6) {
            let prefix = ["n", "n0", "r1n", "c-", ""][below(5)];
            let suffix = ["", "", "", "-ib"][below(4)];
            let start = [0, 7, 97, 999_999_997][below(4)] + below(4);
            let width = below(4);
            let numbers = start..start + below(6);
            names.extend(numbers.map(|number| format!("{prefix}{number:0width$}{suffix}")));
        }
        let folded = fold(&names);
        assert_eq!(count(&folded), Ok(names.len() as u64), "{folded}");
        assert_eq!(expand(&folded, names.len()), Ok(names), "{folded}");
    }
}

#[test]
fn a_message_merges_names_whatever_their_order() {
    let names = ["login", "n2", "g1", "n10", "n1", "g2", "n3"];
    assert_eq!(short_list(&names), "login,n[1-3,10],g[1-2]");
}

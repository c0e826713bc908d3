//! A line of the user database.

#[derive(Debug, Clone, PartialEq)]
pub struct Passwd {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    pub shell: String,
}

impl Passwd {
    pub fn parse(line: &str) -> Option<Self> {
        let [name, _, uid, gid, _, home, shell] = line.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            name: name.into(),
            uid: uid.parse().ok()?,
            gid: gid.parse().ok()?,
            home: home.into(),
            shell: shell.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Passwd;

    #[test]
    fn an_entry_with_fields_to_spare_is_not_guessed_at() {
        assert_eq!(
            Passwd::parse("ann:*:5001:5000:Ann:/home/ann:/bin/sh")
                .unwrap()
                .home,
            "/home/ann"
        );
        assert_eq!(
            Passwd::parse("ann:*:5001:5000:A:/etc/x:/home/ann:/bin/sh"),
            None
        );
        assert_eq!(Passwd::parse("ann:*:-1:5000:Ann:/home/ann:/bin/sh"), None);
    }
}

//! Reads and writes times in this computer's time zone.

use anyhow::{Context as _, Result, ensure};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// Times are in seconds since 1970.
pub struct Clock {
    pub now: u64,
    /// `None` if `TZ` names no known zone.
    zone: Option<TimeZone>,
}

impl Clock {
    pub fn here() -> Self {
        // Without /etc/localtime, a system is on UTC.
        let unset = || std::env::var_os("TZ").is_none().then_some(TimeZone::UTC);
        Self {
            now: local::service::now(),
            zone: TimeZone::try_system().ok().or_else(unset),
        }
    }

    /// Takes `now`, `now+2h`, or a date and time, which may end in `Z`, an offset or `[Area/City]`.
    pub fn parse(&self, text: &str) -> Result<u64> {
        if text == "now" {
            return Ok(self.now);
        }
        if let Some(later) = text.strip_prefix("now+") {
            return Ok(self
                .now
                .saturating_add(slurm::parse_duration(later)?.as_secs()));
        }
        let pieces = Pieces::parse(text).ok();
        let (time, pieces) = pieces.and_then(|pieces| Some((pieces.time()?, pieces))).with_context(|| {
            format!("{text:?} is not a time; write it like '2030-03-09 08:00', 2030-03-09T07:00Z, now or now+2h")
        })?;
        let moment = match (pieces.to_time_zone()?, pieces.offset()) {
            (Some(_), Some(_)) => text.parse::<ZonedDateTime>()?.timestamp(),
            (None, Some(_)) => text.parse::<Timestamp>()?,
            (named, None) => {
                let zone = named.or_else(|| self.zone.clone()).context(
                    "TZ names no known time zone; correct it, or end the time with an offset like +01:00",
                )?;
                let local = zone.to_ambiguous_timestamp(pieces.date().to_datetime(time));
                ensure!(
                    !local.is_ambiguous(),
                    "{text:?} is skipped or repeated when the clocks change; end it with an offset like +01:00"
                );
                local.unambiguous()?
            }
        };
        u64::try_from(moment.as_second()).context("the time is before 1970")
    }

    /// Like `Sat 2030-03-09 08:00 CET`.
    pub fn show(&self, time: u64) -> String {
        self.format(time, "%a %F %H:%M %Z")
    }

    pub fn format(&self, time: u64, pattern: &str) -> String {
        let moment = i64::try_from(time)
            .ok()
            .and_then(|time| Timestamp::from_second(time).ok());
        let zone = self.zone.clone().unwrap_or(TimeZone::UTC);
        let zoned = moment.unwrap_or(Timestamp::MAX).to_zoned_datetime(zone);
        zoned.strftime(pattern).to_string()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// 2030-03-09 07:00 UTC.
    pub const MARCH: u64 = 1_899_270_000;

    pub fn in_berlin(now: u64) -> Clock {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok();
        Clock { now, zone }
    }

    #[test]
    fn a_time_is_local_unless_it_says_otherwise() {
        let clock = in_berlin(MARCH - 7200);
        for text in [
            "2030-03-09 08:00",
            "2030-03-09T07:00Z",
            "2030-03-09T02:00-05:00",
            "2030-03-09T07:00[UTC]",
            "now+2h",
        ] {
            assert_eq!(clock.parse(text).unwrap(), MARCH, "{text}");
        }
        let summer = clock.parse("2030-07-01 08:00").unwrap();
        assert_eq!(clock.parse("2030-07-01T06:00Z").unwrap(), summer);
        assert_eq!(clock.show(summer), "Mon 2030-07-01 08:00 CEST");
    }

    #[test]
    fn a_time_is_never_guessed() {
        let clock = in_berlin(0);
        for (text, cause) in [
            ("2030-03-31 02:30", "skipped or repeated"),
            ("2030-10-27 02:30", "skipped or repeated"),
            ("2030-03-09", "not a time"),
            ("tomorrow", "not a time"),
            ("2030-03-09 08:00[Mars/Olympus]", "Mars/Olympus"),
        ] {
            let error = format!("{:#}", clock.parse(text).unwrap_err());
            assert!(error.contains(cause), "{text}: {error}");
        }
        assert!(
            Clock { now: 0, zone: None }
                .parse("2030-03-09 08:00")
                .is_err()
        );
    }
}

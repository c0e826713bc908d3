//! Reads the validity period of an X.509 certificate.

use rustls::pki_types::{CertificateDer, pem::PemObject};
use yasna::{ASN1Result, BERReader, Tag, tags::TAG_UTCTIME};

/// Of the first in a file: from when and until when, in seconds since 1970. `None` if there is none.
pub fn validity(pem: &[u8]) -> Option<(i64, i64)> {
    let certificate = CertificateDer::from_pem_slice(pem).ok()?;
    let signed = fields(&certificate)?.into_iter().next()?;
    let signed = fields(&signed)?;
    // A version may come first. Then follow the serial number, the algorithm and the issuer.
    let has_version = yasna::parse_der(signed.first()?, |reader| reader.read_tagged_der())
        .is_ok_and(|value| value.tag() == Tag::context(0));
    let validity = signed.get(3 + usize::from(has_version))?;
    yasna::parse_der(validity, |reader| {
        reader.read_sequence(|times| Ok((time(times.next())?, time(times.next())?)))
    })
    .ok()
}

fn fields(sequence: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| {
        reader.collect_sequence_of(|field| field.read_der())
    })
    .ok()
}

fn time(reader: BERReader<'_, '_>) -> ASN1Result<i64> {
    Ok(match reader.lookahead_tag()? {
        TAG_UTCTIME => reader.read_utctime()?.datetime().unix_timestamp(),
        _ => reader.read_generalized_time()?.datetime().unix_timestamp(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_forms_of_time_and_nothing_from_a_key() {
        let (certificate, key) = net::tls::Authority::generate().unwrap();
        let seconds = |day: &str| day.parse::<jiff::Timestamp>().unwrap().as_second();
        let lifetime = (seconds("1975-01-01T00:00Z"), seconds("4096-01-01T00:00Z"));
        assert_eq!(validity(certificate.as_bytes()), Some(lifetime));
        assert_eq!(validity(key.as_bytes()), None);
    }
}

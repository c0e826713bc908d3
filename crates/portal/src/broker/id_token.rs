//! Checking an ID token's signature and claims. Pure.

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use serde_json::Value;

/// How far the provider's clock may be behind, in seconds.
const SKEW: f64 = 60.0;

pub struct Expected<'a> {
    pub issuer: &'a str,
    pub audience: &'a str,
    pub nonce: &'a str,
    pub now: u64,
}

/// Returns the token's claims. `keys` is the provider's JWK set.
pub fn verify(token: &str, keys: &Value, expected: &Expected<'_>) -> Result<Value> {
    let (signed, signature) = token.rsplit_once('.').context("the token is malformed")?;
    let (header, claims) = signed.split_once('.').context("the token is malformed")?;
    let read =
        |part| -> Result<Value> { Ok(serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part)?)?) };
    let (header, claims) = (read(header)?, read(claims)?);
    let signature = URL_SAFE_NO_PAD.decode(signature)?;
    let algorithm = header["alg"].as_str().unwrap_or_default();
    let mut is_signed = false;
    for key in keys["keys"].as_array().into_iter().flatten() {
        is_signed |= key["use"] != "enc" && signs(key, algorithm, signed.as_bytes(), &signature)?;
    }
    ensure!(is_signed, "the token is not signed by the provider");

    let audiences = claims["aud"]
        .as_array()
        .map_or(std::slice::from_ref(&claims["aud"]), |all| all);
    let is_ours = audiences
        .iter()
        .any(|audience| audience == expected.audience)
        && (audiences.len() == 1 && claims["azp"].is_null() || claims["azp"] == expected.audience);
    ensure!(is_ours, "the token is for another client");
    ensure!(
        claims["iss"] == expected.issuer,
        "the token is from another issuer"
    );
    ensure!(
        claims["nonce"] == expected.nonce,
        "the token is for another login"
    );
    ensure!(claims["sub"].is_string(), "the token has no `sub` claim");
    let is_fresh = |expiry| expiry + SKEW > expected.now as f64;
    ensure!(
        claims["exp"].as_f64().is_some_and(is_fresh),
        "the token has expired"
    );
    Ok(claims)
}

fn signs(key: &Value, algorithm: &str, message: &[u8], signature: &[u8]) -> Result<bool> {
    let part = |name: &str| {
        let text = key[name].as_str().unwrap_or_default();
        URL_SAFE_NO_PAD.decode(text).unwrap_or_default()
    };
    let rsa = |how| {
        RsaPublicKeyComponents {
            n: part("n"),
            e: part("e"),
        }
        .verify(how, message, signature)
    };
    let point = [vec![4], part("x"), part("y")].concat();
    let curve = |how| UnparsedPublicKey::new(how, &point).verify(message, signature);
    let verdict = match algorithm {
        "RS256" => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
        "RS384" => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
        "RS512" => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
        "PS256" => rsa(&signature::RSA_PSS_2048_8192_SHA256),
        "ES256" => curve(&signature::ECDSA_P256_SHA256_FIXED),
        "ES384" => curve(&signature::ECDSA_P384_SHA384_FIXED),
        _ => bail!("the token is signed by {algorithm:.20}; have the provider use RS256 or ES256"),
    };
    Ok(verdict.is_ok())
}

#[cfg(test)]
mod tests {
    use ring::rand::SystemRandom;
    use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as HOW, EcdsaKeyPair, KeyPair};
    use serde_json::json;

    use super::*;

    fn key() -> EcdsaKeyPair {
        let random = SystemRandom::new();
        let stored = EcdsaKeyPair::generate_pkcs8(&HOW, &random).unwrap();
        EcdsaKeyPair::from_pkcs8(&HOW, stored.as_ref(), &random).unwrap()
    }

    #[test]
    fn every_claim_and_the_signature_count() {
        let (provider, encode) = (key(), |bytes: &[u8]| URL_SAFE_NO_PAD.encode(bytes));
        let point = provider.public_key().as_ref();
        let keys = json!({"keys": [{"x": encode(&point[1..33]), "y": encode(&point[33..])}]});
        let expected = Expected {
            issuer: "i",
            audience: "us",
            nonce: "n",
            now: 1000,
        };
        let verdict = |signer: &EcdsaKeyPair, algorithm: &str, name: &str, value| {
            let mut claims =
                json!({"iss": "i", "aud": "us", "nonce": "n", "sub": "u", "exp": 1100});
            claims[name] = value;
            let parts =
                [json!({"alg": algorithm}), claims].map(|part| encode(part.to_string().as_bytes()));
            let signed = parts.join(".");
            let signature = signer
                .sign(&SystemRandom::new(), signed.as_bytes())
                .unwrap();
            let token = format!("{signed}.{}", encode(signature.as_ref()));
            verify(&token, &keys, &expected)
                .map_or_else(|error| error.to_string(), |_| "good".into())
        };
        for (name, value, said) in [
            ("aud", json!(["us"]), "good"),
            ("aud", json!("them"), "another client"),
            ("aud", json!(["us", "them"]), "another client"),
            ("iss", json!("j"), "another issuer"),
            ("nonce", Value::Null, "another login"),
            ("exp", json!(900), "expired"),
        ] {
            assert!(
                verdict(&provider, "ES256", name, value).contains(said),
                "{said}"
            );
        }
        assert!(verdict(&key(), "ES256", "a", Value::Null).contains("not signed"));
        for algorithm in ["none", "HS256"] {
            assert!(verdict(&provider, algorithm, "a", Value::Null).contains("signed by"));
        }
    }
}

//! Reads an RSA private key, and checks its numbers as Go does.
//!
//! aws-lc's own check takes most of a short run's time, and it does not load a key under 2048 bits,
//! which Go uses. So aws-lc gets a key only when that key has to sign.

use num_bigint::BigUint;
use rustls::pki_types::PrivateKeyDer;

/// This is the AlgorithmIdentifier `rsaEncryption`, with its NULL parameters.
const ALGORITHM: &[u8] = b"\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00";
/// Neither Go's TLS nor aws-lc takes a larger key.
const MOST_BITS: u64 = 8192;

/// Returns the SubjectPublicKeyInfo, or None if this is not a valid RSA key.
pub(super) fn public_key_info(der: &PrivateKeyDer) -> Option<Vec<u8>> {
    let pkcs1 = match der {
        PrivateKeyDer::Pkcs1(_) => der.secret_der().to_vec(),
        _ if parts(der.secret_der())?.get(1)? == ALGORITHM => inside_pkcs8(der.secret_der())?,
        _ => return None,
    };
    let parts = parts(&pkcs1)?;
    let numbers: Vec<_> = parts
        .iter()
        .map(|part| number(part))
        .collect::<Option<_>>()?;
    if !is_consistent(&numbers) {
        return None;
    }
    let modulus_and_exponent = parts.get(1..3)?;
    let key = yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            for part in modulus_and_exponent {
                writer.next().write_der(part);
            }
        });
    });
    Some(yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            writer.next().write_der(ALGORITHM);
            writer.next().write_bitvec_bytes(&key, key.len() * 8);
        });
    }))
}

pub(super) fn inside_pkcs8(der: &[u8]) -> Option<Vec<u8>> {
    let inner = yasna::parse_der(der, |reader| {
        reader.read_sequence(|reader| {
            reader.next().read_der()?;
            reader.next().read_der()?;
            reader.next().read_bytes()
        })
    });
    inner.ok()
}

fn parts(sequence: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| {
        reader.collect_sequence_of(|reader| reader.read_der())
    })
    .ok()
}

fn number(integer: &[u8]) -> Option<BigUint> {
    let (bytes, is_not_negative) =
        yasna::parse_der(integer, |reader| reader.read_bigint_bytes()).ok()?;
    let number = BigUint::from_bytes_be(&bytes);
    (is_not_negative && number.bits() <= MOST_BITS).then_some(number)
}

/// The names are those of RFC 8017.
fn is_consistent(numbers: &[BigUint]) -> bool {
    let [version, n, e, d, p, q, dp, dq, q_inv] = numbers else {
        return false;
    };
    let one = BigUint::from(1_u8);
    let fits_prime = |prime: &BigUint, exponent: &BigUint| {
        let order = prime - &one;
        d % &order == *exponent && exponent * e % &order == one
    };
    *version == BigUint::ZERO
        && (2..32).contains(&e.bits())
        && *p > one
        && *q > one
        && p * q == *n
        && fits_prime(p, dp)
        && fits_prime(q, dq)
        && q_inv * q % p == one
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Algorithm, PrivateKey};

    #[test]
    fn a_key_with_any_number_changed_is_refused() {
        let key = PrivateKey::generate(Algorithm::Rsa2048).unwrap();
        let der = key.der().secret_der().to_vec();
        let loaded = PrivateKey::from_der(&der).unwrap();
        assert!(loaded.public == key.public && loaded.pair().is_ok());

        let mut end = der.len();
        for part in parts(&der).unwrap().iter().rev() {
            let mut damaged = der.clone();
            damaged[end - 1] ^= 2;
            assert!(PrivateKey::from_der(&damaged).is_none());
            end -= part.len();
        }
    }
}

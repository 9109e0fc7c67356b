//! kubeadm's cipher for the Secret: AES-256-GCM, stored as nonce, ciphertext and tag.

use aes_gcm::Aes256Gcm;
use aes_gcm::aead::{Aead, KeyInit};
use pki::{IssueError, random_bytes};

use super::CertificateKey;

const NONCE_BYTES: usize = 12;

pub fn encrypt(key: &CertificateKey, plain: &[u8]) -> Result<Vec<u8>, IssueError> {
    let nonce: [u8; NONCE_BYTES] = random_bytes()?;
    let sealed = Aes256Gcm::new(key.expose_bytes().into())
        .encrypt(&nonce.into(), plain)
        .map_err(|_| IssueError::Encoding)?;
    Ok([nonce.as_slice(), &sealed].concat())
}

/// Returns None for a wrong key or a changed value.
pub fn decrypt(key: &CertificateKey, value: &[u8]) -> Option<Vec<u8>> {
    let (nonce, sealed) = value.split_first_chunk::<NONCE_BYTES>()?;
    Aes256Gcm::new(key.expose_bytes().into())
        .decrypt(nonce.into(), sealed)
        .ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn key(bytes: [u8; 32]) -> CertificateKey {
        hex::encode(bytes).parse().unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn only_the_same_key_and_bytes_open_a_value(ours: [u8; 32], other: [u8; 32], plain: Vec<u8>, bit: usize, cut: usize) {
            let mut value = encrypt(&key(ours), &plain).unwrap();
            prop_assert_eq!(value.len(), plain.len() + 28);
            prop_assert_ne!(&value, &encrypt(&key(ours), &plain).unwrap());
            prop_assert_eq!(decrypt(&key(ours), &value), Some(plain));
            prop_assert_eq!(decrypt(&key(other), &value), None);
            prop_assert_eq!(decrypt(&key(ours), &value[..cut % value.len()]), None);
            let bit = bit % (value.len() * 8);
            value[bit / 8] ^= 1 << (bit % 8);
            prop_assert_eq!(decrypt(&key(ours), &value), None);
        }
    }
}

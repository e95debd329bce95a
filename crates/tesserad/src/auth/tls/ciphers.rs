//! OpenSSL's cipher lists, as far as they can be honoured. As there, a list is about TLS 1.2 only.

use rustls::SupportedCipherSuite;
use rustls::crypto::ring::{ALL_CIPHER_SUITES, cipher_suite as suites};

const NAMES: [(&str, &SupportedCipherSuite); 6] = [
    ("ECDHE-ECDSA-AES128-GCM-SHA256", &suites::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-RSA-AES128-GCM-SHA256", &suites::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", &suites::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-RSA-AES256-GCM-SHA384", &suites::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", &suites::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ("ECDHE-RSA-CHACHA20-POLY1305", &suites::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];
/// Groups that hold all of our suites.
const ALL: [&str; 6] = ["ALL", "DEFAULT", "HIGH", "ECDHE", "EECDH", "TLSv1.2"];
/// Groups that hold none of them.
const NONE: [&str; 23] = [
    "aNULL", "eNULL", "NULL", "EXPORT", "EXP", "LOW", "MEDIUM", "DES", "3DES", "RC4", "MD5", "SHA",
    "SHA1", "PSK", "SRP", "DSS", "ADH", "AECDH", "kRSA", "CAMELLIA", "ARIA", "SEED", "IDEA",
];

/// A name that we lack is passed over where it allows, and refused where it forbids.
pub fn select(list: &str) -> Result<Vec<SupportedCipherSuite>, String> {
    let (mut allowed, mut forbidden) = (Vec::new(), Vec::new());
    for word in if list.is_empty() { "ALL" } else { list }.split([':', ',', ' ']) {
        let name = word.trim_start_matches(['!', '-']);
        let named = NAMES.iter().filter(|(one, _)| *one == name || ALL.contains(&name));
        let named: Vec<_> = named.map(|(_, suite)| **suite).collect();
        let asks_too_much = word.split_once("@SECLEVEL=").is_some_and(|(_, level)| level > "2");
        if name == word && !asks_too_much {
            allowed.extend(named);
        } else if named.is_empty() && !NONE.contains(&name) {
            return Err(format!(
                "has {word:?}, which cannot be honoured; list suites by name: {}",
                names()
            ));
        } else {
            forbidden.extend(named);
        }
    }
    let is_tls13 = |suite: &SupportedCipherSuite| suite.tls13().is_some();
    let mut suites = ALL_CIPHER_SUITES.to_vec();
    suites
        .retain(|suite| is_tls13(suite) || (allowed.contains(suite) && !forbidden.contains(suite)));
    if suites.iter().all(is_tls13) {
        return Err(format!("allows none of the suites that there are: {}", names()));
    }
    Ok(suites)
}

fn names() -> String {
    NAMES.map(|(name, _)| name).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_select_tls12_suites() {
        for (list, expected) in [
            ("", Some(6)),
            ("HIGH:!aNULL:!MD5", Some(6)),
            ("ECDHE-RSA-AES256-GCM-SHA384:AES256-SHA", Some(1)),
            ("!ECDHE-RSA-AES256-GCM-SHA384:ALL", Some(5)),
            ("ALL,!ECDHE-RSA-AES256-GCM-SHA384", Some(5)),
            ("HIGH:!AES128", None),
            ("HIGH:@SECLEVEL=3", None),
            ("AES256-SHA", None),
        ] {
            assert_eq!(select(list).ok().map(|suites| suites.len() - 3), expected, "{list}");
        }
    }
}

//! Lists of CPUs.

#![no_main]

use tessera_host::Cpus;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(cpus) = Cpus::parse(text) {
        assert!(cpus.count() > 0 && cpus.iter().all(|cpu| cpu < 1024));
        assert_eq!(Cpus::parse(&cpus.to_string()), Some(cpus));
    }
});

//! Passwords and certificates. Each is read again by itself, and a bad file leaves the old ones.

use super::logins::Logins;
use super::tls::Certificates;

pub struct Secrets {
    pub logins: Option<Logins>,
    pub certificates: Option<Certificates>,
}

impl Secrets {
    /// The outcome is logged too.
    pub fn reload(&self) -> Result<(), String> {
        let [certificates, logins] = [self.reload_certificates(), self.reload_logins()];
        certificates.and(logins)
    }

    fn reload_logins(&self) -> Result<(), String> {
        let Some(logins) = &self.logins else { return Ok(()) };
        let outcome =
            logins.reload().map_err(|problem| format!("keeping the old passwords: {problem}"));
        outcome
            .inspect(|()| tracing::info!("reloaded the password file"))
            .inspect_err(|problem| tracing::warn!("{problem}"))
    }

    /// The outcome is logged too.
    pub fn reload_certificates(&self) -> Result<(), String> {
        let Some(certificates) = &self.certificates else { return Ok(()) };
        let outcome = certificates
            .reload()
            .map_err(|problem| format!("keeping the old certificates: {problem}"));
        outcome
            .inspect(|()| tracing::info!("reloaded the certificates"))
            .inspect_err(|problem| tracing::warn!("{problem}"))
    }

    /// Takes over what `other` has.
    pub fn replace(&self, other: Self) {
        self.logins.iter().zip(other.logins).for_each(|(old, new)| old.replace(new));
        self.certificates.iter().zip(other.certificates).for_each(|(old, new)| old.replace(new));
    }
}

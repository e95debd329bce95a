//! Passwords and certificates. Each is reloaded separately, and a bad file leaves the old ones.

use super::logins::Logins;
use super::tls::Certificates;

pub struct Secrets {
    pub logins: Option<Logins>,
    pub certificates: Option<Certificates>,
}

/// Which secrets have just been read from their files.
#[derive(Clone, Copy, Default)]
pub struct Replaced {
    logins: bool,
    certificates: bool,
}

impl Secrets {
    /// Installs those that `new` has, and keeps the others.
    pub fn replace(&self, new: Self) -> Replaced {
        let logins = self.logins.as_ref().zip(new.logins).map(|(old, new)| old.replace(new));
        let certificates =
            self.certificates.as_ref().zip(new.certificates).map(|(old, new)| old.replace(new));
        Replaced { logins: logins.is_some(), certificates: certificates.is_some() }
    }

    /// Reads the files of those that have not been `replaced`, and logs the outcome for all.
    pub fn reload(&self, replaced: Replaced) -> Result<(), String> {
        let certificates = self.certificates.as_ref().map_or(Ok(()), |certificates| {
            log_certificates(if replaced.certificates { Ok(()) } else { certificates.reload() })
        });
        let logins = self.logins.as_ref().map_or(Ok(()), |logins| {
            log_logins(if replaced.logins { Ok(()) } else { logins.reload() })
        });
        certificates.and(logins)
    }

    /// Logs the outcome too.
    pub fn reload_certificates(&self) -> Result<(), String> {
        self.certificates.as_ref().map_or(Ok(()), |all| log_certificates(all.reload()))
    }
}

fn log_certificates(outcome: Result<(), String>) -> Result<(), String> {
    log(outcome, "reloaded the certificates", "keeping the old certificates")
}

fn log_logins(outcome: Result<(), String>) -> Result<(), String> {
    log(outcome, "reloaded the password file", "keeping the old passwords")
}

fn log(outcome: Result<(), String>, success: &str, failure: &str) -> Result<(), String> {
    outcome
        .map_err(|problem| format!("{failure}: {problem}"))
        .inspect(|()| tracing::info!("{success}"))
        .inspect_err(|line| tracing::warn!("{line}"))
}

//! Who may log in: a file of `user:password` lines.

use std::path::PathBuf;
use std::sync::{Mutex, RwLock};

use ring::digest::{Context, Digest, SHA256};
use subtle::{Choice, ConstantTimeEq};
use tessera_host::Failure;
use tessera_reactor::{Login, Protocol};

use crate::config::Config;
use crate::os::files::{check_rereadable, read_small};

/// A login is checked against each user, on a reactor.
const MAX_USERS: usize = 1024;
const SASL_FILE_VARIABLE: &str = "MEMCACHED_SASL_PWDB";

pub struct Logins {
    pub kind: Login,
    path: Mutex<PathBuf>,
    /// Digests are of one length, so comparing them shows nothing of a secret's.
    accepted: RwLock<Vec<Digest>>,
}

impl Logins {
    /// `None` if nobody has to log in.
    pub fn load(config: &Config) -> Result<Option<Self>, Failure> {
        let (kind, key, path) = match (config.sasl, config.auth_file.as_str()) {
            (false, _) if !config.sasl_file.is_empty() => {
                return Err(
                    config.key_error("auth.sasl_file", "is set, but auth.sasl is false; add -S")
                );
            }
            (false, "") => return Ok(None),
            (false, path) => (Login::Text, "auth.file", path.into()),
            (true, "") => (Login::Sasl, "auth.sasl", sasl_file(config)?),
            (true, _) => {
                return Err(config.key_error("auth.sasl", "excludes auth.file; give -S or -Y"));
            }
        };
        if config.udp_port != 0 {
            return Err(config.key_error(
                "network.udp_port",
                format_args!("must be 0 with {key}, since UDP has no login"),
            ));
        }
        let logins = Self { kind, path: config.path(path).into(), accepted: RwLock::default() };
        logins
            .read()
            .map_err(|problem| config.key_error(key, format_args!("is unusable: {problem}")))?;
        Ok(Some(logins))
    }

    /// The only protocol in which one can log in this way.
    pub fn protocol(&self) -> Protocol {
        if self.kind == Login::Sasl { Protocol::Binary } else { Protocol::Text }
    }

    /// On an error, the old users stay. The error holds nothing from the file.
    pub fn reload(&self) -> Result<(), String> {
        check_rereadable(&self.path.lock().expect(NOT_POISONED))?;
        self.read()
    }

    fn read(&self) -> Result<(), String> {
        let file = self.path.lock().expect(NOT_POISONED);
        let path = file.display();
        let bytes = read_small(&file).map_err(|cause| format!("cannot read {path}: {cause}"))?;
        let realm =
            [b"@", nix::unistd::gethostname().unwrap_or_default().as_encoded_bytes()].concat();
        let lines = bytes
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&bytes)
            .split(|&byte| byte == b'\n');
        let mut accepted = Vec::new();
        for (line, number) in lines.zip(1..).filter(|(line, _)| !line.trim_ascii().is_empty()) {
            // Only SASL's file may have further fields.
            let most_fields = if self.kind == Login::Sasl { 3 } else { 2 };
            let mut fields =
                line.strip_suffix(b"\r").unwrap_or(line).splitn(most_fields, |&byte| byte == b':');
            let (Some(user @ [_, ..]), Some(password)) = (fields.next(), fields.next()) else {
                return Err(format!("line {number} of {path} is not user:password"));
            };
            // Cyrus SASL adds the host's name to what a client sends, so files for it have that.
            let bare_user = user
                .strip_suffix(&realm[..])
                .filter(|bare| self.kind == Login::Sasl && !bare.is_empty());
            accepted.extend([user].into_iter().chain(bare_user).map(|user| digest(user, password)));
        }
        if !(1..=MAX_USERS).contains(&accepted.len()) {
            return Err(format!("{path} must have 1 to {MAX_USERS} lines of user:password"));
        }
        *self.accepted.write().expect(NOT_POISONED) = accepted;
        Ok(())
    }

    pub fn replace(&self, other: Self) {
        *self.path.lock().expect(NOT_POISONED) = other.path.into_inner().expect(NOT_POISONED);
        let accepted = other.accepted.into_inner().expect(NOT_POISONED);
        *self.accepted.write().expect(NOT_POISONED) = accepted;
    }

    pub fn accept(&self, user: &[u8], password: &[u8]) -> bool {
        let (offered, accepted) =
            (digest(user, password), self.accepted.read().expect(NOT_POISONED));
        accepted
            .iter()
            .fold(Choice::from(0), |any, one| any | one.as_ref().ct_eq(offered.as_ref()))
            .into()
    }
}

const NOT_POISONED: &str = "a panic ends the process";

fn sasl_file(config: &Config) -> Result<PathBuf, Failure> {
    let given = Some(&config.sasl_file).filter(|path| !path.is_empty()).map(PathBuf::from);
    given.or_else(|| std::env::var_os(SASL_FILE_VARIABLE).map(PathBuf::from)).ok_or_else(|| {
        let problem = format!(
            "needs a file of user:password lines, named by {SASL_FILE_VARIABLE} or auth.sasl_file; \
             Cyrus SASL's own database is not read"
        );
        config.key_error("auth.sasl", problem)
    })
}

fn digest(user: &[u8], password: &[u8]) -> Digest {
    let mut context = Context::new(&SHA256);
    [&user.len().to_le_bytes(), user, password].iter().for_each(|part| context.update(part));
    context.finish()
}

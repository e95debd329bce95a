//! Settles `-u`: the user that the server runs as.

use nix::unistd::{Uid, User};
use tessera_host::Failure;

use crate::config::Config;

/// Who to become. As in memcached, root must say, and anybody else stays who they are.
pub fn user_to_become(config: &Config) -> Result<Option<User>, Failure> {
    let name = &config.user;
    if !Uid::current().is_root() && !Uid::effective().is_root() {
        // After an upgrade it is that user already, and nothing is amiss.
        let is_that_user = |user: User| user.uid == Uid::effective();
        if !name.is_empty() && !User::from_name(name).ok().flatten().is_some_and(is_that_user) {
            tracing::info!("-u {name:?} is ignored, because only root can change user");
        }
        return Ok(None);
    }
    if name.is_empty() {
        let message = "will not run as root unless told to: add -u nobody, or -u root to stay root";
        return Err(Failure::Usage(message.into()));
    }
    let user = User::from_name(name).map_err(Failure::system("cannot look up users"))?;
    let problem = format!("is {name:?}, but there is no such user; try -u nobody");
    Ok(Some(user.ok_or_else(|| config.key_error("process.user", problem))?))
}

pub fn check_user(config: &Config) -> Result<(), Failure> {
    if config.user.is_empty() { Ok(()) } else { user_to_become(config).map(drop) }
}

//! Who may connect, and how much each may hold.

use std::str::FromStr;

use nix::unistd::{Uid, User};
use tessera_cores::Priority;

use crate::allocator::Cap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// `None` for any user that is not named.
    user: Option<u32>,
    cap: Cap,
}

impl FromStr for Allowance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',');
        let user = match parts.next().unwrap_or_default() {
            "*" => None,
            name => Some(find_user(name)?),
        };
        let mut cap = Cap::NONE;
        for part in parts {
            match part.split_once('=') {
                Some(("cores", n)) => cap.cores = n.parse().or(Err("cores must be a number"))?,
                Some(("priority", level)) => {
                    let priority = level.parse().ok().and_then(Priority::new);
                    cap.priority = priority.ok_or("priority must be from 0 to 7")?.get();
                }
                _ => return Err(format!("{part:?} is neither cores=N nor priority=P")),
            }
        }
        Ok(Self { user, cap })
    }
}

fn find_user(name: &str) -> Result<u32, String> {
    let known = || Some(User::from_name(name).ok()??.uid.as_raw());
    let user = name.parse().ok().or_else(known);
    user.ok_or_else(|| format!("there is no user {name:?}; create it, or give a number"))
}

pub struct Users {
    own: u32,
    allowances: Vec<Allowance>,
}

impl Users {
    pub fn new(allowances: Vec<Allowance>) -> Self {
        Self { own: Uid::effective().as_raw(), allowances }
    }

    /// `None` if the user may not connect. Of two allowances for one user, the later counts.
    pub fn cap_of(&self, user: u32) -> Option<Cap> {
        let find = |user| Some(self.allowances.iter().rfind(|one| one.user == user)?.cap);
        let trusted = (user == 0 || user == self.own).then_some(Cap::NONE);
        find(Some(user)).or(trusted).or(find(None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_own_allowance_beats_the_general_one() {
        let capped = |cores, priority| Some(Cap { cores, priority });
        let cases: [(&[&str], u32, _); 7] = [
            (&[], 0, Some(Cap::NONE)),
            (&[], 500, Some(Cap::NONE)),
            (&["8"], 7, None),
            (&["*,cores=1"], 7, capped(1, 7)),
            (&["*,cores=1"], 500, Some(Cap::NONE)),
            (&["7", "7,priority=2,cores=3", "*,cores=1"], 7, capped(3, 2)),
            (&["root,cores=0"], 0, capped(0, 7)),
        ];
        for (texts, user, expected) in cases {
            let allowances = texts.iter().map(|text| text.parse().unwrap()).collect();
            assert_eq!(Users { own: 500, allowances }.cap_of(user), expected, "{texts:?} {user}");
        }
    }
}

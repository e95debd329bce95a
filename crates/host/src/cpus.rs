use std::collections::BTreeSet;
use std::{fmt, io};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// At least one CPU, in rising order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpus(BTreeSet<usize>);

impl Cpus {
    /// Reads the kernel's notation, such as `2-7,10`.
    pub fn parse(list: &str) -> Option<Self> {
        let number =
            |text: &str| text.trim().parse::<usize>().ok().filter(|&cpu| cpu < CpuSet::count());
        let mut cpus = BTreeSet::new();
        for range in list.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (number(first)?, number(last)?);
            cpus.extend((first <= last).then_some(first..=last)?);
        }
        Some(Self(cpus))
    }

    /// The calling thread's affinity mask.
    pub fn of_this_thread() -> io::Result<Self> {
        let mask = sched_getaffinity(THIS_THREAD)?;
        Ok(Self((0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect()))
    }

    pub fn confine_this_thread(&self) -> io::Result<()> {
        let mut mask = CpuSet::new();
        self.iter().try_for_each(|cpu| mask.set(cpu))?;
        Ok(sched_setaffinity(THIS_THREAD, &mask)?)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, cpu: usize) -> bool {
        self.0.contains(&cpu)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        self.0.iter().copied()
    }

    /// The lowest `count`, and one at least.
    pub fn first(&self, count: usize) -> Self {
        Self(self.iter().take(count.max(1)).collect())
    }

    pub fn add(&mut self, other: &Self) {
        self.0.extend(other.iter());
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut cpus, mut separator) = (self.iter().peekable(), "");
        while let Some(first) = cpus.next() {
            write!(f, "{}{first}", std::mem::replace(&mut separator, ","))?;
            if let Some(last) = (first + 1..).map_while(|next| cpus.next_if_eq(&next)).last() {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_and_written_like_the_kernels() {
        for (text, expected) in [
            ("3", Some("3")),
            ("10, 2-7\n", Some("2-7,10")),
            ("0,1,1,2,4", Some("0-2,4")),
            ("", None),
            ("7-2", None),
            ("1,", None),
            ("0-99999999", None),
        ] {
            let written = Cpus::parse(text).map(|cpus| cpus.to_string());
            assert_eq!(written.as_deref(), expected, "{text:?}");
        }
    }
}

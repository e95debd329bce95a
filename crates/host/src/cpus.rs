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

    /// `None` if there are none.
    pub fn of(cpus: impl IntoIterator<Item = usize>) -> Option<Self> {
        Some(Self(cpus.into_iter().collect())).filter(|cpus| !cpus.0.is_empty())
    }

    /// Reads the kernel's other notation: words of 32 bits in hex, highest first.
    pub(crate) fn from_mask(mask: &str) -> Option<Self> {
        let digits = mask.trim().rsplit(',').flat_map(|word| {
            word.chars().rev().chain(std::iter::repeat_n('0', 8_usize.saturating_sub(word.len())))
        });
        let digits: Vec<_> = digits.map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
        Self::of((0..digits.len() * 4).filter(|cpu| digits[cpu / 4] >> (cpu % 4) & 1 == 1))
    }

    pub(crate) fn mask(&self) -> String {
        let mut words = vec![0_u32; self.0.last().map_or(1, |last| last / 32 + 1)];
        self.iter().for_each(|cpu| words[cpu / 32] |= 1 << (cpu % 32));
        Vec::from_iter(words.iter().rev().map(|word| format!("{word:08x}"))).join(",")
    }

    /// The calling thread's affinity mask.
    pub fn of_this_thread() -> io::Result<Self> {
        Self::of_thread(THIS_THREAD)
    }

    pub fn of_thread(thread: Pid) -> io::Result<Self> {
        let mask = sched_getaffinity(thread)?;
        Ok(Self((0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect()))
    }

    pub fn confine_this_thread(&self) -> io::Result<()> {
        self.confine_thread(THIS_THREAD)
    }

    pub fn confine_thread(&self, thread: Pid) -> io::Result<()> {
        let mut mask = CpuSet::new();
        self.iter().try_for_each(|cpu| mask.set(cpu))?;
        Ok(sched_setaffinity(thread, &mask)?)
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

    pub fn filter(&self, mut keep: impl FnMut(usize) -> bool) -> Option<Self> {
        Self::of(self.iter().filter(|&cpu| keep(cpu)))
    }

    pub fn without(&self, other: &Self) -> Option<Self> {
        self.filter(|cpu| !other.contains(cpu))
    }

    pub fn intersects(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_ranges(f, self.iter())
    }
}

/// `numbers` must rise.
pub(crate) fn write_ranges(
    f: &mut fmt::Formatter<'_>,
    numbers: impl Iterator<Item = usize>,
) -> fmt::Result {
    let (mut numbers, mut separator) = (numbers.peekable(), "");
    while let Some(first) = numbers.next() {
        write!(f, "{}{first}", std::mem::replace(&mut separator, ","))?;
        if let Some(last) = (first + 1..).map_while(|next| numbers.next_if_eq(&next)).last() {
            write!(f, "-{last}")?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_are_words_of_32_bits_highest_first() {
        for (list, mask) in [
            ("0-1,4", "00000013"),
            ("32", "00000001,00000000"),
            ("31,64-127", "ffffffff,ffffffff,00000000,80000000"),
        ] {
            let cpus = Cpus::parse(list).unwrap();
            assert_eq!((cpus.mask().as_str(), Cpus::from_mask(mask)), (mask, Some(cpus)));
        }
        assert_eq!(Cpus::from_mask("1,2\n"), Cpus::parse("1,32"));
        assert_eq!(Cpus::from_mask("00,00000000"), None);
    }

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

//! What processes use, from /proc.

use std::fs;

use anyhow::{Context, Result};

/// Linux reports CPU time in these, whatever its own clock does.
const TICKS_A_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub resident_mib: f64,
    /// What is resident and not backed by a file, such as the program's own.
    pub heap_mib: f64,
    /// Since the process started.
    pub peak_mib: f64,
}

impl Usage {
    pub fn of(id: u32) -> Result<Self> {
        let read = |file| fs::read_to_string(format!("/proc/{id}/{file}")).ok();
        let usage = || Self::parse(&read("stat")?, &read("status")?);
        usage().with_context(|| format!("process {id} is not running on this machine"))
    }

    pub fn of_all(ids: &[u32]) -> Result<Self> {
        ids.iter().try_fold(Self::default(), |sum, id| {
            let one = Self::of(*id)?;
            Ok(Self {
                cpu_seconds: sum.cpu_seconds + one.cpu_seconds,
                resident_mib: sum.resident_mib + one.resident_mib,
                heap_mib: sum.heap_mib + one.heap_mib,
                peak_mib: sum.peak_mib + one.peak_mib,
            })
        })
    }

    fn parse(stat: &str, status: &str) -> Option<Self> {
        // The program's name may have spaces. User and system time are the 12th and 13th fields after it.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: f64 = times.map(|field| field.parse::<f64>().ok()).sum::<Option<_>>()?;
        let mib = |name| Some(field(status, name)?.split(' ').next()?.parse::<f64>().ok()? / 1024.0);
        Some(Self {
            cpu_seconds: ticks / TICKS_A_SECOND,
            resident_mib: mib("VmRSS")?,
            heap_mib: mib("RssAnon")?,
            peak_mib: mib("VmHWM")?,
        })
    }
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    Some(text.lines().find_map(|line| line.strip_prefix(name))?.trim_start_matches([':', ' ', '\t']))
}

fn system_field(file: &str, name: &str) -> Option<String> {
    field(&fs::read_to_string(file).ok()?, name).map(Into::into)
}

pub fn open_file_limit() -> Option<usize> {
    system_field("/proc/self/limits", "Max open files")?.split(' ').next()?.parse().ok()
}

pub fn machine() -> String {
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    let model = system_field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let kib = system_field("/proc/meminfo", "MemTotal").and_then(|text| text.split(' ').next()?.parse::<u64>().ok());
    format!("{cores} cores of {model}, {} GiB", kib.unwrap_or(0) >> 20)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_spaces_and_brackets_shifts_no_field() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 150 25 900 900 20 0";
        let usage = Usage::parse(stat, "VmHWM:\t  4096 kB\nVmRSS:\t  2048 kB\nRssAnon:\t   512 kB\n").unwrap();
        assert_eq!([usage.cpu_seconds, usage.peak_mib, usage.resident_mib, usage.heap_mib], [1.75, 4.0, 2.0, 0.5]);
    }
}

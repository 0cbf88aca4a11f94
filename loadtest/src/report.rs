//! The figures of a run, as JSON and as Markdown.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{metrics::Writes, options::Options, plot::Plot, say, usage};

const FAULTS_SHOWN: usize = 20;

#[derive(Serialize)]
pub struct Figure {
    pub name: String,
    pub value: f64,
    pub unit: &'static str,
}

/// What one profile found.
#[derive(Default, Serialize)]
pub struct Outcome {
    pub profile: String,
    pub real_members: usize,
    pub simulated_members: usize,
    pub figures: Vec<Figure>,
    /// The hub's, for each phase of the profile.
    pub writes: Vec<(String, Writes)>,
    pub faults: Vec<String>,
    pub plots: Vec<Plot>,
}

impl Outcome {
    pub(crate) fn note(&mut self, name: impl Into<String>, value: f64, unit: &'static str) {
        let figure = Figure { name: name.into(), value, unit };
        say(format_args!("  {}: {figure}", figure.name));
        self.figures.push(figure);
    }

    pub(crate) fn count(&mut self, name: impl Into<String>, count: usize) {
        self.note(name, count as f64, "");
    }

    pub(crate) fn plot(&mut self, title: &str, points: Vec<[f64; 2]>) {
        self.plots.extend((points.len() > 1).then(|| Plot { title: format!("{}: {title}", self.profile), points }));
    }

    /// `delays` are pairs of a time and a delay in milliseconds.
    pub(crate) fn delays(&mut self, what: &str, delays: Vec<[f64; 2]>) {
        let mut sorted: Vec<_> = delays.iter().map(|[_, delay]| *delay).collect();
        sorted.sort_by(f64::total_cmp);
        self.count("changes timed", sorted.len());
        for (name, percent) in [("p50", 50), ("p99", 99), ("worst", 100)] {
            if let Some(delay) = percentile(&sorted, percent) {
                self.note(format!("{what}, {name}"), delay, "ms");
            }
        }
        self.plot(&format!("{what}, ms"), delays);
    }

    pub fn figure(&self, name: &str) -> Option<f64> {
        self.figures.iter().find(|figure| figure.name == name).map(|figure| figure.value)
    }

    fn members(&self) -> String {
        match (self.real_members, self.simulated_members) {
            (real, 0) => format!("{real} real"),
            (0, simulated) => format!("{simulated} **simulated**"),
            (real, simulated) => format!("{real} real, {simulated} **simulated**"),
        }
    }
}

/// By nearest rank.
fn percentile(sorted: &[f64], percent: usize) -> Option<f64> {
    sorted.get((sorted.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}

impl std::fmt::Display for Figure {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let decimals = match self.value.abs() {
            size if size >= 100.0 || size.fract() == 0.0 => 0,
            10.0.. => 1,
            0.1.. => 2,
            _ => 3,
        };
        out.write_str(format!("{:.decimals$} {}", self.value, self.unit).trim_end())
    }
}

#[derive(Serialize)]
pub struct Report {
    command: Vec<String>,
    machine: String,
    pub outcomes: Vec<Outcome>,
    #[serde(skip)]
    dir: PathBuf,
}

impl Report {
    pub fn new(options: &Options) -> Result<Self> {
        let dir = options.out.clone();
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let command = std::iter::once("loadtest".into()).chain(std::env::args().skip(1)).collect();
        Ok(Self { command, machine: usage::machine(), outcomes: Vec::new(), dir })
    }

    /// Writes the files each time, so that a later failure loses nothing.
    pub fn add(&mut self, outcome: Outcome) -> Result<()> {
        self.outcomes.push(outcome);
        let mut page = format!("# Load test\n\n`{}` on {}.\n\n{}", self.command.join(" "), self.machine, self.table());
        for (number, outcome) in (1..).zip(&self.outcomes) {
            page += &format!("\n## {}\n", outcome.profile);
            page.extend(outcome.faults.iter().take(FAULTS_SHOWN).map(|fault| format!("\n- {fault}\n")));
            for (phase, writes) in outcome.writes.iter().filter(|(_, writes)| !writes.0.is_empty()) {
                page += &format!("\n| hub writes: {phase} | count |\n|---|---|\n");
                page.extend(writes.0.iter().map(|(request, count)| format!("| {request} | {count} |\n")));
            }
            for (index, plot) in (1..).zip(&outcome.plots) {
                let file = format!("{number}-{}-{index}.svg", outcome.profile);
                self.write(&file, &plot.svg())?;
                page += &format!("\n![{}]({file})\n", plot.title);
            }
        }
        self.write("report.md", &page)?;
        self.write("report.json", &serde_json::to_string(self)?)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.dir.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn table(&self) -> String {
        let mut table = "| profile | members | measure | value |\n|---|---|---|---|\n".to_owned();
        for outcome in &self.outcomes {
            let verdict = match outcome.faults.len() {
                0 => "correct".into(),
                faults => format!("**{faults} faults**"),
            };
            table += &format!("| {} | {} | outcome | {verdict} |\n", outcome.profile, outcome.members());
            table.extend(outcome.figures.iter().map(|figure| format!("| | | {} | {figure} |\n", figure.name)));
        }
        table
    }

    pub fn is_correct(&self) -> bool {
        self.outcomes.iter().all(|outcome| outcome.faults.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let hundred: Vec<_> = (1..=100).map(f64::from).collect();
        assert_eq!([50, 99, 100].map(|percent| percentile(&hundred, percent)), [50.0, 99.0, 100.0].map(Some));
        assert_eq!([percentile(&[7.0], 50), percentile(&[], 50)], [Some(7.0), None]);
    }
}

//! Keeps a cluster's Ready condition from following every blip.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub struct Thresholds {
    pub success: Duration,
    pub failure: Duration,
}

/// What the probes have been saying, and since when.
#[derive(Default)]
pub struct Streak(Option<(bool, Instant)>);

impl Streak {
    /// Notes a probe, and returns how much longer it has to hold before it replaces what is `published`.
    pub fn note(&mut self, is_up: bool, published: Option<bool>, thresholds: Thresholds) -> Duration {
        let (_, since) =
            *self.0.insert(self.0.filter(|(was_up, _)| *was_up == is_up).unwrap_or((is_up, Instant::now())));
        let threshold = if is_up { thresholds.success } else { thresholds.failure };
        if published == Some(!is_up) { threshold.saturating_sub(since.elapsed()) } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_an_unbroken_streak_changes_the_condition() {
        let thresholds = Thresholds { success: Duration::from_secs(5), failure: Duration::from_secs(30) };
        let mut streak = Streak::default();
        for (later, is_up, published, wait) in [
            (0, true, None, 0),
            (1, false, Some(true), 30),
            (29, false, Some(true), 1),
            (0, true, Some(true), 0),
            (1, false, Some(true), 30),
            (30, false, Some(true), 0),
            (1, true, Some(false), 5),
            (5, true, Some(false), 0),
        ] {
            tokio::time::advance(Duration::from_secs(later)).await;
            assert_eq!(streak.note(is_up, published, thresholds), Duration::from_secs(wait));
        }
    }
}

//! A line over time, as SVG.

use maud::html;

const SIZE: [f64; 2] = [640.0, 260.0];
const LEFT: f64 = 64.0;
const RIGHT: f64 = 616.0;
const TOP: f64 = 36.0;
const BOTTOM: f64 = 216.0;

#[derive(serde::Serialize)]
pub struct Plot {
    pub title: String,
    /// Seconds, and the value then.
    pub points: Vec<[f64; 2]>,
}

/// Round numbers from zero to at least `most`.
fn ticks(most: f64) -> Vec<f64> {
    let most = if most > 0.0 { most } else { 1.0 };
    let unit = 10f64.powf((most / 5.0).log10().floor());
    let step = unit * [1.0, 2.0, 5.0].into_iter().find(|times| most / (unit * times) <= 5.0).unwrap_or(10.0);
    (0..=(most / step).ceil() as u32).map(|index| (f64::from(index) * step * 1e6).round() / 1e6).collect()
}

impl Plot {
    pub fn svg(&self) -> String {
        let [across, up] = [0, 1].map(|axis| ticks(self.points.iter().map(|point| point[axis]).fold(0.0, f64::max)));
        let x = |value: f64| (LEFT + (RIGHT - LEFT) * value / across[across.len() - 1]).round();
        let y = |value: f64| (BOTTOM - (BOTTOM - TOP) * value / up[up.len() - 1]).round();
        let mut line: Vec<_> = self.points.iter().map(|[time, value]| format!("{},{}", x(*time), y(*value))).collect();
        line.dedup();
        let picture = html! {
            svg xmlns="http://www.w3.org/2000/svg" width=(SIZE[0]) height=(SIZE[1]) font-family="sans-serif" font-size="12" {
                title { (self.title) }
                rect width="100%" height="100%" fill="white" {}
                text x=(LEFT) y="20" font-weight="bold" { (self.title) }
                @for tick in &up {
                    line x1=(LEFT) x2=(RIGHT) y1=(y(*tick)) y2=(y(*tick)) stroke="#ddd" {}
                    text x=(LEFT - 8.0) y=(y(*tick) + 4.0) text-anchor="end" { (tick) }
                }
                @for tick in &across {
                    text x=(x(*tick)) y=(BOTTOM + 16.0) text-anchor="middle" { (tick) }
                }
                text x=((LEFT + RIGHT) / 2.0) y=(BOTTOM + 34.0) text-anchor="middle" { "seconds" }
                polyline points=(line.join(" ")) fill="none" stroke="#1f5fa8" stroke-width="1.5" {}
            }
        };
        picture.into_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_ends_on_a_round_number_above_the_data() {
        assert_eq!(ticks(2000.0), [0.0, 500.0, 1000.0, 1500.0, 2000.0]);
        assert_eq!(ticks(37.2), [0.0, 10.0, 20.0, 30.0, 40.0]);
        assert_eq!(ticks(0.0), [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]);
    }
}

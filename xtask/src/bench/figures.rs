//! Repeated measurements, and the rows that show them.

use std::fmt;

/// One value for each round.
#[derive(Clone)]
pub struct Series(Vec<f64>);

impl Series {
    pub fn of<T>(rounds: &[T], figure: impl Fn(&T) -> f64) -> Self {
        Self(rounds.iter().map(figure).collect())
    }

    /// The lower quartile, the median and the upper quartile.
    fn quartiles(&self) -> [f64; 3] {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        [0.25, 0.5, 0.75].map(|share| {
            let place = share * (sorted.len() - 1) as f64;
            let (below, above) = (
                sorted[place.floor() as usize],
                sorted[place.ceil() as usize],
            );
            below + (above - below) * place.fract()
        })
    }

    pub fn median(&self) -> f64 {
        self.quartiles()[1]
    }

    /// The mean, and the half-width of its 95 % confidence interval.
    pub fn mean_and_margin(&self) -> (f64, f64) {
        let count = self.0.len() as f64;
        let mean = self.0.iter().sum::<f64>() / count;
        let variance = self
            .0
            .iter()
            .map(|value| (value - mean).powi(2))
            .sum::<f64>()
            / (count - 1.0);
        // Student's t, to within 1 % from five rounds on.
        let t = 1.96 + 2.4 / (count - 1.0) + 3.4 / (count - 1.0).powi(2);
        (mean, t * (variance / count).sqrt())
    }

    pub fn show(&self, unit: &str) -> String {
        let [low, median, high] = self.quartiles().map(digits);
        format!("{median} {unit} ({low} to {high})")
    }
}

/// Three significant digits, or all of a whole number's.
pub fn digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 5.0) as usize;
    format!("{value:.*}", if value == 0.0 { 0 } else { decimals })
}

pub struct Row([String; 4]);

impl Row {
    pub const HEADING: &str = "| figure | gputrace | peer | ratio |\n|---|---|---|---|";

    pub fn versus(figure: &str, unit: &str, ours: Series, peer: &str, theirs: Series) -> Self {
        let ratio = digits(ours.median() / theirs.median());
        Self([
            figure.into(),
            ours.show(unit),
            format!("{peer}: {}", theirs.show(unit)),
            ratio,
        ])
    }

    pub fn alone(figure: &str, ours: String) -> Self {
        Self([figure.into(), ours, String::new(), String::new()])
    }
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "| {} |", self.0.join(" | "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_agree_with_the_textbook() {
        let series = Series(vec![5.0, 1.0, 4.0, 2.0, 3.0]);
        assert_eq!(series.show("s"), "3.00 s (2.00 to 4.00)");
        // t = 2.776 at four degrees of freedom, and the standard error is the root of a half.
        let (mean, margin) = series.mean_and_margin();
        assert!(
            mean == 3.0 && (margin - 2.776 * 0.5f64.sqrt()).abs() < 0.01,
            "{margin}"
        );
    }
}

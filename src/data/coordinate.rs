//! The names, places and units of an axis's cells.

use std::sync::Arc;

use anyhow::Result;

use super::formats::{Attributes, Variable};
use crate::grid::Boundary;

/// Steps within this share of each other count as even, which lets months and rounding pass.
const EVEN: f64 = 0.12;

#[derive(Clone, Debug, Default)]
pub struct Coordinate {
    pub name: String,
    /// Empty if the source has none.
    pub values: Vec<f64>,
    pub attributes: Attributes,
}

/// Those that stay true of what we write.
pub fn descriptive(attributes: &Attributes) -> Attributes {
    let names = ["units", "calendar", "long_name", "standard_name", "axis", "positive"];
    let kept = attributes.iter().filter(|(name, value)| names.contains(&name.as_str()) && value.is_string());
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl Coordinate {
    /// The first `len` values. Publishers add one too many, or repeat them for each trajectory.
    pub fn along(variable: Option<&Arc<Variable>>, len: usize) -> Result<Option<Self>> {
        let fits = |variable: &&Arc<Variable>| {
            let last = variable.shape.iter().copied().rfind(|&len| len != 1).unwrap_or(1);
            last == len || last == len.saturating_add(1)
        };
        let Some(variable) = variable.filter(fits) else { return Ok(None) };
        let mut values = variable.read_whole()?;
        values.truncate(len);
        if !values.iter().all(|value| value.is_finite()) {
            values.clear();
        }
        Ok(Some(Self { name: variable.name().into(), values, attributes: descriptive(&variable.attributes) }))
    }

    pub fn text(&self, attribute: &str) -> &str {
        self.attributes.get(attribute).and_then(|value| value.as_str()).unwrap_or_default()
    }

    /// Longitudes that go all the way round are periodic.
    pub fn boundary(&self) -> Option<Boundary> {
        let is_longitude = self.name.starts_with("lon") || self.text("units").ends_with("east");
        let step = usual_step(&self.values).filter(|_| is_longitude && uneven_steps(&self.values).next().is_none())?;
        ((step.abs() * self.values.len() as f64 - 360.0).abs() < 0.25 * step.abs()).then_some(Boundary::Periodic)
    }

    /// If its units are like "hours since 2000-01-31 06:00": the seconds in a unit, and those from year 0 to that date.
    pub fn clock(&self) -> Option<(f64, f64)> {
        let (unit, date) = self.text("units").split_once(" since ")?;
        let units = [
            ("nano", 1e-9),
            ("micro", 1e-6),
            ("milli", 1e-3),
            ("s", 1.0),
            ("min", 60.0),
            ("h", 3600.0),
            ("d", 86_400.0),
        ];
        let &(_, seconds) = units.iter().find(|(start, _)| unit.trim().to_lowercase().starts_with(start))?;
        let mut parts = date.trim().split(['-', ' ', 'T', ':', 'Z', '+']).map_while(|part| part.parse::<f64>().ok());
        let [year, month, day, hour, minute, second] =
            [0.0, 1.0, 1.0, 0.0, 0.0, 0.0].map(|absent| parts.next().unwrap_or(absent));
        // Counted from March, so that a leap day ends its year.
        let (years, months) = if month < 3.0 { (year - 1.0, month + 9.0) } else { (year, month - 3.0) };
        let (before_month, leaps) = (((153.0 * months + 2.0) / 5.0).floor(), |every: f64| (years / every).floor());
        let days = match self.text("calendar") {
            "360_day" => 360.0 * years + 30.0 * months,
            "noleap" | "365_day" => 365.0 * years + before_month,
            "all_leap" | "366_day" => 366.0 * years + before_month,
            "julian" => 365.0 * years + leaps(4.0) + before_month,
            _ => 365.0 * years + leaps(4.0) - leaps(100.0) + leaps(400.0) + before_month,
        };
        Some((seconds, (((days + day) * 24.0 + hour) * 60.0 + minute) * 60.0 + second))
    }

    /// Its values in the units of `other`, which may count from another date.
    pub fn values_like(&self, other: &Self) -> Vec<f64> {
        let Some(((unit, epoch), (new_unit, new_epoch))) = self.clock().zip(other.clock()) else {
            return self.values.clone();
        };
        self.values.iter().map(|value| value * (unit / new_unit) + (epoch - new_epoch) / new_unit).collect()
    }
}

/// Where an axis of this name points on a page: 0 to the right, 1 up, 2 out of it or unknown.
pub fn bearing(name: &str) -> usize {
    let name = name.to_lowercase();
    let is = |(letter, parts): &(&str, [&str; 2])| name == *letter || parts.iter().any(|part| name.contains(part));
    [("x", ["lon", "east"]), ("y", ["lat", "north"])].iter().position(is).unwrap_or(2)
}

/// The median, unless it is zero.
pub fn usual_step(values: &[f64]) -> Option<f64> {
    let mut steps: Vec<f64> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
    steps.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
    steps.get(steps.len().checked_sub(1)? / 2).copied().filter(|&step| step != 0.0)
}

fn even_steps(values: &[f64], usual: f64) -> impl Iterator<Item = f64> + Clone {
    values.windows(2).map(|pair| pair[1] - pair[0]).filter(move |step| (step / usual - 1.0).abs() <= EVEN)
}

/// Of the steps that are even. For months it is better than their median.
pub fn mean_step(values: &[f64]) -> Option<f64> {
    let even = even_steps(values, usual_step(values)?);
    Some(even.clone().sum::<f64>() / even.count() as f64)
}

/// The share by which even steps differ from the usual one, or could through rounding to float32.
pub fn jitter(values: &[f64]) -> Option<f64> {
    let usual = usual_step(values)?;
    Some(even_steps(values, usual).fold(1e-3, |most, step| (step / usual - 1.0).abs().max(most)))
}

/// Each place that an unusual step leads to, with that step as a multiple of the usual one.
pub fn uneven_steps(values: &[f64]) -> impl Iterator<Item = (usize, f64)> {
    let usual = usual_step(values);
    let ratios = values.windows(2).filter_map(move |pair| Some((pair[1] - pair[0]) / usual?));
    (1..).zip(ratios).filter(|(_, ratio)| (ratio - 1.0).abs() > EVEN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_brought_to_one_clock_in_each_calendar() {
        let time = |units: &str, calendar: &str| Coordinate {
            values: vec![0.0, 6.0],
            attributes: Attributes::from_iter([("units".into(), units.into()), ("calendar".into(), calendar.into())]),
            ..Coordinate::default()
        };
        // The days between the two dates, by cftime.
        for (calendar, days) in [
            ("standard", 36_584.0),
            ("noleap", 36_559.0),
            ("360_day", 36_060.0),
            ("julian", 36_585.0),
            ("all_leap", 36_660.0),
        ] {
            let values =
                time("hours since 2000-03-01T12:00:00Z", calendar).values_like(&time("days since 1900-1-1", calendar));
            assert_eq!(values, [days + 0.5, days + 0.75], "{calendar}");
        }
    }
}

//! From values to colours, by way of a byte, so that pictures and the page show the same.

use std::sync::LazyLock;

use serde::Serialize;

/// Shades below this are values. It is a missing cell, and the next is one that has blown up.
const LEVELS: u8 = 254;
const MISSING: [u8; 3] = [200, 200, 200];
const BLOWN_UP: [u8; 3] = [0, 255, 0];

/// Each is perceptually uniform.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Map {
    Diverging,
    Viridis,
    Magma,
}

impl Map {
    pub const ALL: [Self; 3] = [Self::Diverging, Self::Viridis, Self::Magma];

    /// The colour of each shade.
    pub fn palette(self) -> &'static [[u8; 3]] {
        static PALETTES: LazyLock<[Vec<[u8; 3]>; 3]> = LazyLock::new(|| {
            Map::ALL.map(|map| {
                let colour = |shade: u8| map.colour(f64::from(shade) / f64::from(LEVELS - 1));
                (0..LEVELS).map(colour).chain([MISSING, BLOWN_UP]).collect()
            })
        });
        &PALETTES[self as usize]
    }

    fn colour(self, share: f64) -> [u8; 3] {
        match self {
            Self::Viridis => colorous::VIRIDIS.eval_continuous(share).into_array(),
            Self::Magma => colorous::MAGMA.eval_continuous(share).into_array(),
            // Straight lines in Oklab, from nearly white to a blue and a red that are equally dark.
            Self::Diverging => {
                let (size, [a, b]) =
                    ((2.0 * share - 1.0).abs(), if share < 0.5 { [-0.03, -0.13] } else { [0.14, 0.07] });
                from_oklab([0.98 - 0.55 * size, a * size, b * size])
            }
        }
    }
}

/// With Ottosson's matrices.
fn from_oklab([lightness, a, b]: [f64; 3]) -> [u8; 3] {
    let cones = [[0.3963, 0.2158], [-0.1056, -0.0639], [-0.0895, -1.2915]]
        .map(|[by_a, by_b]| (lightness + by_a * a + by_b * b).powi(3));
    [[4.0767, -3.3077, 0.2310], [-1.2684, 2.6098, -0.3413], [-0.0042, -0.7034, 1.7076]].map(|row| {
        let linear: f64 = row.iter().zip(cones).map(|(weight, cone)| weight * cone).sum();
        (255.0 * if linear < 0.003_130_8 { 12.92 * linear } else { 1.055 * linear.powf(1.0 / 2.4) - 0.055 }).round()
            as u8
    })
}

#[derive(Clone, Copy, Serialize)]
pub struct Scale {
    pub low: f32,
    pub high: f32,
    pub map: Map,
}

impl Scale {
    /// Centred on zero where the values lie to both sides of it.
    pub fn of_field(values: &[f32]) -> Self {
        let (low, high) =
            values.iter().fold((f32::MAX, f32::MIN), |(low, high), &value| (low.min(value), high.max(value)));
        let reach = high.max(-low);
        if high.min(-low) > 0.2 * reach {
            Self { low: -reach, high: reach, map: Map::Diverging }
        } else {
            Self { low, high, map: Map::Viridis }
        }
    }

    pub fn shade(&self, value: f32) -> u8 {
        match value {
            _ if value.is_nan() => LEVELS,
            _ if value.is_infinite() => LEVELS + 1,
            _ => Self::shade_at((value - self.low) / (self.high - self.low).max(f32::MIN_POSITIVE)),
        }
    }

    /// Of the way from low to high.
    pub fn shade_at(share: f32) -> u8 {
        (share.clamp(0.0, 1.0) * f32::from(LEVELS - 1) + 0.5) as u8
    }
}

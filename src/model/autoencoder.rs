//! The autoencoder: levels of residual and spectral blocks, each on half the grid of the one before.
//!
//! The paper's style changes level with strided and upsampling convolutions. The compact one folds
//! cells into channels and back, starts its residual branches at zero, and has no norm on the main path.

use anyhow::{Result, ensure};

use super::FieldShape;
use crate::config::{Attention, Autoencoder, Levels, Style, Variant};
use crate::grid::{Grid, three_axes};
use crate::nn::{Builder, ConvSpec, Layer};
use crate::ops::Activation::Silu;

/// Groups of the paper's last norm.
const HEAD_GROUPS: usize = 8;

/// Modes of the spectral blocks that a variant adds where the settings have none, on the two finest levels.
const VARIANT_MODES: usize = 6;

/// The encoder, the shape of the latent, and the decoder.
pub fn build(builder: &mut Builder, settings: &Autoencoder) -> Result<(Layer, FieldShape, Layer)> {
    let (grid, channels) = (builder.grid.clone(), builder.channels);
    let patch = settings.patch.per_axis(grid.dims(), "autoencoder.patch")?;
    builder.enter("encoder");
    let factors = factors(settings, &grid)?;
    let padded = grid.shape.iter().zip(&factors).map(|(len, &factor)| len.next_multiple_of(factor));
    let pad = builder.resize(&Grid { shape: padded.collect(), ..grid.clone() });
    let mut learned = Layer::rounded(vec![builder.fold(&patch), encoder(builder, settings)?]);
    if settings.means {
        builder.channels += channels;
        learned = Layer::WithMeans(three_axes(&factors, 1), Box::new(learned));
    }
    let encoder = Layer::Sequence(vec![pad, learned]);
    let latent = FieldShape { grid: builder.grid.clone(), channels: builder.channels, context: 0 };

    builder.enter("decoder");
    let patch_values = channels * patch.iter().product::<usize>();
    let decoder = vec![decoder(builder, settings, patch_values)?, builder.unfold(&patch), builder.resize(&grid)];
    Ok((encoder, latent, Layer::rounded(decoder)))
}

/// The cells in a latent cell, along each axis. A grid that is not a whole number of those is padded.
pub fn factors(settings: &Autoencoder, grid: &Grid) -> Result<Vec<usize>> {
    let (patch, levels) = (settings.patch.per_axis(grid.dims(), "autoencoder.patch")?, settings.encoder.widths.len());
    let axes = grid.shape.iter().zip(patch).map(|(&len, patch)| {
        let factor = patch << (levels - 1);
        ensure!(
            factor <= len,
            "autoencoder.patch and {levels} levels shrink an axis {factor} times, but one of the {grid} grid has {len} cells; use a smaller autoencoder.patch, or fewer entries in autoencoder.encoder.widths"
        );
        Ok(factor) });
    axes.collect()
}

fn encoder(builder: &mut Builder, settings: &Autoencoder) -> Result<Layer> {
    let (widths, halves) = (&settings.encoder.widths, vec![2; builder.grid.dims()]);
    let mut layers = Vec::new();
    for (level, &width) in widths.iter().enumerate() {
        layers.extend(match (settings.style, level) {
            (Style::Paper, 0) => vec![
                builder.conv(ConvSpec::outer(width, 1)),
                builder.activate(Silu),
                builder.conv(ConvSpec::new(width, 3)),
            ],
            (Style::Paper, _) => vec![builder.conv(ConvSpec { stride: 2, ..ConvSpec::new(builder.channels, 3) })],
            (Style::Compact, 0) => vec![builder.conv(ConvSpec::outer(width, 3))],
            (Style::Compact, _) => vec![builder.fold(&halves), builder.conv(ConvSpec::new(width, 1))],
        });
        layers.extend(blocks(builder, settings, &settings.encoder, level, "autoencoder.encoder.modes")?);
    }
    layers.extend(match settings.style {
        Style::Paper => vec![
            builder.conv(ConvSpec::new(builder.channels, 3)),
            builder.norm(settings.groups, Silu),
            builder.conv(ConvSpec::outer(settings.latent_channels, 1)),
        ],
        Style::Compact => vec![builder.conv(ConvSpec::outer(settings.latent_channels, 3))],
    });
    Ok(Layer::sequence(layers))
}

fn decoder(builder: &mut Builder, settings: &Autoencoder, outputs: usize) -> Result<Layer> {
    let (widths, halves) = (&settings.decoder.widths, vec![2; builder.grid.dims()]);
    let (compact, coarsest) = (settings.style == Style::Compact, widths.len() - 1);
    let bottleneck = if settings.bottleneck_blocks > 0 { settings.encoder.widths[coarsest] } else { widths[coarsest] };
    let mut layers = vec![builder.conv(ConvSpec::outer(bottleneck, if compact { 3 } else { 1 }))];
    let before_attention = settings.bottleneck_blocks.min(1);
    layers.extend((0..before_attention).map(|_| builder.residual_block(bottleneck, settings.groups, compact)));
    layers.extend(match (settings.variant, settings.attention, builder.grid.dims()) {
        (Some(Variant::Base), ..) | (None, Attention::None, _) => None,
        (_, Attention::Softmax, _) | (_, Attention::None, 2) => Some(builder.attention_block()),
        _ => Some(builder.factorized_attention_block()),
    });
    layers.extend(
        (before_attention..settings.bottleneck_blocks)
            .map(|_| builder.residual_block(bottleneck, settings.groups, compact)),
    );

    for (level, &width) in widths.iter().enumerate().rev() {
        layers.extend(match settings.style {
            _ if level == coarsest => Vec::new(),
            Style::Paper => vec![builder.conv(ConvSpec { upsample: 2, ..ConvSpec::new(builder.channels, 3) })],
            Style::Compact => vec![builder.conv(ConvSpec::new(width << halves.len(), 1)), builder.unfold(&halves)],
        });
        layers.extend(blocks(builder, settings, &settings.decoder, level, "autoencoder.decoder.modes")?);
    }
    layers.extend(match settings.style {
        Style::Paper => vec![builder.norm(HEAD_GROUPS, Silu), builder.conv(ConvSpec::outer(outputs, 1))],
        Style::Compact => vec![builder.conv(ConvSpec::outer(outputs, 3))],
    });
    Ok(Layer::sequence(layers))
}

/// One level's blocks, which leave the field at the level's width.
fn blocks(
    builder: &mut Builder,
    settings: &Autoencoder,
    side: &Levels,
    level: usize,
    modes_key: &str,
) -> Result<Vec<Layer>> {
    let (width, zero) = (side.widths[level], settings.style == Style::Compact);
    let count = side.blocks.expand(side.widths.len(), "blocks", "levels")?[level];
    let mut layers: Vec<_> = (0..count).map(|_| builder.residual_block(width, settings.groups, zero)).collect();
    if builder.channels != width {
        layers.push(builder.conv(ConvSpec::new(width, 1)));
    }
    let modes = match settings.variant {
        Some(Variant::Base | Variant::CoarseAttn) => 0,
        Some(_) if side.modes.is_empty() && level < 2 => {
            builder.grid.shape.iter().fold(VARIANT_MODES, |modes, len| modes.min(len / 2).max(1))
        }
        _ => side.modes.get(level).copied().unwrap_or(0),
    };
    if modes > 0 {
        layers.push(match settings.variant {
            Some(Variant::Res) => builder.residual_block(width, settings.groups, zero),
            _ => builder.spectral_block(&vec![modes; builder.grid.dims()], modes_key)?,
        });
    }
    Ok(layers)
}

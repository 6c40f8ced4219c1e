//! An emulator as three ONNX files, which take and give fields in physical units.

mod field;
mod graph;
mod layers;

use serde_json::json;

use self::field::Field;
use self::graph::{FLOAT, Graph};
use self::layers::Translator;
use crate::config::Strategy;
use crate::data::{Layout, Normalisation};
use crate::model::{Model, Part};
use crate::run::DataRecord;

/// Protocol buffers end at 2 GB.
pub const MOST_PARAMETERS: usize = 500_000_000;

/// The names and the contents of the files, for one model, or for an autoencoder and a propagator of its `latents`.
pub fn onnx(models: &[Model], latents: Option<&Normalisation>, data: &DataRecord) -> [(&'static str, Vec<u8>); 3] {
    let (ends, stepper) = (Translator::new(&models[0]), Translator::new(&models[models.len() - 1]));
    // Any other model steps the normalised field itself.
    let (network, combined) = (&models[0].network, models[0].network.strategy == Strategy::Combined);
    let is_latent = latents.is_some() || combined;
    let state = if is_latent { &network.latent } else { &network.input };
    let Layout { fields, statics, parameters, time_step, .. } = &data.layout;
    let metadata = [
        ("fields", json!(fields)),
        ("static", json!(statics)),
        ("parameters", json!(parameters)),
        ("time_step", json!(time_step)),
    ]
    .map(|(key, value)| (key, value.to_string()));
    let file = |name: &'static str, output: &str, build: &dyn Fn(&Graph) -> Field| {
        let graph = Graph::default();
        let result = build(&graph);
        let shape = [&[result.channels], &result.shape[..]].concat();
        result.channels_first();
        (name, graph.finish(name, output, &shape, &metadata))
    };
    [
        file("encoder", "latent", &|graph| {
            let x = normalised_input(graph, data);
            let x = if is_latent { ends.part(Part::Encoder, &x) } else { x };
            latents.iter().fold(x, |x, latents| x.by_each("Sub", &latents.mean).by_each("Mul", &latents.gain()))
        }),
        file("propagator", "next_latent", &|graph| {
            let x = Field::input(graph, "latent", &state.grid.shape, state.channels);
            if combined { stepper.part(Part::Stepper, &x) } else { stepper.forward(&x) }
        }),
        file("decoder", "fields", &|graph| {
            let x = Field::input(graph, "latent", &state.grid.shape, state.channels);
            let x =
                latents.iter().fold(x, |x, latents| x.by_each("Mul", &latents.deviation).by_each("Add", &latents.mean));
            let y = if is_latent { ends.part(Part::Decoder, &x) } else { x }.narrow(0, fields.len());
            let [coarse, fine] = means(data).map(|means| means[..fields.len()].to_vec());
            y.by_each("Mul", &data.normalisation.deviation[..fields.len()])
                .by_each("Add", &fine)
                .by_each("Add", &coarse)
        }),
    ]
}

/// Of each stored channel, as a float32 and what that leaves, so that a large mean costs no digits.
fn means(data: &DataRecord) -> [Vec<f64>; 2] {
    let exact = data
        .normalisation
        .mean
        .iter()
        .enumerate()
        .map(|(channel, mean)| mean + data.origins.get(channel).unwrap_or(&0.0));
    exact.map(|mean| (f64::from(mean as f32), mean - f64::from(mean as f32))).unzip().into()
}

/// As `Scaling::input`: the fields, their masks, the static fields and the parameters.
fn normalised_input<'a>(graph: &'a Graph, data: &DataRecord) -> Field<'a> {
    let (layout, [coarse, fine]) = (&data.layout, means(data));
    let (fields, statics, parameters) = (layout.channels(), layout.statics.len(), layout.parameters.len());
    let mut stored = Field::input(graph, "fields", &layout.grid.shape, fields);
    if statics > 0 {
        stored = stored.join(&Field::input(graph, "static", &layout.grid.shape, statics));
    }
    let missing = graph.op("IsNaN", &[&stored.name]);
    let scaled = stored.by_each("Sub", &coarse).by_each("Sub", &fine).by_each("Mul", &data.normalisation.gain());
    let mut input = stored.with(graph.op("Where", &[&missing, &graph.scalar(0.0), &scaled.name]));
    if data.context.masked {
        let masks = stored.with(graph.cast(&graph.op("Not", &[&missing]), FLOAT)).narrow(0, fields);
        let masked = input.narrow(0, fields).join(&masks);
        input = if statics > 0 { masked.join(&input.narrow(fields, statics)) } else { masked };
    }
    let given = (parameters > 0).then(|| graph.input("parameters", &[parameters]));
    for (index, given) in (0..parameters).zip(given.iter().cycle()) {
        let (scale, value) = (data.context.scale(index), graph.narrow(given, 1, index, 1));
        let by = |op: &str, x: &String, constant: f64| graph.op(op, &[x, &graph.scalar(constant as f32)]);
        let warped = if scale.logarithmic {
            let ratio = by("Div", &value, scale.low);
            graph.op("Add", &[&graph.op("Log", &[&by("Max", &ratio, 1.0)]), &by("Sub", &by("Min", &ratio, 1.0), 1.0)])
        } else {
            by("Sub", &value, scale.low)
        };
        let scaled = by("Add", &by("Mul", &warped, scale.gain), scale.offset);
        input = input.join_spread(&graph.reshape(&scaled, &vec![1; layout.grid.dims() + 1]), 1);
    }
    input
}

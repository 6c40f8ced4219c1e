//! A stage's log, as CSV and as TensorBoard's events.

use prost::Message;

use super::{History, LogRow};

pub fn csv(history: &History) -> String {
    let rows = history.log.iter().map(|LogRow { step, seconds, learning_rate, loss, validation }| {
        let validation = validation.map(|value| format!("{value:e}")).unwrap_or_default();
        format!("{step},{seconds:.2},{learning_rate:e},{loss:e},{validation}\n")
    });
    String::from("step,seconds,learning_rate,loss,validation_rel_l2\n") + &rows.collect::<String>()
}

#[derive(Message)]
struct Event {
    #[prost(double, tag = 1)]
    wall_time: f64,
    #[prost(uint64, tag = 2)]
    step: u64,
    #[prost(string, optional, tag = 3)]
    file_version: Option<String>,
    #[prost(message, optional, tag = 5)]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = 1)]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = 1)]
    tag: String,
    #[prost(float, optional, tag = 2)]
    value: Option<f32>,
}

/// A longer log gives the same bytes and then more, so that a reader can follow the file as it grows.
pub fn events(history: &History) -> Vec<u8> {
    let first = Event { wall_time: history.began, file_version: Some("brain.Event:2".into()), ..Event::default() };
    let rows = history.log.iter().map(|row| {
        let scalars = [
            ("loss", Some(row.loss)),
            ("learning_rate", Some(row.learning_rate)),
            ("validation_rel_l2", row.validation),
        ];
        let values =
            scalars.into_iter().filter_map(|(tag, value)| Some(Scalar { tag: tag.into(), value: Some(value? as f32) }));
        Event {
            wall_time: history.began + row.seconds,
            step: row.step as u64,
            file_version: None,
            summary: Some(Summary { values: values.collect() }),
        }
    });
    let checked = |bytes: &[u8]| {
        [bytes, &crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()].concat()
    };
    let record =
        |event: Event| [checked(&(event.encoded_len() as u64).to_le_bytes()), checked(&event.encode_to_vec())].concat();
    [first].into_iter().chain(rows).flat_map(record).collect()
}

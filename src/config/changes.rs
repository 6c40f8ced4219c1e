//! Settings as flat lists of dotted keys, and the differences between two of them.

use serde_json::Value;

/// Every value that is not a table, with its dotted key.
pub fn leaves(value: &Value) -> Vec<(String, &Value)> {
    let Value::Object(table) = value else { return Vec::new() };
    let entries = table.iter().flat_map(|(key, value)| match value {
        Value::Object(_) => leaves(value).into_iter().map(|(inner, value)| (format!("{key}.{inner}"), value)).collect(),
        _ => vec![(key.clone(), value)],
    });
    entries.collect()
}

/// What differs, as "key: old -> new" on indented lines, or nothing if the two are the same.
pub fn changes(old: &Value, new: &Value) -> Option<String> {
    let (old, new) = (leaves(old), leaves(new));
    let show = |entries: &[(String, &Value)], key: &str| match entries.iter().find(|entry| entry.0 == key) {
        None | Some((_, Value::Null)) => "unset".to_owned(),
        Some((_, value)) => value.to_string(),
    };
    let added = new.iter().filter(|(key, _)| old.iter().all(|(known, _)| known != key));
    let differences = old.iter().chain(added).map(|(key, _)| (key, show(&old, key), show(&new, key)));
    let lines: Vec<_> = differences
        .filter(|(_, old, new)| old != new)
        .map(|(key, old, new)| format!("  {key}: {old} -> {new}"))
        .collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

//! What the user wrote, in a file, a preset or `--set`, laid over the defaults.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::changes::leaves;
use super::{Config, Generate, Late, Problem};

const PRESETS: [(&str, &str); 5] = [
    ("ns2d", include_str!("../../configs/ns2d.toml")),
    ("ns2d-quick", include_str!("../../configs/ns2d-quick.toml")),
    ("ns2d-paper", include_str!("../../configs/ns2d-paper.toml")),
    ("smoke3d-quick", include_str!("../../configs/smoke3d-quick.toml")),
    ("smoke3d-paper", include_str!("../../configs/smoke3d-paper.toml")),
];

/// Lists of names, which people also write without the brackets.
const NAME_LISTS: [&str; 3] = ["data.fields", "data.static", "data.parameters"];

/// The time for both stages, which stands for a budget in each.
const BUDGET: &str = "minutes";
const AUTOENCODER_SHARE: f64 = 0.125;

/// One `KEY=VALUE`.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub key: String,
    value: Value,
}

impl FromStr for Assignment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, text) = text.split_once('=').ok_or("write it as KEY=VALUE, such as seed=1")?;
        Ok(Self { key: key.trim().to_owned(), value: parse_value(text.trim()) })
    }
}

/// A TOML value, or else bare words, since the shell has usually eaten the quotes.
fn parse_value(text: &str) -> Value {
    match (toml::Value::from_str(text), text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'))) {
        (Ok(toml::Value::Datetime(_)), _) | (Err(_), None) => text.into(),
        (Ok(value), _) => serde_json::to_value(value).unwrap_or_default(),
        (Err(_), Some(items)) => items.split(',').map(|item| parse_value(item.trim())).collect(),
    }
}

/// Assignments in order of rising priority.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// What the default run folder and data file are called.
    pub name: String,
    assignments: Vec<Assignment>,
}

impl Overrides {
    /// Reads `CONFIG`: a preset's name, a TOML file, or a data source.
    pub fn load(config: &Path, sets: &[Assignment]) -> Result<Self> {
        // A pattern is called after what is left of it, or else after its folder.
        let mut stems = config
            .ancestors()
            .filter_map(Path::file_stem)
            .map(|stem| stem.to_string_lossy().replace(['*', '?', '[', ']'], ""));
        let name = stems.find(|stem| stem.contains(char::is_alphanumeric)).unwrap_or("data".into());
        let mut overrides = Self { name, assignments: Vec::new() };
        if let Some((_, text)) = PRESETS.iter().find(|(name, _)| config == Path::new(name)) {
            overrides.add_toml(text)?;
        } else if config.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            let text = std::fs::read_to_string(config)
                .with_context(|| format!("cannot read {} as UTF-8 text", config.display()))?;
            overrides.add_toml(&text).with_context(|| format!("in {}", config.display()))?;
        } else if config.exists() || config.extension().is_some() || config.to_string_lossy().contains(['*', '?', '['])
        {
            let value = config.to_str().context("the data's path must be valid Unicode")?.into();
            overrides.add(vec![Assignment { key: "data.path".into(), value }])?;
        } else {
            bail!(
                "{} is neither a file nor a preset; the presets are {}",
                config.display(),
                PRESETS.map(|(name, _)| name).join(", ")
            );
        }
        overrides.add(sets.to_vec())?;
        Ok(overrides)
    }

    fn add_toml(&mut self, text: &str) -> Result<()> {
        // A whole config, as a run stores it, means what it did then, whatever has been added to the settings since.
        if let Ok(whole) = toml::from_str::<Config>(text) {
            self.add(assignments(&serde_json::to_value(toml::Table::try_from(whole)?)?))?;
        }
        self.add(assignments(&serde_json::to_value(toml::Table::from_str(text)?)?))
    }

    /// Adds a layer of assignments over the earlier ones.
    pub fn add(&mut self, layer: Vec<Assignment>) -> Result<()> {
        let generate = Some(Generate { late: Some(Late::default()), ..Generate::of(Problem::Ns2d) });
        let everything = serde_json::to_value(Config { generate, ..Config::placeholder("") })?;
        let known: Vec<String> = leaves(&everything).into_iter().map(|(key, _)| key).chain([BUDGET.into()]).collect();
        // A value may be an inline table, whose keys are checked like any others.
        let layer: Vec<_> = layer
            .into_iter()
            .flat_map(|Assignment { key, value }| assignments(&Value::from_iter([(key, value)])))
            .collect();
        for Assignment { key, value } in &layer {
            ensure!(known.contains(key), "unknown setting `{key}`; did you mean `{}`?", nearest(key, &known));
            ensure!(!value.is_null(), "{key} must be a finite number");
            if let Some(other) = rival(key) {
                ensure!(
                    layer.iter().all(|set| set.key != other),
                    "both {key} and {other} are set; a budget is one or the other"
                );
            }
        }
        // The stages' own budgets come after, and so overrule it.
        let (whole, others): (Vec<_>, Vec<_>) = layer.into_iter().partition(|set| set.key == BUDGET);
        for Assignment { value, .. } in whole {
            let minutes = value.as_f64().with_context(|| format!("{BUDGET} must be a number"))?;
            let shares = [("autoencoder", AUTOENCODER_SHARE), ("propagator", 1.0 - AUTOENCODER_SHARE)];
            self.assignments.extend(shares.map(|(stage, share)| Assignment {
                key: format!("{stage}.train.minutes"),
                value: (share * minutes).into(),
            }));
        }
        self.assignments.extend(others);
        Ok(())
    }

    pub fn apply_to(&self, defaults: &Config) -> Result<Config> {
        let mut defaults = defaults.clone();
        if self.assignments.iter().any(|set| set.key.starts_with("generate.")) {
            // A problem that is misspelt is reported with the other settings.
            let named = self.assignments.iter().rfind(|set| set.key == "generate.problem");
            let problem = named.and_then(|set| serde_json::from_value(set.value.clone()).ok()).unwrap_or_default();
            defaults.generate.get_or_insert_with(|| Generate::of(problem));
        }
        let mut merged = serde_json::to_value(defaults).context("paths must be valid Unicode")?;
        for Assignment { key, value } in &self.assignments {
            let slot = entry(&mut merged, key);
            *slot = match value {
                Value::Number(number) if slot.is_string() => number.to_string().into(),
                Value::String(names) if NAME_LISTS.contains(&key.as_str()) => names.split(',').map(str::trim).collect(),
                _ => whole_numbers_as_integers(value),
            };
            if let Some(other) = rival(key) {
                *entry(&mut merged, &other) = Value::Null;
            }
        }
        let config: Config = serde_path_to_error::deserialize(merged).map_err(|error| {
            let problem = error
                .inner()
                .to_string()
                .replace("usize", "a whole number, not negative")
                .replace("u64", "a whole number, not negative");
            anyhow!(
                "{}: {}",
                error.path(),
                problem.replace("f64", "a number").replace("variant", "value").replace("a sequence", "a list")
            )
        })?;
        config.check_limits()?;
        Ok(config)
    }
}

fn assignments(table: &Value) -> Vec<Assignment> {
    leaves(table).into_iter().map(|(key, value)| Assignment { key, value: value.clone() }).collect()
}

fn entry<'a>(table: &'a mut Value, key: &str) -> &'a mut Value {
    key.split('.').fold(table, |table, part| &mut table[part])
}

/// The other way to state a budget.
fn rival(key: &str) -> Option<String> {
    match key.rsplit_once('.')? {
        (section, "steps") => Some(format!("{section}.minutes")),
        (section, "minutes") => Some(format!("{section}.steps")),
        _ => None,
    }
}

/// So that `1e5` is a number of steps.
fn whole_numbers_as_integers(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(whole_numbers_as_integers).collect(),
        _ => value
            .as_f64()
            .filter(|number| value.is_f64() && number.fract() == 0.0 && number.abs() < 1e15)
            .map_or_else(|| value.clone(), |number| (number as i64).into()),
    }
}

fn nearest<'a>(key: &str, known: &'a [String]) -> &'a str {
    let last = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    // The last part counts twice, so that a key in the wrong section is found.
    let likeness = |candidate: &String| {
        strsim::normalized_damerau_levenshtein(key, candidate)
            + strsim::normalized_damerau_levenshtein(&last(key), &last(candidate))
    };
    known.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).map_or("", String::as_str)
}

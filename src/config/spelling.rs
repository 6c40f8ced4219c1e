//! Settings that are not spelt as their types are.

use std::str::FromStr;

use serde_json::Value;

use super::{Attention, DeviceChoice};

impl TryFrom<String> for DeviceChoice {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "wgpu" => Ok(Self::Wgpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => (other.strip_prefix("cuda:").and_then(|index| usize::from_str(index).ok()).map(Self::Cuda))
                .ok_or_else(|| format!("{name:?} is not a device; use auto, cpu, cuda, cuda:N or wgpu")),
        }
    }
}

impl From<DeviceChoice> for String {
    fn from(choice: DeviceChoice) -> Self {
        match choice {
            DeviceChoice::Auto => "auto".into(),
            DeviceChoice::Cpu => "cpu".into(),
            DeviceChoice::Cuda(index) => format!("cuda:{index}"),
            DeviceChoice::Wgpu => "wgpu".into(),
        }
    }
}

impl TryFrom<Value> for Attention {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let mut kinds = [Self::None, Self::Softmax, Self::Factorized].into_iter();
        kinds
            .find(|&kind| Value::from(kind) == value)
            .ok_or_else(|| format!("{value} is not true, false or \"factorized\""))
    }
}

impl From<Attention> for Value {
    fn from(attention: Attention) -> Self {
        match attention {
            Attention::None => false.into(),
            Attention::Softmax => true.into(),
            Attention::Factorized => "factorized".into(),
        }
    }
}

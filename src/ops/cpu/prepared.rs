//! Weights in the forms that kernels read, kept until the weights change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::Buffer;

/// Values that a store keeps. In training a form lasts one step, and is worth keeping only while it is in cache.
const ROOM_IN_TRAINING: usize = 1 << 22;
const ROOM: usize = 1 << 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Packed,
    /// For the input gradient of one phase of a stride.
    Transposed(usize),
    Winograd,
    WinogradTurned,
}

/// Of a whole store, by where each weight starts.
#[derive(Clone, Debug, Default)]
pub struct PreparedStore(Arc<Mutex<Forms>>);

type Forms = HashMap<(usize, Form), Arc<Buffer>>;

/// The forms of one weight.
#[derive(Clone, Copy)]
pub struct Prepared<'a> {
    pub store: &'a PreparedStore,
    pub start: usize,
    pub training: bool,
}

impl Prepared<'_> {
    pub fn get(self, form: Form, make: impl FnOnce() -> Buffer) -> Arc<Buffer> {
        let forms = || self.store.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(kept) = forms().get(&(self.start, form)) {
            return kept.clone();
        }
        let (made, mut forms) = (Arc::new(make()), forms());
        let kept: usize = forms.values().map(|kept| kept.len()).sum();
        if kept + made.len() <= if self.training { ROOM_IN_TRAINING } else { ROOM } {
            forms.insert((self.start, form), made.clone());
        }
        made
    }
}

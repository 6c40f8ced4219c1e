//! Memory for kernels: aligned to cache lines, and recycled so that it is neither cleared nor faulted in again.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use burn::Tensor;
use burn::backend::Flex;
use burn::backend::flex::{FlexTensor, Layout};
use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes, DType, Shape};

use super::simd::LANES;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; LANES]);

/// Dropped allocations, by length.
type Idle = BTreeMap<usize, Vec<Vec<CacheLine>>>;

/// Each thread has its own, so that they do not wait for each other, and gets back what its cache may still hold.
static IDLE: [Mutex<Idle>; 128] = [const { Mutex::new(BTreeMap::new()) }; _];

fn idle(thread: usize) -> MutexGuard<'static, Idle> {
    IDLE[thread % IDLE.len()].lock().unwrap_or_else(PoisonError::into_inner)
}

/// Frees the memory kept for reuse. Call it when the shapes in use are about to change.
pub fn release_idle_buffers() {
    (0..IDLE.len()).for_each(|thread| idle(thread).clear());
}

pub struct Buffer {
    lines: Vec<CacheLine>,
    len: usize,
    thread: usize,
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} floats", self.len)
    }
}

impl Buffer {
    /// `len` floats of any value.
    pub fn dirty(len: usize) -> Self {
        let (count, thread) = (len.div_ceil(LANES), rayon::current_thread_index().unwrap_or(0));
        let recycled = idle(thread).get_mut(&count).and_then(Vec::pop);
        let mut buffer = Self { lines: recycled.unwrap_or_else(|| bytemuck::zeroed_vec(count)), len, thread };
        if cfg!(test) {
            // So that a kernel that leaves a value unwritten fails its test.
            buffer.fill(f32::NAN);
        }
        buffer
    }

    pub fn zeros(len: usize) -> Self {
        let mut buffer = Self::dirty(len);
        buffer.fill(0.0);
        buffer
    }

    pub fn copy_of(values: &[f32]) -> Self {
        let mut buffer = Self::dirty(values.len());
        buffer.copy_from_slice(values);
        buffer
    }

    pub fn into_tensor(self, shape: impl Into<Shape>) -> FlexTensor {
        let len = size_of_val(&*self);
        // SAFETY: the controller's memory is initialised and `len` bytes long.
        let bytes = unsafe { Bytes::from_controller(Box::new(self), len) };
        FlexTensor::new(bytes, Layout::contiguous(shape.into()), DType::F32)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let lines = std::mem::take(&mut self.lines);
        idle(self.thread).entry(lines.len()).or_default().push(lines);
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.lines)[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.len]
    }
}

impl AllocationController for Buffer {
    fn alloc_align(&self) -> usize {
        align_of::<f32>()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Other
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        // SAFETY: the same memory, for the same lifetime, as bytes.
        Ok(unsafe { std::slice::from_raw_parts(self.as_ptr().cast(), size_of_val(&**self)) })
    }

    unsafe fn memory_mut(&mut self, _: AccessPolicy) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        // SAFETY: as above. The caller promises to write initialised bytes only, and any four are a float.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr().cast(), size_of_val(&**self)) })
    }
}

/// Changes a tensor's values in place, or those of a copy if another tensor shares them.
pub fn edit<T>(tensor: &mut Tensor<1>, change: impl FnOnce(&mut [f32]) -> T) -> T {
    let mut result = None;
    tensor.inplace(|tensor| {
        let mut tensor = tensor.try_into_primitive::<Flex>().expect("operands are on one device");
        let (start, end) = tensor.layout().contiguous_offsets().expect("operands are contiguous");
        result = Some(change(&mut tensor.storage_mut()[start..end]));
        Tensor::from_primitive::<Flex>(tensor)
    });
    result.expect("the change was made")
}

pub fn floats(tensor: &FlexTensor) -> &[f32] {
    tensor.as_slice().expect("operands are contiguous f32")
}

/// An output whose parts belong to different tasks, in a pattern that `chunks_mut` cannot express.
pub struct Interleaved<'a> {
    start: *mut f32,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the only access is `part`, whose callers keep threads apart.
unsafe impl Sync for Interleaved<'_> {}

impl<'a> Interleaved<'a> {
    pub fn new(values: &'a mut [f32]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other part that is in use may overlap this one.
    #[inline(always)]
    pub unsafe fn part(&self, offset: usize, len: usize) -> &'a mut [f32] {
        assert!(offset + len <= self.len);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), len) }
    }
}

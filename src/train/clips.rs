//! Clips of any lengths, whose frames are numbered straight through.

use rand::RngExt;

use crate::data::{Clip, FrameId};
use crate::random::Random;

#[derive(Clone)]
pub struct Numbering {
    pub clips: Vec<Clip>,
    /// Of each clip's first frame, and then of all frames.
    firsts: Vec<usize>,
}

impl Numbering {
    pub fn new(clips: &[Clip]) -> Self {
        let ends = clips.iter().scan(0, |end, clip| {
            *end += clip.frames;
            Some(*end)
        });
        Self { clips: clips.into(), firsts: std::iter::once(0).chain(ends).collect() }
    }

    pub fn frames(&self) -> usize {
        self.firsts[self.clips.len()]
    }

    /// A frame's clip, and its place there.
    fn locate(&self, frame: usize) -> (Clip, usize) {
        let clip = self.firsts.partition_point(|&first| first <= frame) - 1;
        (self.clips[clip], frame - self.firsts[clip])
    }

    pub fn id(&self, frame: usize) -> FrameId {
        let (clip, step) = self.locate(frame);
        clip.at(step)
    }

    /// Any frame that has `ahead` more in its clip, each with the same chance. There must be one.
    pub fn draw(&self, ahead: usize, random: &mut Random) -> usize {
        loop {
            let frame = random.random_range(0..self.frames());
            let (clip, step) = self.locate(frame);
            if step + ahead < clip.frames {
                return frame;
            }
        }
    }
}

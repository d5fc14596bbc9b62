//! The fuzzer's input, read as choices. Past its end it is zeros, and a zero makes the plainest choice.

/// Where arithmetic goes wrong. Cut to a narrower type, they are that one's edges too.
const EDGES: [u64; 10] =
    [255, 256, 65_535, i32::MAX as u64, 1 << 31, u32::MAX as u64, 1 << 55, i64::MAX as u64, 1 << 63, u64::MAX];

pub struct Tape<'a>(pub &'a [u8]);

impl<'a> Tape<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// Up to `most` bytes as they come.
    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let length = self.below(most + 1).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }

    /// 0 if `end` is.
    pub fn below(&mut self, end: usize) -> usize {
        let digits = if end > 256 { 3 } else { 1 };
        (0..digits).fold(0, |number, _| number << 8 | usize::from(self.byte())) % end.max(1)
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    pub fn flag(&mut self) -> bool {
        self.one_in(2)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Mostly a small one.
    pub fn number(&mut self) -> u64 {
        match self.below(8) {
            0..4 => self.below(6) as u64,
            4 | 5 => self.pick(&[10, 200, 1_000, 60_000]),
            6 => self.pick(&EDGES),
            _ => (0..8).fold(0, |number, _| number << 8 | u64::from(self.byte())),
        }
    }

    /// Changes a few bytes, and leaves the length as it is.
    pub fn overwrite(&mut self, bytes: &mut [u8]) {
        let start = self.below(bytes.len());
        let place = &mut bytes[start..];
        let Some(&old) = place.first() else { return };
        let new = match self.below(6) {
            0 => vec![old ^ 1 << self.below(8)],
            1 => vec![old.wrapping_add(self.pick(&[1, 2, 254, 255]))],
            2 => vec![self.byte()],
            3 => (self.number() as u32).to_be_bytes().into(),
            4 => self.number().to_le_bytes().into(),
            _ => self.bytes(16).into(),
        };
        place.iter_mut().zip(new).for_each(|(old, new)| *old = new);
    }

    /// Like `overwrite`, but it may also add bytes or take some away.
    pub fn mangle(&mut self, bytes: &mut Vec<u8>) {
        let at = self.below(bytes.len() + 1);
        match self.below(8) {
            0..5 => self.overwrite(bytes),
            5 => drop(bytes.splice(at..at, self.bytes(32).iter().copied())),
            6 => drop(bytes.drain(at..bytes.len().min(at + self.below(8)))),
            _ => bytes.truncate(at),
        }
    }
}

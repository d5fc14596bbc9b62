//! A set of sequence numbers or delivery tags, as a sparse bitmap.
//!
//! A range costs one step for 64 numbers, and a single number costs the same however scattered
//! the set is: consumers that take strict turns acknowledge in just such a pattern.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize, Serializer};

const WORD_BITS: u64 = 64;
/// Moving so many words to close a hole or make one costs about as much as finding the place.
const FEW_WORDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Word {
    index: u64,
    bits: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SeqSet {
    /// Sorted by index. Some in the middle may be zero, until those are many.
    #[serde(serialize_with = "serialize_words")]
    words: VecDeque<Word>,
    len: u64,
    /// At least as many as are zero.
    #[serde(skip)]
    zeros: usize,
}

fn serialize_words<S: Serializer>(words: &VecDeque<Word>, output: S) -> Result<S::Ok, S::Error> {
    words.iter().filter(|word| word.bits != 0).collect::<Vec<_>>().serialize(output)
}

impl PartialEq for SeqSet {
    fn eq(&self, other: &Self) -> bool {
        self.runs().eq(other.runs())
    }
}

impl Eq for SeqSet {}

impl SeqSet {
    #[inline]
    pub fn len(&self) -> u64 {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn first(&self) -> Option<u64> {
        self.words.front().map(|word| word.index * WORD_BITS + u64::from(word.bits.trailing_zeros()))
    }

    pub fn first_from(&self, from: u64) -> Option<u64> {
        let word = self.words_in(from..u64::MAX).find(|word| word.bits != 0)?;
        Some(word.index * WORD_BITS + u64::from(word.bits.trailing_zeros()))
    }

    #[inline]
    pub fn contains(&self, number: u64) -> bool {
        self.bits_of(number / WORD_BITS) >> (number % WORD_BITS) & 1 != 0
    }

    #[inline]
    pub fn insert(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        let first = range.start / WORD_BITS;
        for (at, index) in (self.position(first)..).zip(first..(range.end - 1) / WORD_BITS + 1) {
            self.insert_word(at, Word { index, bits: mask(index, &range) });
        }
    }

    pub fn insert_all(&mut self, other: &Self) {
        let follows = other.words.front().zip(self.words.back()).is_none_or(|(first, last)| first.index >= last.index);
        if follows || other.words.len() < FEW_WORDS / 4 {
            return other.words.iter().for_each(|&word| self.insert_word(self.position(word.index), word));
        }
        // The words before `other` stay where they are: there may be millions.
        let mut words: Vec<Word> = self.words.drain(self.position(other.words[0].index)..).collect();
        self.len -= words.iter().map(|word| u64::from(word.bits.count_ones())).sum::<u64>();
        words.extend(&other.words);
        // A stable sort merges two sorted runs in one pass.
        words.sort_by_key(|word| word.index);
        for word in words.into_iter().filter(|word| word.bits != 0) {
            self.insert_word(self.position(word.index), word);
        }
    }

    /// The members within `range`.
    #[must_use]
    pub fn part(&self, range: Range<u64>) -> Self {
        Self::of_words(self.words_in(range))
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        Self::of_words(self.words.iter().map(|&word| Word { bits: word.bits & !other.bits_of(word.index), ..word }))
    }

    /// As few ranges below `end` as cover all members and none of `others`, of which there must be none in common.
    pub fn spans_avoiding(&self, others: &Self, end: u64) -> Vec<Range<u64>> {
        let span_from = |from| self.first_from(from).map(|start| start..others.first_from(start).unwrap_or(end));
        std::iter::successors(span_from(0), |last| span_from(last.end.max(last.start + 1))).collect()
    }

    /// Returns how many of the numbers were in the set.
    #[inline]
    pub fn remove(&mut self, range: Range<u64>) -> u64 {
        let before = self.len;
        let mut at = self.position(range.start / WORD_BITS);
        let mut emptied = at..at;
        while let Some(word) = self.words.get_mut(at).filter(|word| word.index * WORD_BITS < range.end) {
            let bits = word.bits & mask(word.index, &range);
            self.len -= u64::from(bits.count_ones());
            word.bits &= !bits;
            // Only the first and the last word can keep bits, so the empty ones are adjacent.
            if word.bits == 0 {
                emptied = if emptied.is_empty() { at..at + 1 } else { emptied.start..at + 1 };
            }
            at += 1;
        }
        if emptied == (0..1) && self.zeros == 0 {
            self.words.pop_front();
        } else if !emptied.is_empty() {
            self.drop_words(emptied);
        }
        before - self.len
    }

    /// For a set that was read: whether it keeps its invariants, and has no member outside `range`.
    pub fn is_sound_within(&self, range: Range<u64>) -> bool {
        let Self { words, len, .. } = self;
        words.iter().is_sorted_by(|left, right| left.index < right.index)
            && words.iter().all(|word| word.bits != 0 && word.index <= range.end / WORD_BITS)
            && words.iter().map(|word| u64::from(word.bits.count_ones())).sum::<u64>() == *len
            && self.count_in(range) == *len
    }

    pub fn count_in(&self, range: Range<u64>) -> u64 {
        self.words_in(range).map(|word| u64::from(word.bits.count_ones())).sum()
    }

    /// The first run of consecutive members within `range`.
    pub fn first_run_in(&self, range: Range<u64>) -> Option<Range<u64>> {
        let mut words = self.words_in(range).skip_while(|word| word.bits == 0);
        let word = words.next()?;
        let skipped = word.bits.trailing_zeros();
        let start = word.index * WORD_BITS + u64::from(skipped);
        let mut end = start + u64::from((word.bits >> skipped).trailing_ones());
        for word in words {
            if word.index * WORD_BITS != end {
                break;
            }
            end += u64::from(word.bits.trailing_ones());
        }
        Some(start..end)
    }

    pub fn runs_in(&self, mut range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || self.first_run_in(range.clone()).inspect(|run| range.start = run.end))
    }

    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.runs_in(0..u64::MAX)
    }

    /// Of words that are zero. Closing each hole in a large set would take time in its size.
    fn drop_words(&mut self, places: Range<usize>) {
        if places.start.min(self.words.len() - places.end) < FEW_WORDS.max(places.len()) {
            self.words.drain(places);
        } else {
            self.zeros += places.len();
        }
        while self.words.pop_front_if(|word| word.bits == 0).is_some() {}
        while self.words.pop_back_if(|word| word.bits == 0).is_some() {}
        if self.zeros > self.words.len() / 4 {
            self.words.retain(|word| word.bits != 0);
            self.words.shrink_to(2 * self.words.len());
            self.zeros = 0;
        }
    }

    fn of_words(words: impl Iterator<Item = Word>) -> Self {
        let words: VecDeque<Word> = words.filter(|word| word.bits != 0).collect();
        Self { len: words.iter().map(|word| u64::from(word.bits.count_ones())).sum(), words, zeros: 0 }
    }

    /// `at` is the word's position.
    #[inline(always)]
    fn insert_word(&mut self, at: usize, new: Word) {
        match self.words.get_mut(at) {
            Some(word) if word.index == new.index => {
                self.len -= u64::from((new.bits & word.bits).count_ones());
                word.bits |= new.bits;
            }
            Some(_) => self.words.insert(at, new),
            None => self.words.push_back(new),
        }
        self.len += u64::from(new.bits.count_ones());
    }

    #[inline]
    fn bits_of(&self, index: u64) -> u64 {
        self.words.get(self.position(index)).filter(|word| word.index == index).map_or(0, |word| word.bits)
    }

    fn words_in(&self, range: Range<u64>) -> impl Iterator<Item = Word> {
        let end = range.end;
        (self.words.range(self.position(range.start / WORD_BITS)..))
            .take_while(move |word| word.index * WORD_BITS < end)
            .map(move |word| Word { index: word.index, bits: word.bits & mask(word.index, &range) })
    }

    /// Where the word with this index is, or would be.
    #[inline]
    fn position(&self, index: u64) -> usize {
        let Some(last) = self.words.back().filter(|last| last.index >= index) else { return self.words.len() };
        // Words are mostly consecutive, but for stragglers at the front.
        let guess = (self.words.len() - 1).saturating_sub((last.index - index) as usize);
        if self.words[guess].index == index { guess } else { self.words.partition_point(|word| word.index < index) }
    }
}

/// The bits of word `index` that lie in `range`, which must reach into the word.
#[inline]
fn mask(index: u64, range: &Range<u64>) -> u64 {
    let base = index * WORD_BITS;
    let from_start = u64::MAX << range.start.saturating_sub(base);
    let to_end = u64::MAX >> WORD_BITS.saturating_sub(range.end - base);
    from_start & to_end
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_large_set_empties_in_any_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut numbers: Vec<u64> = (0..3_000).map(|number| 50 * number).collect();
        let mut plain: BTreeSet<u64> = numbers.iter().copied().collect();
        let [mut set, other] = [0, 1].map(|half| {
            let mut set = SeqSet::default();
            numbers.iter().skip(half).step_by(2).for_each(|&number| set.insert(number..number + 1));
            set
        });
        set.insert_all(&other);
        random.shuffle(&mut numbers);
        for number in numbers {
            assert_eq!((set.remove(number..number + 1), plain.remove(&number)), (1, true));
            assert_eq!(
                (set.first(), set.first_from(number)),
                (plain.first().copied(), plain.range(number..).next().copied())
            );
            assert!(set.words.len() <= 2 * plain.len());
            if number % 1_000 == 0 {
                let stored: SeqSet = postcard::from_bytes(&postcard::to_stdvec(&set).unwrap()).unwrap();
                assert!(stored.is_sound_within(0..1 << 20) && stored.runs().flatten().eq(plain.iter().copied()));
            }
        }
    }

    #[test]
    fn large_sets_merge_wherever_they_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let mut plain = BTreeSet::new();
            let [mut set, other] = [(); 2].map(|()| {
                let (mut set, start) = (SeqSet::default(), random.u64(0..30_000));
                (0..400).map(|_| start + random.u64(0..20_000)).for_each(|number| set.insert(number..number + 1));
                set.remove(start + 9_500..start + 10_500);
                plain.extend(set.runs().flatten());
                set
            });
            set.insert_all(&other);
            assert_eq!(set.len(), plain.len() as u64);
            assert!(set.runs().flatten().eq(plain));
        }
    }

    #[test]
    fn agrees_with_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut plain) = (SeqSet::default(), BTreeSet::new());
        for _ in 0..5_000 {
            let start = random.u64(0..600);
            let longest = if random.bool() { 3 } else { 200 };
            let range = start..start + random.u64(0..longest);
            let members: Vec<u64> = plain.range(range.clone()).copied().collect();
            assert_eq!(set.count_in(range.clone()), members.len() as u64);
            assert_eq!(set.runs_in(range.clone()).flatten().collect::<Vec<_>>(), members);
            assert_eq!(set.contains(start), plain.contains(&start));
            assert_eq!(set.first_from(start), plain.range(start..).next().copied());
            let (part, rest) = (set.part(range.clone()), set.without(&set.part(range.clone())));
            assert_eq!(part.runs().flatten().collect::<Vec<_>>(), members);
            assert_eq!(part.len() + rest.len(), set.len());
            let spans = rest.spans_avoiding(&part, 1_000);
            assert!(spans.len() <= 2 && spans.iter().all(|span| part.count_in(span.clone()) == 0));
            assert_eq!(spans.into_iter().map(|span| rest.count_in(span)).sum::<u64>(), rest.len());
            let mut whole = rest;
            whole.insert_all(&part);
            assert_eq!(whole, set);
            if random.bool() {
                set.insert(range.clone());
                plain.extend(range);
            } else {
                assert_eq!(set.remove(range.clone()), members.len() as u64);
                plain.retain(|number| !range.contains(number));
            }
            assert_eq!((set.len(), set.first()), (plain.len() as u64, plain.first().copied()));
        }
    }
}

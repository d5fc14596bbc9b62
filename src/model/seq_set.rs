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

#[derive(Clone, Copy, Debug)]
struct Word {
    index: u64,
    bits: u64,
}

impl Word {
    #[inline(always)]
    fn len(self) -> u64 {
        self.bits.count_ones().into()
    }

    #[inline(always)]
    fn first(self) -> u64 {
        self.index * WORD_BITS + u64::from(self.bits.trailing_zeros())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<Stretch>")]
pub struct SeqSet {
    /// Sorted by index. Some in the middle may be zero, until those are many.
    words: VecDeque<Word>,
    len: u64,
    /// At least as many as are zero.
    zeros: usize,
}

/// The stored form of equal words in a row. Every checkpoint stores a set whole, and it may have millions of members.
#[derive(Serialize, Deserialize)]
struct Stretch {
    skipped_words: u64,
    repeats: u8,
    bits: [u8; 8],
}

impl Serialize for SeqSet {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let (mut stretches, mut next) = (Vec::<Stretch>::new(), 0);
        for word in self.words.iter().filter(|word| word.bits != 0) {
            let (skipped_words, bits) = (word.index - next, word.bits.to_le_bytes());
            match stretches.last_mut() {
                Some(last) if skipped_words == 0 && last.bits == bits && last.repeats < u8::MAX => last.repeats += 1,
                _ => stretches.push(Stretch { skipped_words, repeats: 0, bits }),
            }
            next = word.index + 1;
        }
        stretches.serialize(output)
    }
}

impl TryFrom<Vec<Stretch>> for SeqSet {
    type Error = &'static str;

    fn try_from(stretches: Vec<Stretch>) -> Result<Self, Self::Error> {
        let mut next: u64 = 0;
        let set = Self::of_words(stretches.into_iter().flat_map(|Stretch { skipped_words, repeats, bits }| {
            let first = next.saturating_add(skipped_words);
            next = first.saturating_add(u64::from(repeats) + 1);
            (first..next).map(move |index| Word { index, bits: u64::from_le_bytes(bits) })
        }));
        next.checked_mul(WORD_BITS).map(|_| set).ok_or("a set has members beyond 64 bits")
    }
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
        self.words.front().map(|word| word.first())
    }

    pub fn first_from(&self, from: u64) -> Option<u64> {
        self.words_in(from..u64::MAX).find(|word| word.bits != 0).map(Word::first)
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
        // Making a hole for each would take time in the product of both sizes.
        let mut homeless = Vec::new();
        for &word in other.words.iter().filter(|word| word.bits != 0) {
            let at = self.position(word.index);
            if other.words.len() < FEW_WORDS / 4 || self.words.get(at).is_none_or(|old| old.index == word.index) {
                self.insert_word(at, word);
            } else {
                self.len += word.len();
                homeless.push(word);
            }
        }
        if let Some(first) = homeless.first() {
            homeless.extend(self.words.drain(self.position(first.index)..));
            // A stable sort merges two sorted runs in one pass.
            homeless.sort_by_key(|word| word.index);
            self.words.extend(homeless);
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

    pub fn count_in(&self, range: Range<u64>) -> u64 {
        self.words_in(range).map(Word::len).sum()
    }

    /// The first run of consecutive members within `range`.
    pub fn first_run_in(&self, range: Range<u64>) -> Option<Range<u64>> {
        let mut words = self.words_in(range).skip_while(|word| word.bits == 0);
        let word = words.next()?;
        let start = word.first();
        let mut end = start + u64::from((word.bits >> (start % WORD_BITS)).trailing_ones());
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
        let words: Vec<Word> = words.filter(|word| word.bits != 0).collect();
        Self { len: words.iter().map(|word| word.len()).sum(), words: words.into(), zeros: 0 }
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
        self.len += new.len();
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
                assert!(stored.len() == set.len() && stored.runs().flatten().eq(plain.iter().copied()));
            }
        }
    }

    #[test]
    fn a_long_run_is_stored_in_few_bytes() {
        let mut set = SeqSet::default();
        set.insert(1 << 60..(1 << 60) + 10_000_000);
        set.insert(5..700);
        let stored = postcard::to_stdvec(&set).unwrap();
        assert!(stored.len() < 8_000, "{} bytes", stored.len());
        assert_eq!(postcard::from_bytes::<SeqSet>(&stored).unwrap(), set);

        let beyond = vec![Stretch { skipped_words: u64::MAX / WORD_BITS, repeats: 1, bits: [1; 8] }];
        assert!(SeqSet::try_from(beyond).is_err());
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

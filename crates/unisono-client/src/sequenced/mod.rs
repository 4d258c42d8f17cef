//! The two lock-free containers of the page. They are generic so that loom can check this very code.
//!
//! Readers use relaxed loads and fences, the only atomic operations that Rust allows on read-only memory.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

/// Words between fields that must not share a pair of cache lines.
const LINE_PAIR: usize = 16;

pub(crate) trait Word {
    fn get(&self) -> u64;
    #[cfg(feature = "writer")]
    fn set(&self, value: u64);
    fn fence(order: Ordering);
}

impl Word for AtomicU64 {
    #[inline]
    fn get(&self) -> u64 {
        self.load(Relaxed)
    }

    #[cfg(feature = "writer")]
    fn set(&self, value: u64) {
        self.store(value, Relaxed);
    }

    #[inline]
    fn fence(order: Ordering) {
        fence(order);
    }
}

/// The current value, and room for the next. The writer never touches the current slot, so its death harms no reader.
#[repr(C)]
pub(crate) struct Slots<W, const N: usize> {
    /// The first word counts the writes, and its low bit names the current slot.
    sequence: [W; LINE_PAIR],
    slots: [[W; N]; 2],
}

impl<W: Word, const N: usize> Slots<W, N> {
    /// Runs `read` on the current slot, and keeps its result if that slot stayed current throughout.
    ///
    /// `read` may see a torn value. It also returns zero, computed from whatever must precede the check.
    #[inline(always)]
    pub fn try_read<T>(&self, read: impl FnOnce(&[W; N]) -> Option<(T, usize)>) -> Option<T> {
        let sequence = self.sequence[0].get();
        W::fence(Acquire);
        let (value, zero) = read(&self.slots[(sequence & 1) as usize])?;
        W::fence(Acquire);
        (self.sequence[zero % LINE_PAIR].get() == sequence).then_some(value)
    }

    /// Makes `words` current. Only the holder of the page's lock may call this.
    #[cfg(feature = "writer")]
    pub fn write(&self, words: &[u64; N]) {
        let next = self.sequence[0].get().wrapping_add(1);
        // A slow reader that sees any new word must also see that its slot is no longer current.
        W::fence(Ordering::Release);
        set_all(&self.slots[(next & 1) as usize], words);
        W::fence(Ordering::Release);
        self.sequence[0].set(next);
    }
}

/// The last `LEN` values, numbered from 1.
#[repr(C)]
pub(crate) struct Ring<W, const N: usize, const LEN: usize> {
    /// The first word is the number of the newest value.
    newest: [W; LINE_PAIR],
    cells: [Cell<W, N>; LEN],
}

#[repr(C)]
struct Cell<W, const N: usize> {
    /// The number of the value, or zero while it is being replaced.
    number: W,
    words: [W; N],
}

impl<W: Word, const N: usize, const LEN: usize> Ring<W, N, LEN> {
    pub fn newest(&self) -> u64 {
        let number = self.newest[0].get();
        W::fence(Acquire);
        number
    }

    /// Runs `read` on each value from number `newest` back, until one has been overwritten.
    pub fn back_from<T>(
        &self,
        newest: u64,
        read: impl Fn(&[W; N]) -> T,
    ) -> impl Iterator<Item = (u64, T)> {
        (1..=newest)
            .rev()
            .take(LEN)
            .map_while(move |number| Some((number, self.try_read(number, &read)?)))
    }

    /// Runs `read` on one value, whose number must not exceed a result of [`newest`](Self::newest).
    pub fn try_read<T>(&self, number: u64, read: impl FnOnce(&[W; N]) -> T) -> Option<T> {
        // `newest` has already ordered this after the value's words, so one check afterwards is enough.
        let cell = self.cell(number);
        let value = read(&cell.words);
        W::fence(Acquire);
        (number != 0 && cell.number.get() == number).then_some(value)
    }

    /// Replaces the oldest value. Only the holder of the page's lock may call this.
    #[cfg(feature = "writer")]
    pub fn push(&self, words: &[u64; N]) {
        let number = self.newest[0].get().wrapping_add(1);
        let cell = self.cell(number);
        cell.number.set(0);
        W::fence(Ordering::Release);
        set_all(&cell.words, words);
        cell.number.set(number);
        W::fence(Ordering::Release);
        self.newest[0].set(number);
    }

    /// Forgets every value. Numbers are not used again, so a slow reader cannot mistake a new value for an old one.
    #[cfg(feature = "writer")]
    pub fn clear(&self) {
        for cell in &self.cells {
            cell.number.set(0);
        }
    }

    fn cell(&self, number: u64) -> &Cell<W, N> {
        &self.cells[(number % LEN as u64) as usize]
    }
}

#[cfg(feature = "writer")]
fn set_all<W: Word>(target: &[W], words: &[u64]) {
    for (word, &value) in target.iter().zip(words) {
        word.set(value);
    }
}

#[cfg(test)]
mod model;

//! Checks the containers under every interleaving and reordering that loom knows, with a writer that dies.

use std::array;
use std::cell::Cell as Local;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::sync::atomic::{AtomicU64, fence};
use loom::thread;

use super::{Cell, Ring, Slots, Word};

thread_local! {
    /// Stores that the writer makes before it dies. Loom runs all of a model's threads on one real thread.
    static STORES_LEFT: Local<usize> = const { Local::new(usize::MAX) };
}

/// Without `FENCED`, the code under test loses its fences, which the model must notice.
#[derive(Default)]
struct Checked<const FENCED: bool>(AtomicU64);

impl<const FENCED: bool> Word for Checked<FENCED> {
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn set(&self, value: u64) {
        if let Some(left) = STORES_LEFT.get().checked_sub(1) {
            STORES_LEFT.set(left);
            self.0.store(value, Relaxed);
        }
    }

    fn fence(order: Ordering) {
        if FENCED {
            fence(order);
        }
    }
}

fn words<const FENCED: bool, const N: usize>() -> [Checked<FENCED>; N] {
    array::from_fn(|_| Checked::default())
}

fn pair<W: Word>(words: &[W; 2]) -> [u64; 2] {
    [words[0].get(), words[1].get()]
}

/// The first writer dies after `stores` stores of its second value. Its successor writes a third.
fn check_slots<const FENCED: bool>(stores: usize) {
    loom::model(move || {
        STORES_LEFT.set(usize::MAX);
        let slots = Arc::new(Slots::<Checked<FENCED>, 2> {
            sequence: words(),
            slots: [words(), words()],
        });
        let read = |slots: &Slots<_, 2>| slots.try_read(|slot| Some((pair(slot), 0)));
        let shared = Arc::clone(&slots);
        let reader = thread::spawn(move || {
            if let Some([first, second]) = read(&shared) {
                assert_eq!(first, second, "torn read");
                assert!(first != 2 || stores >= 3, "read an unfinished write");
            }
        });
        slots.write(&[1, 1]);
        STORES_LEFT.set(stores);
        slots.write(&[2, 2]);
        STORES_LEFT.set(usize::MAX);
        assert_eq!(
            read(&slots),
            Some(if stores >= 3 { [2, 2] } else { [1, 1] })
        );
        slots.write(&[3, 3]);
        reader.join().unwrap();
        assert_eq!(read(&slots), Some([3, 3]));
    });
}

/// In a ring of one cell, each value overwrites the one that the reader is after.
fn check_ring<const FENCED: bool>(stores: usize) {
    loom::model(move || {
        STORES_LEFT.set(usize::MAX);
        let cell = Cell {
            number: Checked::default(),
            words: words(),
        };
        let ring = Arc::new(Ring::<Checked<FENCED>, 2, 1> {
            newest: words(),
            cells: [cell],
        });
        let second = if stores >= 5 { 2 } else { 3 };
        let shared = Arc::clone(&ring);
        let reader = thread::spawn(move || {
            for (number, value) in shared.back_from(shared.newest(), pair) {
                assert_eq!(value, [[1, second, 3][number as usize - 1]; 2], "torn read");
            }
        });
        ring.push(&[1, 1]);
        STORES_LEFT.set(stores);
        ring.push(&[2, 2]);
        STORES_LEFT.set(usize::MAX);
        ring.push(&[3, 3]);
        reader.join().unwrap();
        assert_eq!(ring.try_read(ring.newest(), pair), Some([3, 3]));
    });
}

#[test]
fn slots_survive_a_death_after_any_store() {
    (0..=3).for_each(check_slots::<true>);
}

#[test]
fn the_ring_survives_a_death_after_any_store() {
    (0..=5).for_each(check_ring::<true>);
}

#[test]
#[should_panic(expected = "torn read")]
fn slots_tear_without_their_fences() {
    check_slots::<false>(3);
}

#[test]
#[should_panic(expected = "torn read")]
fn the_ring_tears_without_its_fences() {
    check_ring::<false>(5);
}

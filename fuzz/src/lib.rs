//! What the fuzz targets share: edits to 64-bit words, and packets sealed after an edit.

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use unisono_core::Key;

const CLUSTER: &str = "fuzz";
const SECRET: [u8; 32] = [7; 32];
const TAG_LEN: usize = 16;

/// The cluster's key.
pub static KEY: LazyLock<Key> = LazyLock::new(|| Key::new(CLUSTER, &SECRET));

/// Gives `packet` a valid tag, whatever it holds.
pub fn reseal(packet: &mut [u8]) {
    static TAG_KEY: LazyLock<[u8; 32]> = LazyLock::new(|| {
        let material = [*blake3::hash(CLUSTER.as_bytes()).as_bytes(), SECRET].concat();
        blake3::derive_key("unisono packet key 1", &material)
    });
    let (sealed, tag) = packet.split_at_mut(packet.len() - TAG_LEN);
    tag.copy_from_slice(&blake3::keyed_hash(&TAG_KEY, sealed).as_bytes()[..TAG_LEN]);
}

/// A number that is often at or near a limit.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Number {
    Any(i64),
    Small(i8),
    NearPowerOfTwo(u8, i8),
    NearNegativePowerOfTwo(u8, i8),
}

impl Number {
    pub fn get(self) -> i64 {
        let power = |exponent: u8| 1_i64 << (exponent % 64);
        match self {
            Self::Any(value) => value,
            Self::Small(value) => value.into(),
            Self::NearPowerOfTwo(exponent, by) => power(exponent).wrapping_add(by.into()),
            Self::NearNegativePowerOfTwo(exponent, by) => {
                i64::from(by).wrapping_sub(power(exponent))
            }
        }
    }
}

/// A change to one little-endian word.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Edit {
    Set(Number),
    Add(Number),
    SetByte(u8, u8),
    SetHalf(bool, i32),
    SetFloat(u8),
    SetHalfFloat(bool, u8),
}

impl Edit {
    pub fn apply(self, word: &mut [u8; 8]) {
        match self {
            Self::Set(value) => *word = value.get().to_le_bytes(),
            Self::Add(by) => {
                *word = i64::from_le_bytes(*word)
                    .wrapping_add(by.get())
                    .to_le_bytes();
            }
            Self::SetByte(index, value) => word[usize::from(index % 8)] = value,
            Self::SetHalf(high, value) => {
                word[4 * usize::from(high)..][..4].copy_from_slice(&value.to_le_bytes());
            }
            Self::SetFloat(index) => *word = f64::from(float(index)).to_le_bytes(),
            Self::SetHalfFloat(high, index) => {
                Self::SetHalf(high, float(index).to_bits() as i32).apply(word);
            }
        }
    }
}

fn float(index: u8) -> f32 {
    let sizes = [
        0.0,
        1e-30,
        1.0 / 64.0,
        1e9,
        1e19,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    let size = sizes[usize::from(index / 2) % sizes.len()];
    if index.is_multiple_of(2) { size } else { -size }
}

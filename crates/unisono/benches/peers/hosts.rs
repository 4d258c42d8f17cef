//! The hosts of rigs/testnet on which every program is measured, counted from 0.

pub const ROOT: usize = 0;
/// The first host that is no root candidate. It probes the root and a backup, as any leaf does.
pub const LEAF: usize = 3;

//! The hosts on which every program is measured, counted from 0.

pub const ROOT: usize = 0;
/// The first host that is no root candidate. It probes the root and a backup, as any leaf does.
/// On rigs/closnet it is in the other rack.
pub const LEAF: usize = 3;

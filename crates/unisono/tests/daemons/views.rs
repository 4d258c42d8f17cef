//! `top` and `report`.

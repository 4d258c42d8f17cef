//! The commands that explain a job from its traces and its logs.

mod by_collectives;
mod command;
mod generated;
mod logs;
mod nsight;
mod recorded;

//! The numerics of volterrakit: all the work that is done once per sample.
//!
//! Samples flow through [`filters`] into a [`tile`], a few hundred at a time, and from there into
//! [`moments`], [`regressors`] or a [`predict::Readout`]. Callers check shapes; these routines
//! assume them.

#[macro_use]
pub mod simd;

pub mod block;
pub mod filters;
pub mod moments;
pub mod network;
pub mod panel;
pub mod parallel;
pub mod patches;
pub mod polynomial;
pub mod predict;
pub mod regressors;
pub mod spread;
pub mod symmetry;
pub mod terms;
pub mod tile;

//! The judge with no kernel: on made-up profiles, and on a corpus of real ones.

mod advice;
mod corpus;
mod episodes;
mod ranges;
mod rules;

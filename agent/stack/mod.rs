//! Unwinding and symbols.

//! Ordinate.

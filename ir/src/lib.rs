//! Index expressions, coordinate graphs and kernel programs for Ordinate.

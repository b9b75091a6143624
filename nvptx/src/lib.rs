//! The NVPTX back end of Ordinate.

//! What the hardware needs, checked along every path of the machine code.

mod code;
mod halves;
mod matrices;
mod releases;

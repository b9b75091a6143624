//! The bounds past which a program is refused. All are far above real use, and a later release may raise them.

/// The most bytes in the text of a program, a manifest or a suite.
pub const TEXT_BYTES: u64 = 64 << 20;

/// The most bytes in a code object or a PTX file.
pub const MODULE_BYTES: u64 = 256 << 20;

/// The most bytes in the file of a constant buffer.
pub const TABLE_FILE_BYTES: u64 = 4 << 30;

/// The most words, numbers and signs in one text.
pub const TOKENS: usize = 1 << 23;

/// The most dimensions and transforms of a graph, together.
pub const GRAPH_SIZE: usize = 1 << 18;

/// The most run-time sizes.
pub const PARAMETERS: usize = 1 << 10;

/// The most buffers of a program.
pub const BUFFERS: usize = 1 << 14;

/// The most steps of a program.
pub const STEPS: usize = 1 << 14;

/// The most operations of a program. In a kernel, one counts for each element that it gives.
pub const OPERATIONS: usize = 1 << 20;

/// The most operators and operands in an expression's text.
pub const EXPRESSION_SIZE: u64 = 1 << 20;

/// How deep parentheses, calls and signs may nest in an expression's text.
pub const EXPRESSION_NESTING: usize = 500;

/// How deep loops and branches may nest in a kernel.
pub const BLOCK_NESTING: usize = 64;

/// The most elements in one value.
pub const VALUE_ELEMENTS: usize = 1024;

/// The most workitems in a workgroup.
pub const WORKITEMS: usize = 1024;

/// The most workgroups in a cluster.
pub const CLUSTER: u32 = 8;

/// The most workgroups that a kernel's workitems lie across.
pub const ACROSS: u32 = 16;

/// The most stages of a pipelined loop, or of a ring.
pub const STAGES: u32 = 16;

/// The most lanes in any target's wave, and so the greatest width of a shuffle.
pub const WAVE_SIZE: usize = 64;

/// The greatest size of a dimension. With elements of 16 bytes, addresses still fit in 64 bits.
pub const DIMENSION_SIZE: i128 = 1 << 58;

/// The most dimensions on one side of a transform, and the most axes of a buffer.
pub const RANK: usize = 64;

/// The largest radix of a DFT on chip.
pub const RADIX: u64 = 64;

/// The most points in a tile.
pub const TILE_POINTS: i128 = 1 << 20;

/// The most cells in the picture of a map.
pub const PICTURE_CELLS: i128 = 1 << 16;

/// The most points along one axis of a transform.
pub const DFT_LENGTH: u64 = 1 << 32;

/// The most points of a transform or a map that the reference evaluates. It holds them all at once.
pub const REFERENCE_POINTS: i128 = 1 << 28;
/// The most turns of a `while` that the reference runs.
pub const REFERENCE_TURNS: i128 = 1 << 18;

/// The most processing elements of a program.
pub const PES: u32 = 1 << 14;

/// The workitems that a producer adds to a launch. Registers change hands only between such groups.
pub const PRODUCER_WORKITEMS: u32 = 128;

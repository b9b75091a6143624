//! A program's memory.

use super::{Program, Table};
use crate::{BinaryOp, Buffer, Dim, Expr, IntoExpr, Role, Scalar};

/// Who fills a buffer, and who reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BufferRole {
    /// The host fills it, and the program only reads it.
    Input,
    /// The program writes it for the host. Elements that it does not write keep their contents.
    Output,
    /// The host fills it, and reads it back.
    InOut,
    /// Work memory, which starts zeroed.
    Scratch,
    /// LDS. Each workgroup has its own, which starts undefined.
    Lds,
    /// Carries data from step to step, and starts undefined. Passes may move it, or fuse it away.
    Temp,
    /// Filled by its [`table`](BufferInfo::table), and only read.
    Constant,
}

impl BufferRole {
    pub(crate) const KEYWORDS: [(Self, &'static str); 7] = [
        (Self::Input, "input"),
        (Self::Output, "output"),
        (Self::InOut, "inout"),
        (Self::Scratch, "scratch"),
        (Self::Lds, "lds"),
        (Self::Temp, "temp"),
        (Self::Constant, "constant"),
    ];

    /// Whether the host fills or reads such a buffer, and so knows it by name.
    pub fn is_visible(self) -> bool {
        matches!(self, Self::Input | Self::Output | Self::InOut)
    }
}

/// What a program needs of a buffer's first contents. Random data for a run are made to meet it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precondition {
    /// Each element is at least 0 and less than this.
    Below(u64),
    /// Each run of this many elements holds every number below it once.
    Permutation(u64),
}

/// What a program declares of a buffer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BufferInfo {
    /// The name, which its dimension shares.
    pub name: String,
    /// Who fills and reads it.
    pub role: BufferRole,
    /// The type of its elements.
    pub scalar: Scalar,
    /// The shape that the host sees, slowest axis first. Accesses do not depend on it.
    pub shape: Vec<Expr>,
    /// The dimension that counts its elements in memory order.
    pub dim: Dim,
    /// The buffer whose memory it shares, from the first byte of each.
    pub alias: Option<Buffer>,
    /// What its first contents must meet.
    pub precondition: Option<Precondition>,
    /// The contents of a constant.
    pub table: Option<Table>,
    /// The bytes that its address is a multiple of: 16, unless less is declared.
    pub alignment: u32,
    /// Whether it is an input of rank 0 that kernels get as an argument, and not in memory.
    pub is_by_value: bool,
    pub(super) is_removed: bool,
}

impl BufferInfo {
    /// The usual [`alignment`](Self::alignment).
    pub const ALIGNMENT: u32 = 16;

    /// Whether its elements share bytes, from the low bits on. Those of an input or an output do, if they have fewer than 8 bits.
    /// Its last axis must then fill whole bytes.
    pub fn is_packed(&self) -> bool {
        self.scalar.bits() < 8 && self.role.is_visible()
    }

    /// The bits that an element takes in it.
    pub fn element_bits(&self) -> u32 {
        if self.is_packed() { self.scalar.bits() } else { 8 * self.scalar.bytes() as u32 }
    }

    /// The most elements that one access may move, as far as its alignment goes.
    pub fn aligned_elements(&self) -> usize {
        (self.alignment as usize / self.scalar.bytes()).max(1)
    }
}

impl Program {
    /// Declares a buffer, with a dimension of the same name for its elements. The name of one that
    /// the host knows must be free. Any other gets a suffix if it is taken.
    pub fn add_buffer(
        &mut self,
        name: &str,
        role: BufferRole,
        scalar: Scalar,
        shape: impl IntoIterator<Item: IntoExpr>,
    ) -> Buffer {
        let exprs = self.exprs_mut();
        let shape: Vec<Expr> = shape.into_iter().map(|size| size.into_expr(exprs)).collect();
        let one = exprs.constant(1);
        let elements = shape.iter().fold(one, |product, &size| exprs.binary(BinaryOp::Mul, product, size));
        let is_lds = role == BufferRole::Lds;
        let dim = self.add_dim(name, if is_lds { Role::Lds } else { Role::User }, elements);
        let name = if role.is_visible() { name.to_owned() } else { self[dim].name.clone() };
        self.buffers.push(BufferInfo {
            name,
            role,
            scalar,
            shape,
            dim,
            alias: None,
            precondition: None,
            table: None,
            alignment: BufferInfo::ALIGNMENT,
            is_by_value: false,
            is_removed: false,
        });
        Buffer::new(self.buffers.len() - 1)
    }

    /// Declares an [`Input`](BufferRole::Input) buffer.
    pub fn input(&mut self, name: &str, scalar: Scalar, shape: impl IntoIterator<Item: IntoExpr>) -> Buffer {
        self.add_buffer(name, BufferRole::Input, scalar, shape)
    }

    /// Declares an [`Output`](BufferRole::Output) buffer.
    pub fn output(&mut self, name: &str, scalar: Scalar, shape: impl IntoIterator<Item: IntoExpr>) -> Buffer {
        self.add_buffer(name, BufferRole::Output, scalar, shape)
    }

    /// Declares an input of rank 0 that is [passed by value](BufferInfo::is_by_value), such as an epsilon.
    pub fn scalar(&mut self, name: &str, scalar: Scalar) -> Buffer {
        let buffer = self.input(name, scalar, [0; 0]);
        self.buffers[buffer.index()].is_by_value = true;
        buffer
    }

    /// Sets the [`alignment`](BufferInfo::alignment) of an input or an output.
    pub fn align(&mut self, buffer: Buffer, bytes: u32) {
        self.buffers[buffer.index()].alignment = bytes;
    }

    /// Declares a [`Temp`](BufferRole::Temp) buffer.
    pub fn temp(&mut self, name: &str, scalar: Scalar, shape: impl IntoIterator<Item: IntoExpr>) -> Buffer {
        self.add_buffer(name, BufferRole::Temp, scalar, shape)
    }

    /// A [`Constant`](BufferRole::Constant) buffer, which is declared unless there is an equal one.
    pub fn table(&mut self, name: &str, scalar: Scalar, shape: &[u64], table: Table) -> Buffer {
        let shape: Vec<Expr> = shape.iter().map(|&size| self.exprs_mut().constant(size.into())).collect();
        let equal =
            self.buffers().find(|(_, info)| info.table == Some(table) && info.scalar == scalar && info.shape == shape);
        let equal = equal.map(|(buffer, _)| buffer);
        let buffer = equal.unwrap_or_else(|| self.add_buffer(name, BufferRole::Constant, scalar, shape));
        self.fill(buffer, table);
        buffer
    }

    pub(crate) fn fill(&mut self, buffer: Buffer, table: Table) {
        self.buffers[buffer.index()].table = Some(table);
    }

    /// Computes the contents of a constant of a verified program.
    #[doc(hidden)]
    pub fn table_bytes(&self, buffer: Buffer) -> Option<Vec<u8>> {
        let info = self.buffer(buffer);
        let shape: Vec<i128> = info.shape.iter().map(|&size| self.exprs().value(size)).collect::<Option<_>>()?;
        Some(info.table?.bytes(info.scalar, &shape))
    }

    /// The shape of a [packed](BufferInfo::is_packed) buffer, if its last axis is counted in bytes.
    pub fn shape_in_bytes(&self, buffer: Buffer, exprs: &mut crate::Exprs) -> Vec<Expr> {
        let (mut shape, bits) = (self.buffer(buffer).shape.clone(), self.buffer(buffer).element_bits());
        shape.last_mut().into_iter().for_each(|last| *last = (exprs.terms().of(*last) * bits / 8).expr());
        shape
    }

    /// Turns a packed buffer into a temporary, and declares one of `u8` that takes its name and its place for the host.
    #[doc(hidden)]
    pub fn expose_as_bytes(&mut self, buffer: Buffer) -> Buffer {
        let mut exprs = self.exprs().clone();
        let shape = self.shape_in_bytes(buffer, &mut exprs);
        *self.exprs_mut() = exprs;
        self.replace_for_host(buffer, Scalar::U8, shape)
    }

    /// Turns a buffer into a temporary, and declares another with its name, role and alignment.
    pub(super) fn replace_for_host(&mut self, buffer: Buffer, scalar: Scalar, shape: Vec<Expr>) -> Buffer {
        let BufferInfo { name, role, dim, alignment, .. } = self.buffer(buffer).clone();
        let new_name = self.rename(dim, &format!("{name}.elements"));
        let info = &mut self.buffers[buffer.index()];
        (info.name, info.role, info.alignment) = (new_name, BufferRole::Temp, BufferInfo::ALIGNMENT);
        let new = self.add_buffer(&name, role, scalar, shape);
        self.align(new, alignment);
        new
    }

    pub(crate) fn buffer_ids(&self) -> usize {
        self.buffers.len()
    }

    /// Lets `buffer` share the memory of `owner`. In LDS that grows to hold both, and elsewhere it must be large enough.
    pub fn alias(&mut self, buffer: Buffer, owner: Buffer) {
        self.buffers[buffer.index()].alias = Some(self.memory_of(owner));
    }

    /// The buffer that owns the memory of `buffer`: itself, unless it is an alias.
    pub fn memory_of(&self, buffer: Buffer) -> Buffer {
        self.buffer(buffer).alias.unwrap_or(buffer)
    }

    /// Whether each PE has a copy of `buffer` that the others can reach.
    pub fn is_symmetric(&self, buffer: Buffer) -> bool {
        self.pes.is_some() && !matches!(self.buffer(buffer).role, BufferRole::Lds | BufferRole::Constant)
    }

    /// Declares what the first contents of `buffer` must meet.
    pub fn require(&mut self, buffer: Buffer, precondition: Precondition) {
        self.buffers[buffer.index()].precondition = Some(precondition);
    }

    /// The declaration of `buffer`.
    pub fn buffer(&self, buffer: Buffer) -> &BufferInfo {
        &self.buffers[buffer.index()]
    }

    /// The buffer that was declared with `dim`, if any was and has not been pruned.
    pub fn buffer_of(&self, dim: Dim) -> Option<Buffer> {
        // Ids grow in the order of declaration.
        let index = self.buffers.binary_search_by_key(&dim, |info| info.dim).ok()?;
        (!self.buffers[index].is_removed).then(|| Buffer::new(index))
    }

    /// Every buffer, with each alias after its owner.
    #[doc(hidden)]
    pub fn buffers_with_owners_first(&self) -> impl Iterator<Item = (Buffer, &BufferInfo)> {
        let mut buffers: Vec<_> = self.buffers().collect();
        buffers.sort_by_key(|&(buffer, info)| (buffer.max(self.memory_of(buffer)), info.alias.is_some()));
        buffers.into_iter()
    }

    /// Every buffer, oldest first.
    pub fn buffers(&self) -> impl Iterator<Item = (Buffer, &BufferInfo)> {
        self.buffers
            .iter()
            .enumerate()
            .filter(|(_, info)| !info.is_removed)
            .map(|(index, info)| (Buffer::new(index), info))
    }
}

//! What a back end supplies for bulk copies, producers and clusters.

use crate::{CodegenError, Emitter};
use inkwell::values::{BasicValueEnum, FunctionValue, IntValue, PointerValue};
use ordinate_transforms::internal::LoweredKernel;
use std::collections::VecDeque;

type Emitted = Result<(), CodegenError>;

/// The two ends of the copy of one box.
#[non_exhaustive]
pub struct BoxAccess<'c> {
    /// The description of the array in device memory.
    pub array: PointerValue<'c>,
    /// Those of the box's first element there, each an `i32`.
    pub coordinates: Vec<IntValue<'c>>,
    /// Where it starts in LDS.
    pub panels: PointerValue<'c>,
}

/// Which of a workitem's accesses an arrival in a cluster finishes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Released {
    /// Those to its own LDS.
    Lds,
    /// Those, and its loads.
    Loads,
    /// All, which takes a round trip to L2.
    All,
}

/// A GPU whose [machine](ordinate_transforms::Machine::has_bulk_copies) has bulk copies.
///
/// A *barrier* here is 8 bytes of LDS. It counts arrivals, and bytes that copies bring. When all have come, its phase ends and the next begins.
pub trait BulkTarget {
    /// Makes a parameter of an entry point the description of an array, passed by value.
    fn declare_array<'c>(&self, emitter: &Emitter<'_, 'c>, function: FunctionValue<'c>, place: u32);

    /// Starts to fetch such a description.
    fn prefetch_array<'c>(&self, emitter: &Emitter<'_, 'c>, array: PointerValue<'c>) -> Emitted;

    /// An `i1` that holds in the same one lane of the wave each time. The whole wave takes part.
    fn elect<'c>(&self, emitter: &Emitter<'_, 'c>) -> Result<IntValue<'c>, CodegenError>;

    /// The first lane's `i32`, in a form that the hardware's compiler knows to be the same in all.
    fn first_lane<'c>(&self, emitter: &Emitter<'_, 'c>, value: IntValue<'c>) -> Result<IntValue<'c>, CodegenError>;

    /// Gives the producer's waves few registers, or the others' many.
    fn share_registers(&self, emitter: &Emitter<'_, '_>, kernel: &LoweredKernel<'_>, is_producer: bool) -> Emitted;

    /// A barrier, as [`Target::barrier`](crate::Target::barrier), for only the first `workitems`.
    fn partial_barrier(&self, emitter: &Emitter<'_, '_>, workitems: u32) -> Emitted;

    /// Arrives at the cluster's own barrier, and perhaps releases the workitem's earlier accesses.
    fn arrive_in_cluster(&self, emitter: &Emitter<'_, '_>, released: Option<Released>) -> Emitted;

    /// Waits until the whole cluster has arrived there.
    fn await_cluster(&self, emitter: &Emitter<'_, '_>) -> Emitted;

    /// The same place in the LDS of a `member` of the cluster.
    fn in_member<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        place: PointerValue<'c>,
        member: IntValue<'c>,
    ) -> Result<PointerValue<'c>, CodegenError>;

    /// Starts to store 32-bit words in another workgroup's LDS. Their bytes count for a `barrier` there.
    fn send<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        place: PointerValue<'c>,
        words: &[BasicValueEnum<'c>],
        barrier: PointerValue<'c>,
    ) -> Emitted;

    /// Sets up barriers, each for so many arrivals.
    fn set_up<'c>(&self, emitter: &Emitter<'_, 'c>, barriers: &[(PointerValue<'c>, u32)]) -> Emitted;

    /// Waits until the latest phase of this parity has ended. Phase 1 has at first.
    fn wait<'c>(&self, emitter: &Emitter<'_, 'c>, barrier: PointerValue<'c>, parity: IntValue<'c>) -> Emitted;

    /// Arrives, and tells the barrier to wait for so many bytes as well.
    fn expect<'c>(&self, emitter: &Emitter<'_, 'c>, barrier: PointerValue<'c>, bytes: u32) -> Emitted;

    /// Arrives where `condition` holds, at the barrier's copy in a `member` of the cluster, or else at its own.
    fn arrive<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        barrier: PointerValue<'c>,
        condition: IntValue<'c>,
        member: Option<IntValue<'c>>,
    ) -> Emitted;

    /// Starts to copy a box to the LDS of so many `workgroups`: its own, or its cluster. Its bytes count for the `barrier` of each.
    fn load_box<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        access: &BoxAccess<'c>,
        barrier: PointerValue<'c>,
        workgroups: u32,
    ) -> Emitted;

    /// Arrives once the workitem's asynchronous copies so far have landed, and with `has_stored` its stores too.
    fn arrive_after_copies<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        barrier: PointerValue<'c>,
        has_stored: bool,
    ) -> Emitted;

    /// Starts to copy boxes from LDS.
    fn store_boxes<'c>(&self, emitter: &Emitter<'_, 'c>, accesses: &[BoxAccess<'c>]) -> Emitted;

    /// Waits until the workitem's copies from LDS have read it.
    fn await_boxes(&self, emitter: &Emitter<'_, '_>) -> Emitted;
}

/// One ring, as a kernel keeps it. The variables are each an `i32` on the stack, which LLVM puts in a register.
#[derive(Clone, Copy)]
pub(crate) struct Ring<'c> {
    pub dim: ordinate_ir::Dim,
    pub stages: u32,
    /// Whether all the producer's workitems copy to it.
    pub is_wide: bool,
    /// Those that are full when their phase ends, and after them those that are free.
    pub barriers: PointerValue<'c>,
    /// The stage that was taken last, and the parity of its lap.
    pub index: PointerValue<'c>,
    pub lap: PointerValue<'c>,
    /// The stage that was released last, and how many are held.
    pub released: PointerValue<'c>,
    pub held: PointerValue<'c>,
}

/// What a kernel across a cluster keeps of its barriers.
#[derive(Default)]
pub(crate) struct Cluster<'c> {
    /// Whether its next barrier has been started.
    pub has_arrived: bool,
    /// Whether that is the one which shows that all its workgroups are running.
    pub is_starting: bool,
    /// What its barriers must finish, if that may be less than all.
    pub released: Option<Released>,
    /// For each `collect` that is still to come, the barrier that counts its bytes.
    pub counters: VecDeque<PointerValue<'c>>,
}

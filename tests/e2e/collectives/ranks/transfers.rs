//! Blocks that go in several pieces, through the host's memory or straight from a device's.
#![allow(unsafe_code)]

use super::on_ranks;
use crate::collectives::{BROADCAST, Form, check};
use crate::{program, run_checked};
use ordinate::generate::CollectiveProblem;
use ordinate::ir::{CollectiveKind, Pes, Scalar};
use ordinate::runtime::internal::lock;
use ordinate::runtime::mpi::{Job, Rank};
use ordinate::runtime::{Device, Dispatch, ModuleId, RuntimeError};
use ordinate::{CollectiveCall, Emulator, Inputs, Target, World};
use std::sync::Mutex;

/// A device whose memory is the host's, so that any MPI takes its pointers. It runs no kernel, and counts its copies.
#[derive(Default)]
struct HostMemory {
    allocations: Mutex<Vec<Vec<u128>>>,
    copied: Mutex<usize>,
}

impl Device for HostMemory {
    fn kind(&self) -> &str {
        "host"
    }
    fn name(&self) -> &str {
        "the host's memory"
    }
    fn target(&self) -> &str {
        "gfx942"
    }
    fn runs(&self, target: &str) -> bool {
        target == "gfx942"
    }
    fn load(&self, _: &[u8]) -> Result<ModuleId, RuntimeError> {
        Ok(ModuleId(0))
    }
    fn unload(&self, _: ModuleId) -> Result<(), RuntimeError> {
        Ok(())
    }
    fn allocate(&self, bytes: u64) -> Result<u64, RuntimeError> {
        Ok(lock(&self.allocations).push_mut(vec![0; bytes as usize / 16 + 1]).as_mut_ptr().expose_provenance() as u64)
    }
    fn free(&self, address: u64) -> Result<(), RuntimeError> {
        lock(&self.allocations).retain(|own| own.as_ptr().addr() as u64 != address);
        Ok(())
    }
    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError> {
        // SAFETY: the heap has checked the address.
        unsafe { std::ptr::with_exposed_provenance_mut::<u8>(address as usize).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), RuntimeError> {
        *lock(&self.copied) += bytes.len();
        // SAFETY: likewise.
        unsafe { bytes.as_mut_ptr().copy_from(std::ptr::with_exposed_provenance(address as usize), bytes.len()) };
        Ok(())
    }
    fn launch(&self, _: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError> {
        panic!("`{}` was launched", dispatch.kernel)
    }
    fn finish(&self) -> Result<(), RuntimeError> {
        Ok(())
    }
    fn resident_workgroups(&self, _: ModuleId, _: &Dispatch) -> Result<u64, RuntimeError> {
        Ok(0)
    }
}

fn directly<'d>(job: &'d Job, device: &'d HostMemory) -> Rank<'d> {
    // SAFETY: its addresses are the host's.
    unsafe { Rank::new(job, device).with_direct_transfers(true) }
}

fn check_moves(job: &Job, rank: &dyn Device, count: u64) {
    let outward = CollectiveKind::Broadcast { root: 1, skips_root: true };
    for (kind, in_place) in [
        (CollectiveKind::Alltoall, false),
        (CollectiveKind::Fcollect, false),
        (BROADCAST, false),
        (BROADCAST, true),
        (outward, false),
    ] {
        let mut problem = CollectiveProblem::new(kind, Pes::spread(job.pes()), count, Scalar::U64);
        problem.in_place = in_place;
        check(problem, Form::Host, &[rank]);
    }
}

#[test]
fn blocks_of_several_pieces_arrive_whole() {
    on_ranks([3], |job| check_moves(job, &Rank::new(job, &Emulator::new()), 1_100_001));
}

#[test]
fn an_mpi_that_takes_a_devices_pointers_is_given_them() {
    on_ranks([3], |job| check_moves(job, &directly(job, &HostMemory::default()), 301));
}

/// Marks a few places of each block, and looks for them.
fn check_marks(job: &Job, rank: &dyn Device, kind: CollectiveKind, count: u64) {
    let world = World::new(rank, job.pes(), 3 * count + (1 << 20)).unwrap();
    let Ok(pair) = world.split(world.everyone(), "0,1,2".parse().unwrap()) else { panic!("it takes two ranks") };
    let (heap, blocks) = (world.heap(), if kind.has_blocks() { 2 } else { 1 });
    let source = heap.allocate(count).unwrap();
    let dest = if kind.has_blocks() { heap.allocate(2 * count).unwrap() } else { source };
    let places = [0, (1 << 30) - 4, count - 8];
    let mark = |pe: u64, place: u64| (place << 8 | (pe + 1)).to_le_bytes();
    places
        .iter()
        .for_each(|&at| heap.write(job.pe(), source.slice(at..at + 8).unwrap(), &mark(job.pe().into(), at)).unwrap());
    world.run(pair, CollectiveCall::new(kind, Scalar::U8, count, dest, source)).unwrap();
    for (block, at) in (0..blocks).flat_map(|block| places.map(|at| (block, at))).filter(|_| job.pe() < 2) {
        assert_eq!(
            heap.read_own(dest.slice(block * count + at..block * count + at + 8).unwrap()).unwrap(),
            mark(block, at)
        );
    }
}

const BEYOND_31_BITS: u64 = (1 << 31) + 24;

pub fn check_large(job: &Job, rank: &dyn Device) {
    check_moves(job, rank, 1_100_001);
    check_marks(job, rank, CollectiveKind::Fcollect, BEYOND_31_BITS);
}

#[test]
fn counts_above_2_to_the_31_work() {
    on_ranks([2], |job| {
        check_marks(job, &Rank::new(job, &Emulator::new()), BROADCAST, BEYOND_31_BITS);
        let device = HostMemory::default();
        check_marks(job, &directly(job, &device), BROADCAST, BEYOND_31_BITS);
        // The pieces of several blocks have gaps between them.
        check_marks(job, &directly(job, &device), CollectiveKind::Fcollect, (1 << 30) + 24);
        assert!(*lock(&device.copied) < 1000, "only the marks were copied");
    });
}

#[test]
fn kernels_that_have_no_use_for_a_transfer_run_beside_it() {
    let beside = program(
        "pes 2\ninput x: i32[2, 99]\noutput y: i32[2, 99]\noutput z: i32[2, 99]\noutput w: i32[2, 99]\ndim r: 2\ndim i: 99
         collective alltoall x[r, i] -> y[r, i] over r\ncopy x[r, 98 - i] -> z[r, i]\ncopy y[r, 98 - i] -> w[r, i]",
    );
    let manifest = ordinate::compile(&beside, Target::default().for_ranks()).unwrap().manifest;
    assert_eq!((manifest.launches.len(), manifest.transfers[0].after, manifest.transfers[0].beside), (2, 0, 1));
    on_ranks([2], |job| _ = run_checked(&beside, &Rank::new(job, &Emulator::new()), Inputs::default()));
}

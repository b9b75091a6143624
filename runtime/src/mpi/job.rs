//! Ordinate's own communicators.

use super::post::Post;
use crate::internal::lock;
use crate::{Driver, Gpu, RuntimeError};
use mpi::environment::{Threading, is_finalized, is_initialized, threading_support};
use mpi::ffi;
use mpi::raw::FromRaw;
use mpi::topology::{Communicator, Group, SimpleCommunicator};
use ordinate_ir::{Team, limits};
use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard};

pub(super) struct Links {
    pub post: Post,
    /// The teams are made from this one, since making one may send messages that the post would take.
    whole: SimpleCommunicator,
    teams: HashMap<Team, SimpleCommunicator>,
}

// SAFETY: MPI's handles belong to no thread, and `Job::links` checks that the thread may call MPI.
unsafe impl Send for Links {}

impl Links {
    /// All its members must ask, and no other rank need.
    pub fn communicator(&mut self, team: Team) -> &SimpleCommunicator {
        if team.size == self.whole.size().unsigned_abs() {
            return &self.whole;
        }
        self.teams.entry(team).or_insert_with(|| {
            let members = self.whole.group().include(&Vec::from_iter(team.members().map(u32::cast_signed)));
            self.whole.split_by_subgroup(&members).expect("only a member asks for its team")
        })
    }
}

/// The ranks of a communicator, as the PEs of Ordinate's programs.
///
/// Once a rank fails, or two disagree on what to do next, every call on every rank gives an error that names them. Dropping a job
/// waits until all ranks have dropped theirs, and must come before MPI is finalised.
pub struct Job {
    pe: u32,
    pes: u32,
    local_rank: u32,
    links: Mutex<ManuallyDrop<Links>>,
}

fn check_usable() -> Result<(), RuntimeError> {
    let refuse = |reason: &str| Err(RuntimeError::Unavailable { driver: "MPI", reason: reason.to_owned() });
    if !is_initialized() || is_finalized() {
        return refuse("it has not been initialised, or has been finalised");
    }
    let mut is_main = 0;
    // SAFETY: any thread may ask, and the pointer is to a local.
    unsafe { ffi::MPI_Is_thread_main(&mut is_main) };
    if is_main == 0 && threading_support() < Threading::Serialized {
        return refuse("it was initialised for calls from one thread, and this is another");
    }
    Ok(())
}

/// What `MPI_COMM_NULL_COPY_FN` does: a duplicate of a communicator does not get the attribute.
unsafe extern "C" fn keep_to_itself(
    _: ffi::MPI_Comm,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    is_copied: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes the address of its flag.
    unsafe { is_copied.write(0) };
    0
}

impl Job {
    /// Every rank of `communicator` calls this. The job works on duplicates, so none of its messages meets the application's.
    pub fn new(communicator: &impl Communicator) -> Result<Self, RuntimeError> {
        // SAFETY: the communicator is alive while it is borrowed.
        unsafe { Self::from_raw(communicator.as_raw()) }
    }

    /// Like [`new`](Self::new), for a handle that `MPI_Comm_c2f` or mpi4py's `py2f` gave.
    ///
    /// # Safety
    ///
    /// It must be that of a live communicator, of the MPI library that Ordinate is linked with.
    pub unsafe fn from_fortran(handle: i32) -> Result<Self, RuntimeError> {
        // SAFETY: the caller vouches for it.
        check_usable().and_then(|()| unsafe { Self::from_raw(ffi::RSMPI_Comm_f2c(handle)) })
    }

    /// `given` must be alive, or null.
    unsafe fn from_raw(given: ffi::MPI_Comm) -> Result<Self, RuntimeError> {
        check_usable()?;
        let (mut is_between_groups, mut pes) = (0, 0);
        // SAFETY: the caller vouches for the communicator, and the pointers are to locals.
        unsafe {
            if given != ffi::RSMPI_COMM_NULL {
                ffi::MPI_Comm_test_inter(given, &mut is_between_groups);
                ffi::MPI_Comm_size(given, &mut pes);
            }
        }
        let pes = pes.unsigned_abs();
        if is_between_groups != 0 || !(1..=limits::PES).contains(&pes) {
            return Err(RuntimeError::Request(format!(
                "a job needs an intracommunicator of 1 to {} ranks",
                limits::PES
            )));
        }
        // SAFETY: likewise, and each duplicate is this job's alone. No status is looked at, so an error must not return.
        let [whole, for_post] = [(); 2].map(|()| unsafe {
            let mut own = ffi::RSMPI_COMM_NULL;
            ffi::MPI_Comm_dup(given, &mut own);
            ffi::MPI_Comm_set_errhandler(own, ffi::RSMPI_ERRORS_ARE_FATAL);
            SimpleCommunicator::from_raw(own)
        });
        let (pe, local_rank) = (whole.rank().unsigned_abs(), whole.split_shared(whole.rank()).rank().unsigned_abs());
        let links = Links { post: Post::new(for_post), whole, teams: HashMap::new() };
        Ok(Self { pe, pes, local_rank, links: Mutex::new(ManuallyDrop::new(links)) })
    }

    pub(super) fn links(&self) -> Result<MutexGuard<'_, ManuallyDrop<Links>>, RuntimeError> {
        check_usable().map(|()| lock(&self.links))
    }

    /// This rank's number, which is its PE's.
    pub fn pe(&self) -> u32 {
        self.pe
    }

    /// The number of ranks.
    pub fn pes(&self) -> u32 {
        self.pes
    }

    /// This rank's place among those on its machine.
    pub fn local_rank(&self) -> u32 {
        self.local_rank
    }

    /// The GPU of this rank, unless the machine has none. The ranks of a machine take its GPUs in turn.
    pub fn gpu(&self) -> Result<Option<Gpu>, RuntimeError> {
        let open = |driver: Driver| Gpu::open_in_turn_if_present(driver, self.local_rank).transpose();
        [Driver::Hip, Driver::Cuda].into_iter().find_map(open).transpose().map_err(|error| self.fail(&error))
    }

    /// Tells the other ranks that this one cannot go on. Returns the job's first failure, which names its rank.
    pub fn fail(&self, error: &RuntimeError) -> RuntimeError {
        self.links().map_or_else(|unusable| unusable, |mut links| links.post.fail(error))
    }

    /// Keeps the job until MPI is finalised, and drops it then. It is for a host whose exit has no order of its own, such as Python.
    ///
    /// After that its calls fail, since they find MPI finalised.
    #[doc(hidden)]
    pub fn until_finalised(self) -> &'static Self {
        extern "C" fn leave(_: ffi::MPI_Comm, _: c_int, job: *mut c_void, _: *mut c_void) -> c_int {
            // SAFETY: the attribute is the leaked job, and MPI deletes it once, as the last thing before it is finalised.
            unsafe { (*job.cast::<Job>()).leave() };
            0
        }
        let (job, mut key): (&Self, _) = (Box::leak(Box::new(self)), 0);
        // SAFETY: the pointer is to a local, and the attribute's value lives for ever.
        unsafe {
            ffi::MPI_Comm_create_keyval(Some(keep_to_itself), Some(leave), &mut key, std::ptr::null_mut());
            ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, std::ptr::from_ref(job).cast_mut().cast());
        }
        job
    }

    /// Nothing may use the links afterwards.
    unsafe fn leave(&self) {
        // Where MPI cannot be called, its handles cannot be freed either.
        if let Ok(mut links) = self.links() {
            links.post.leave();
            // SAFETY: the caller vouches that this is the last use.
            unsafe { ManuallyDrop::drop(&mut links) };
        }
    }

    /// Gives every rank the `bytes` of rank 0.
    #[doc(hidden)]
    pub fn share(&self, deed: &str, bytes: &[u8]) -> Result<Vec<u8>, RuntimeError> {
        let messages = vec![if self.pe == 0 { bytes.to_vec() } else { Vec::new() }; self.pes as usize];
        Ok(self.links()?.post.exchange(Team::world(self.pes), deed, messages)?.swap_remove(0))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // SAFETY: this is the last use.
        unsafe { self.leave() };
    }
}

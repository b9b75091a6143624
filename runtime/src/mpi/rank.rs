//! A device that is one PE of a job.

use super::service::Service;
use super::{Job, transfer};
use crate::device::peers::{Mailbox, Peers, Transfer};
use crate::device::staging::Staging;
use crate::internal::lock;
use crate::{ArrayShape, Device, Dispatch, Heap, ModuleId, Placement, RuntimeError, Stream};
use ordinate_ir::Team;
use std::collections::HashMap;
use std::ffi::{CStr, c_int};
use std::sync::Mutex;

/// One rank's device. Programs with `pes`, heaps and worlds that are made on it have a PE on each rank, and hold that PE's part here.
///
/// The members of a team make the same calls in the same order. A launch returns once its collectives are done, and the thread that
/// calls it serves them.
pub struct Rank<'d> {
    job: &'d Job,
    device: &'d dyn Device,
    is_direct: bool,
    /// Each has so many bytes.
    stagings: Mutex<(u64, Vec<Box<dyn Staging + 'd>>)>,
    /// The memory and the mailbox of each heap, by its address as PE 0 would have it.
    heaps: Mutex<HashMap<u64, [u64; 2]>>,
}

/// Whether MPI says that it takes the pointers of this kind of device. The functions are extensions of Open MPI and MPICH.
fn takes_pointers(kind: &str) -> bool {
    let names: &[&CStr] = match kind {
        "cuda" => &[c"MPIX_Query_cuda_support"],
        "hip" => &[c"MPIX_Query_rocm_support", c"MPIX_Query_hip_support"],
        _ => return false,
    };
    // SAFETY: each takes nothing and returns an `int`, and is null if MPI lacks it.
    let answer = |name: &&CStr| unsafe {
        let query: Option<extern "C" fn() -> c_int> =
            std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        query.is_some_and(|query| query() == 1)
    };
    std::env::var_os("ORDINATE_MPI_DIRECT").map_or_else(|| names.iter().any(answer), |given| given == "1")
}

impl<'d> Rank<'d> {
    /// Transfers hand MPI a GPU's own pointers if it says that it takes them, and otherwise go through pinned memory.
    /// `ORDINATE_MPI_DIRECT`, as 1 or 0, answers for it.
    pub fn new(job: &'d Job, device: &'d dyn Device) -> Self {
        Self {
            job,
            device,
            is_direct: takes_pointers(device.kind()),
            stagings: Mutex::default(),
            heaps: Mutex::default(),
        }
    }

    /// Says whether transfers are to hand MPI the device's own addresses.
    ///
    /// # Safety
    ///
    /// If so, MPI must be able to read and write the device's memory at those.
    #[must_use]
    pub unsafe fn with_direct_transfers(self, is_direct: bool) -> Self {
        Self { is_direct, ..self }
    }

    /// Whether they do.
    pub fn has_direct_transfers(&self) -> bool {
        self.is_direct
    }

    fn try_transfer(&self, transfer: &Transfer) -> Result<(), RuntimeError> {
        let (needed, mut stagings) = (transfer.piece_bytes() * transfer.blocks()[1], lock(&self.stagings));
        if !self.is_direct && (stagings.0 < needed || stagings.1.is_empty()) {
            *stagings = Default::default();
            *stagings = (needed, (0..4).map(|_| self.device.staging(needed as usize)).collect::<Result<_, _>>()?);
        }
        let (mut links, way) = (self.job.links()?, if self.is_direct { "from its device" } else { "through its host" });
        links.post.agree(transfer.team, &format!("{} {way}", transfer.deed()), false)?;
        if self.is_direct {
            // SAFETY: the session has checked the blocks against its buffers, and MPI has said that it reaches those.
            unsafe { transfer::direct(links.communicator(transfer.team), transfer) };
        } else {
            transfer::staged(links.communicator(transfer.team), transfer, &mut stagings.1);
            stagings.1.iter_mut().map(|own| own.finish()).fold(Ok(()), Result::and)?;
        }
        // No member may use its blocks unless all could read theirs.
        links.post.agree(transfer.team, "end a collective", false)
    }

    fn try_serve(
        &self,
        stream: Stream,
        module: ModuleId,
        dispatch: &Dispatch,
        mailboxes: &[Mailbox<'_>],
    ) -> Result<(), RuntimeError> {
        let post = &mut self.job.links()?.post;
        post.agree(self.everyone(), &format!("launch `{}` on {:?} workgroups", dispatch.kernel, dispatch.grid), false)?;
        let mut service = Service::new(post, self.pe(), mailboxes);
        self.device.launch_served(stream, module, dispatch, &mut |memory| service.answer(memory))?;
        service.post.agree(self.everyone(), &format!("end `{}`", dispatch.kernel), true)
    }
}

impl Peers for Rank<'_> {
    fn pe(&self) -> u32 {
        self.job.pe()
    }

    fn everyone(&self) -> Team {
        Team::world(self.job.pes())
    }

    fn agree(&self, team: Team, deed: &str) -> Result<(), RuntimeError> {
        self.job.links()?.post.agree(team, deed, false)
    }

    fn exchange(&self, team: Team, deed: &str, messages: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, RuntimeError> {
        self.job.links()?.post.exchange(team, deed, messages)
    }

    fn fail(&self, error: RuntimeError) -> RuntimeError {
        self.job.fail(&error)
    }

    fn transfer(&self, transfer: &Transfer) -> Result<(), RuntimeError> {
        self.try_transfer(transfer).map_err(|error| self.fail(error))
    }

    fn serve(
        &self,
        stream: Stream,
        module: ModuleId,
        dispatch: &Dispatch,
        mailboxes: &[Mailbox<'_>],
    ) -> Result<(), RuntimeError> {
        self.try_serve(stream, module, dispatch, mailboxes).map_err(|error| self.fail(error))
    }
}

/// Methods that the rank's own device carries out.
macro_rules! forwarded {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $type),*) -> $result { self.device.$name($($argument),*) })*
    };
}

impl Device for Rank<'_> {
    forwarded! {
        fn kind() -> &str;
        fn name() -> &str;
        fn target() -> &str;
        fn runs(target: &str) -> bool;
        fn lds_bytes() -> Option<u32>;
        fn load(image: &[u8]) -> Result<ModuleId, RuntimeError>;
        fn unload(module: ModuleId) -> Result<(), RuntimeError>;
        fn allocate(bytes: u64) -> Result<u64, RuntimeError>;
        fn allocate_on_host(bytes: u64) -> Result<u64, RuntimeError>;
        fn write(address: u64, bytes: &[u8]) -> Result<(), RuntimeError>;
        fn read(address: u64, bytes: &mut [u8]) -> Result<(), RuntimeError>;
        fn launch(module: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError>;
        fn launch_on(stream: Stream, module: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError>;
        fn tensor_map(address: u64, shape: &ArrayShape) -> Result<[u8; 128], RuntimeError>;
        fn prepare(module: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError>;
        fn finish() -> Result<(), RuntimeError>;
        fn resident_workgroups(module: ModuleId, dispatch: &Dispatch) -> Result<u64, RuntimeError>;
    }

    fn peers(&self) -> Option<&dyn Peers> {
        Some(self)
    }

    /// Only this PE's copy exists. The stride is minus the address of the heap's [mailbox](Heap::mailbox).
    fn allocate_symmetric(&self, pes: u32, bytes: u64) -> Result<Placement, RuntimeError> {
        if pes != self.job.pes() {
            return Err(RuntimeError::Request(format!(
                "a heap for {pes} PEs needs as many ranks, and the job has {}",
                self.job.pes()
            )));
        }
        let mailbox = self.device.allocate_on_host(Heap::MAILBOX_BYTES)?;
        let own = self.device.allocate(bytes).inspect_err(|_| _ = self.device.free(mailbox))?;
        let address = own + u64::from(self.pe()) * mailbox;
        lock(&self.heaps).insert(address, [own, mailbox]);
        Ok(Placement::new(address, mailbox.wrapping_neg()))
    }

    fn free(&self, address: u64) -> Result<(), RuntimeError> {
        let Some([own, mailbox]) = lock(&self.heaps).remove(&address) else { return self.device.free(address) };
        self.device.free(own).and(self.device.free(mailbox))
    }
}

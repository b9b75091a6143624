//! A compiled program, made ready on a device.

use crate::apart::{Apart, peers_for};
use crate::buffers::{Buffers, Placed};
use crate::internal::lock;
use crate::manifest::{Argument, Count, Launch, Role};
use crate::pes::{check_resident, naming_absent_pes, spread};
use crate::{ArrayShape, Device, Dispatch, Executable, Manifest, Module, Placement, RuntimeError, Sizes, Stream};
use ordinate_ir::Team;
use std::sync::Mutex;

/// An argument that changes when a buffer moves, or a scalar is written.
#[derive(Clone, PartialEq)]
enum Binding {
    Address {
        memory: usize,
        offset: u64,
    },
    TensorMap {
        memory: usize,
        offset: i64,
        shape: ArrayShape,
    },
    PeStride {
        memory: usize,
    },
    /// By its place in [`Launches::scalars`].
    Scalar(usize),
}

impl Binding {
    fn bytes(&self) -> usize {
        if matches!(self, Self::TensorMap { .. }) { 128 } else { 8 }
    }

    /// Leaves a scalar as it is.
    fn write(&self, argument: &mut [u8], buffers: &Buffers, device: &dyn Device) -> Result<(), RuntimeError> {
        match *self {
            Self::Address { memory, offset } => {
                argument.copy_from_slice(&buffers.placement(memory).address.wrapping_add(offset).to_le_bytes());
            }
            Self::TensorMap { memory, offset, ref shape } => {
                argument.copy_from_slice(
                    &device.tensor_map(buffers.placement(memory).address.wrapping_add_signed(offset), shape)?,
                );
            }
            Self::PeStride { memory } => argument.copy_from_slice(&buffers.placement(memory).pe_stride.to_le_bytes()),
            Self::Scalar(_) => {}
        }
        Ok(())
    }
}

/// A launch with all worked out, and the bindings of its arguments.
struct Ready {
    dispatch: Dispatch,
    bindings: Vec<Option<Binding>>,
}

#[derive(Default)]
struct Launches {
    ready: Vec<Ready>,
    /// The bytes of each scalar, which starts as zero.
    scalars: Vec<Vec<u8>>,
}

impl Launches {
    fn arguments(&mut self) -> impl Iterator<Item = (&mut Vec<u8>, &Binding)> {
        let all = self.ready.iter_mut().flat_map(|own| own.dispatch.arguments.iter_mut().zip(&own.bindings));
        all.filter_map(|(argument, binding)| Some((argument, binding.as_ref()?)))
    }
}

/// A loaded module and its buffers, at particular run-time sizes. Dropping it waits for the device if it has anything to release.
///
/// All the work is done when it is made. On a [`Gpu`](crate::Gpu), [`rebind`](Self::rebind), [`launch`](Self::launch)
/// and [`launch_on`](Self::launch_on) neither allocate nor wait. Its executions share its work memory, so use one session
/// for each stream that is to run at the same time.
///
/// On one rank of an MPI job, its buffers are that PE's alone, and a launch waits for its collectives.
pub struct Session<'d> {
    device: &'d dyn Device,
    module: Module<'d>,
    manifest: Manifest,
    allocations: Vec<u64>,
    buffers: Buffers,
    launches: Mutex<Launches>,
    apart: Option<Apart<'d>>,
}

impl<'d> Session<'d> {
    /// Checks the sizes, loads the module, allocates the buffers and runs the set-up launches.
    pub fn new(device: &'d dyn Device, executable: &Executable, sizes: &Sizes) -> Result<Self, RuntimeError> {
        Self::with_buffers(device, executable, sizes, &[])
    }

    /// Like [`new`](Self::new), with some buffers in memory of the caller's, which must be large enough and outlast
    /// the launches.
    ///
    /// Addresses and strides are multiples of 16, unless the manifest asks for less, and a stride counts only in a spread program. Only inputs may overlap.
    /// Scratch memory must start zeroed.
    pub fn with_buffers(
        device: &'d dyn Device,
        executable: &Executable,
        sizes: &Sizes,
        given: &[(&str, Placement)],
    ) -> Result<Self, RuntimeError> {
        executable.manifest.check_sizes(sizes)?;
        Self::of_module(Module::load(device, executable)?, executable, sizes, given)
    }

    /// Like [`with_buffers`](Self::with_buffers), where the executable's module is loaded already.
    pub fn of_module(
        module: Module<'d>,
        executable: &Executable,
        sizes: &Sizes,
        given: &[(&str, Placement)],
    ) -> Result<Self, RuntimeError> {
        let (manifest, device) = (&executable.manifest, module.device());
        manifest.check_sizes(sizes)?;
        let (peers, buffers) = (peers_for(device, manifest)?, Buffers::new(manifest, sizes)?);
        let apart = peers.map(|peers| Apart::new(peers, executable, &buffers, sizes)).transpose()?;
        let mut session = Self {
            device,
            module,
            manifest: manifest.clone(),
            allocations: Vec::new(),
            buffers,
            launches: Mutex::default(),
            apart,
        };
        session.rebind(given)?;
        session.allocate_the_rest()?;
        for (name, file) in manifest.buffers.iter().filter_map(|buffer| Some((&buffer.name, buffer.file.as_ref()?))) {
            let missing = || RuntimeError::Manifest(format!("`{file}` is missing"));
            session.write(name, executable.constants.get(file).ok_or_else(missing)?)?;
        }
        let scalars = manifest.buffers.iter().filter(|buffer| buffer.role == Role::Scalar);
        let scalars = scalars.map(|scalar| match scalar.bytes.resolve(sizes)? {
            bytes @ 1..=8 => Ok(vec![0; bytes]),
            _ => Err(RuntimeError::Manifest(format!("the scalar `{}` must have 1 to 8 bytes", scalar.name))),
        });
        let scalars = scalars.collect::<Result<_, _>>()?;
        session.launches = Launches { ready: session.resolve(manifest.launches_at(sizes)?, sizes)?, scalars }.into();
        for Ready { dispatch, .. } in session.resolve(&manifest.setup, sizes)? {
            device.launch(session.module.id(), &dispatch)?;
            // The launches that follow may be on any stream.
            session.finish()?;
        }
        Ok(session)
    }

    fn allocate_the_rest(&mut self) -> Result<(), RuntimeError> {
        for memory in self.buffers.memories.iter_mut().filter(|memory| memory.placement.is_none()) {
            let (parts, bytes) = (memory.parts, memory.part_capacity);
            let own = match self.manifest.spread {
                _ if memory.is_on_host => Placement::at(self.device.allocate_on_host(bytes)?),
                true => self.device.allocate_symmetric(parts, bytes)?,
                false => Placement::new(self.device.allocate(bytes * u64::from(parts))?, bytes),
            };
            self.allocations.push(own.address);
            memory.placement = Some(own);
        }
        Ok(())
    }

    /// Moves some buffers to memory of the caller's, as for [`with_buffers`](Self::with_buffers). Their aliases follow.
    /// Launches that have been started are not affected, and after an error nothing has moved.
    pub fn rebind(&mut self, given: &[(&str, Placement)]) -> Result<(), RuntimeError> {
        match self.device.peers() {
            Some(peers) => self
                .buffers
                .place(&Vec::from_iter(given.iter().map(|own| (own.0, Placement::at(own.1.on(peers.pe())))))),
            None => self.buffers.place(given),
        }?;
        lock(&self.launches)
            .arguments()
            .try_for_each(|(argument, binding)| binding.write(argument, &self.buffers, self.device))
    }

    fn scalar(&self, name: &str) -> Option<usize> {
        self.manifest.buffers.iter().filter(|buffer| buffer.role == Role::Scalar).position(|scalar| scalar.name == name)
    }

    fn resolve(&self, launches: &[Launch], sizes: &Sizes) -> Result<Vec<Ready>, RuntimeError> {
        let mut all = Vec::new();
        for launch in launches {
            let (first, bindings) = self.dispatch(launch, sizes, self.device.peers().map_or(0, |own| own.pe()))?;
            let dispatches = match self.manifest.local_pes().filter(|_| self.manifest.spread) {
                Some(pes) => spread(self.device, pes, |first_pe| Ok(self.dispatch(launch, sizes, first_pe)?.0))?,
                None => vec![first],
            };
            for dispatch in dispatches {
                self.device.prepare(self.module.id(), &dispatch)?;
                if launch.waits {
                    check_resident(self.device, self.module.id(), &dispatch)?;
                }
                all.push(Ready { dispatch, bindings: bindings.clone() });
            }
        }
        Ok(all)
    }

    fn dispatch(
        &self,
        launch: &Launch,
        sizes: &Sizes,
        first_pe: u32,
    ) -> Result<(Dispatch, Vec<Option<Binding>>), RuntimeError> {
        let bound = |binding: Binding| {
            let mut bytes = vec![0; binding.bytes()];
            binding.write(&mut bytes, &self.buffers, self.device).map(|()| (bytes, Some(binding)))
        };
        let all = |counts: &[Count]| counts.iter().map(|count| count.resolve(sizes)).collect::<Result<Vec<u64>, _>>();
        let resolve = |argument: &Argument| {
            Ok(match argument {
                Argument::Buffer { buffer, offset } => {
                    let (placed, offset) = (self.buffers.get(buffer)?, offset.resolve::<u64>(sizes)?);
                    if offset > placed.part_bytes {
                        return Err(RuntimeError::Manifest(format!("offset {offset} lies outside `{buffer}`")));
                    }
                    bound(Binding::Address { memory: placed.memory, offset })?
                }
                Argument::TensorMap { tensor_map: map } => {
                    let (element_bytes, box_sizes) = (map.element_bytes, map.box_sizes.clone());
                    let shape =
                        ArrayShape { element_bytes, sizes: all(&map.sizes)?, strides: all(&map.strides)?, box_sizes };
                    bound(Binding::TensorMap {
                        memory: self.buffers.get(&map.buffer)?.memory,
                        offset: map.offset.resolve(sizes)?,
                        shape,
                    })?
                }
                Argument::PeStride { pe_stride } => {
                    bound(Binding::PeStride { memory: self.buffers.get(pe_stride)?.memory })?
                }
                Argument::Scalar { scalar } => {
                    let missing = || RuntimeError::Manifest(format!("`{scalar}` is no scalar"));
                    bound(Binding::Scalar(self.scalar(scalar).ok_or_else(missing)?))?
                }
                Argument::U32 { u32: value } => (value.resolve::<u32>(sizes)?.to_le_bytes().to_vec(), None),
                Argument::I64 { i64: value } => (value.resolve::<i64>(sizes)?.to_le_bytes().to_vec(), None),
                Argument::FirstPe { .. } => (u64::from(first_pe).to_le_bytes().to_vec(), None),
            })
        };
        let [x, y, z] = &launch.grid;
        let mut dispatch =
            Dispatch::new(&launch.kernel, [x.resolve(sizes)?, y.resolve(sizes)?, z.resolve(sizes)?], launch.block);
        let (arguments, bindings) = launch.args.iter().map(resolve).collect::<Result<_, _>>()?;
        (dispatch.dynamic_lds, dispatch.scatters, dispatch.arguments) =
            (launch.dynamic_lds, launch.scatters, arguments);
        (dispatch.overlaps, dispatch.cluster) = (launch.overlaps, launch.cluster);
        Ok((dispatch, bindings))
    }

    /// On a rank: says that only these PEs will launch it.
    #[doc(hidden)]
    pub fn set_team(&mut self, team: Team) {
        self.apart.iter_mut().for_each(|own| own.team = team);
    }

    /// The manifest that it runs.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Where a buffer lies on the device, or on PE 0.
    pub fn address(&self, name: &str) -> Result<u64, RuntimeError> {
        Ok(self.buffers.get(name)?.placement.address)
    }

    /// Fills a whole buffer, with any PEs' parts end to end. For a scalar, it sets what later launches pass, and neither
    /// allocates nor waits.
    pub fn write(&self, name: &str, contents: &[u8]) -> Result<(), RuntimeError> {
        let check = |bytes: u64| match contents.len() {
            given if given as u64 == bytes => Ok(()),
            given => Err(RuntimeError::Request(format!("`{name}` holds {bytes} bytes, and {given} were given"))),
        };
        if let Some(place) = self.scalar(name) {
            let mut launches = lock(&self.launches);
            check(launches.scalars[place].len() as u64)?;
            launches.scalars[place].copy_from_slice(contents);
            let own = launches.arguments().filter(|argument| *argument.1 == Binding::Scalar(place));
            own.for_each(|(argument, _)| argument[..contents.len()].copy_from_slice(contents));
            return Ok(());
        }
        let Placed { placement, parts, part_bytes, .. } = self.buffers.get(name)?;
        check(part_bytes * u64::from(parts))?;
        let mut parts = (0..).zip(contents.chunks(part_bytes.max(1) as usize));
        self.explained(parts.try_for_each(|(pe, part)| self.device.write(placement.on(pe), part)))
    }

    /// The contents of a buffer, once every launch so far has finished.
    pub fn read(&self, name: &str) -> Result<Vec<u8>, RuntimeError> {
        if let Some(place) = self.scalar(name) {
            return Ok(lock(&self.launches).scalars[place].clone());
        }
        let Placed { placement, parts, part_bytes, .. } = self.buffers.get(name)?;
        let mut contents = vec![0; part_bytes as usize * parts as usize];
        let mut parts = (0..).zip(contents.chunks_mut(part_bytes.max(1) as usize));
        self.explained(parts.try_for_each(|(pe, part)| self.device.read(placement.on(pe), part))).map(|()| contents)
    }

    /// Starts one execution of the program.
    pub fn launch(&self) -> Result<(), RuntimeError> {
        self.launch_on(Stream::DEFAULT)
    }

    /// Starts one execution on `stream`, which may be capturing a graph.
    pub fn launch_on(&self, stream: Stream) -> Result<(), RuntimeError> {
        if let Some(apart) = &self.apart {
            let launches = lock(&self.launches);
            let dispatches = Vec::from_iter(launches.ready.iter().map(|own| &own.dispatch));
            return apart.execute((self.device, self.module.id(), stream), &dispatches, &self.buffers);
        }
        let launch = |ready: &Ready| self.device.launch_on(stream, self.module.id(), &ready.dispatch);
        self.explained(lock(&self.launches).ready.iter().try_for_each(launch))
    }

    /// Waits for every launch so far.
    pub fn finish(&self) -> Result<(), RuntimeError> {
        self.explained(self.device.finish())
    }

    fn explained(&self, outcome: Result<(), RuntimeError>) -> Result<(), RuntimeError> {
        let semaphores = self.manifest.buffers.iter().filter(|buffer| buffer.semaphores);
        let semaphores = semaphores.filter_map(|buffer| self.buffers.get(&buffer.name).ok());
        let semaphores = semaphores.map(|placed| (placed.placement, placed.part_bytes));
        outcome
            .map_err(|error| naming_absent_pes(error, self.device, self.manifest.local_pes().unwrap_or(1), semaphores))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // After a fault these fail too, and the fault has been reported already.
        if !self.allocations.is_empty() {
            let _ = self.device.finish();
        }
        for &address in &self.allocations {
            let _ = self.device.free(address);
        }
    }
}

//! Finding memory for the temporaries that fusion has left.

use crate::analysis::dependence::{Dependences, race_within};
use crate::analysis::{Addresses, bytes_of};
use crate::{Machine, Pass};
use ordinate_ir::{Buffer, BufferRole, Diagnostic, Dim, MapError, Path, Program, Role, Scalar, Step, View};
use rustc_hash::{FxHashMap, FxHashSet};

/// The search keeps the best that it has found after this many choices.
const MOST_CHOICES: usize = 2000;

/// Puts each temporary in work memory that others share, or in elements of an output that a later
/// step overwrites anyway. It never uses an input, or the gaps between an output's elements.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct AssignBuffers;

impl AssignBuffers {
    pub(crate) const NAME: &str = "assign-buffers";
}

/// The steps that access each memory, in order.
type Users = FxHashMap<Buffer, Vec<usize>>;

/// A temporary, with the first and the last step that use it.
#[derive(Clone, Copy)]
struct Life {
    buffer: Buffer,
    first: usize,
    last: usize,
    /// Whether a host moves it, and so needs its elements end to end.
    is_packed: bool,
}

/// Elements of an output that hold nothing of value from step `first` until step `last` writes them all.
struct Vacancy {
    buffer: Buffer,
    first: usize,
    last: usize,
    /// The size and the stride of each dimension, slowest first.
    digits: Vec<(u64, i128)>,
    offset: i128,
}

impl Vacancy {
    fn before(
        program: &Program,
        (steps, users): (&[Step], &Users),
        last: usize,
        view: &View,
    ) -> Result<Option<Self>, MapError> {
        let memory = program.memory_of(view.buffer);
        let touches = |step: &Step, is_write: bool| {
            step.accesses().iter().any(|access| program.memory_of(access.0.buffer) == memory && access.1 == is_write)
        };
        if !program.buffer(view.buffer).role.is_visible()
            || matches!(steps[last], Step::Kernel(_) | Step::Tile(_) | Step::Collective(_))
            || touches(&steps[last], false)
            || program.buffer(view.buffer).alignment < ordinate_ir::BufferInfo::ALIGNMENT
        {
            return Ok(None);
        }
        let mut addresses = Addresses::new(program);
        let (sum, mut digits) = (addresses.of(view)?.0, Vec::new());
        for &dim in view.path.from.iter().filter(|&&dim| program.static_size(dim) != Some(1)) {
            digits.push((program.static_size(dim).unwrap_or(0), sum.coefficient(addresses.variable(dim))));
        }
        if !addresses.is_total(view)?
            || digits.len() != sum.terms.len()
            || digits.iter().any(|digit| digit.0 == 0 || digit.1 == 0)
        {
            return Ok(None);
        }
        digits.sort_by_key(|digit| digit.1.abs());
        digits.dedup_by(|slower, faster| {
            (slower.1 == faster.1 * i128::from(faster.0)).then(|| faster.0 *= slower.0).is_some()
        });
        digits.reverse();
        let previous = users[&memory][..users[&memory].partition_point(|&number| number < last)].last().copied();
        let first = previous.map_or(0, |number| number + usize::from(touches(&steps[number], true)));
        Ok(Some(Self { buffer: view.buffer, first, last, digits, offset: sum.constant })
            .filter(|own| !own.digits.is_empty()))
    }

    fn elements(&self) -> u64 {
        self.digits.iter().map(|digit| digit.0).product()
    }

    /// A temporary's view, with its elements dealt out to the vacant ones in order.
    fn host(&self, program: &mut Program, view: &View) -> Result<View, MapError> {
        let (route, elements) = (program.route_of(&view.path)?, program.buffer(self.buffer).dim);
        let own = program.splice(&route, &view.path.from)[0];
        program.set_role(own, Role::Linear);
        let (vacant, end) = (program.dim("vacant", self.elements()), program.dim_like(elements));
        let digits: Vec<Dim> = self.digits.iter().map(|digit| program.dim("vacant", digit.0)).collect();
        program.slice(own, vacant, 0);
        program.tile(vacant, &digits);
        program.join(digits, end, self.digits.iter().map(|digit| digit.1), self.offset);
        program.set_role(end, Role::User);
        let mut hosted = view.clone();
        (hosted.buffer, hosted.path) = (self.buffer, Path::new(&view.path.from, end));
        Ok(hosted)
    }

    /// Moves all of a step's views of `tenant` here. Equal views stay equal, as a collective in place needs.
    fn host_all(&self, program: &mut Program, step: &mut Step, tenant: Buffer) -> Result<(), MapError> {
        let mut hosted: FxHashMap<View, View> = FxHashMap::default();
        for (view, _) in step.accesses().into_iter().filter(|access| access.0.buffer == tenant) {
            if !hosted.contains_key(view) {
                hosted.insert(view.clone(), self.host(program, view)?);
            }
        }
        step.edit_views(|view| hosted.get(view).into_iter().for_each(|new| *view = new.clone()));
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Home {
    Vacancy(usize),
    Work(usize),
}

struct Search<'a> {
    program: &'a mut Program,
    steps: &'a [Step],
    users: &'a Users,
    /// Latest first.
    lives: Vec<Life>,
    vacancies: Vec<Vacancy>,
    homes: Vec<Home>,
    best: Option<(u128, Vec<Home>)>,
    choices: usize,
    /// Whether a step can work in place, by the temporaries that share a memory in it, and any vacancy that they are in.
    verdicts: FxHashMap<(usize, Vec<Buffer>, Option<usize>), bool>,
}

impl Search<'_> {
    fn sizes(&self, homes: &[Home]) -> Vec<u128> {
        let mut sizes = Vec::new();
        for (life, home) in self.lives.iter().zip(homes) {
            if let &Home::Work(number) = home {
                sizes.resize(sizes.len().max(number + 1), 0);
                sizes[number] = bytes_of(self.program, life.buffer).max(sizes[number]);
            }
        }
        sizes
    }

    /// Whether a step is still right once `tenants` share one memory, which may be that of a vacancy.
    fn is_safe(&mut self, step: usize, tenants: Vec<Buffer>, vacancy: Option<usize>) -> Result<bool, MapError> {
        let key = (step, tenants, vacancy);
        if let Some(&known) = self.verdicts.get(&key) {
            return Ok(known);
        }
        let (tenants, vacancy) = (&key.1, vacancy.map(|number| &self.vacancies[number]));
        let home = vacancy.map_or(tenants[0], |vacancy| self.program.memory_of(vacancy.buffer));
        let memory_of = |program: &Program, buffer: Buffer| {
            if tenants.contains(&buffer) { home } else { program.memory_of(buffer) }
        };
        let mut step = self.steps[step].clone();
        let [readers, writers] = [false, true].map(|is_write| -> FxHashSet<Buffer> {
            let accesses = step.accesses().into_iter().filter(|access| access.1 == is_write);
            accesses.map(|access| access.0.buffer).filter(|&buffer| memory_of(self.program, buffer) == home).collect()
        });
        let is_safe = if writers.len() > 1 {
            false
        } else if readers.is_empty() || writers.is_empty() {
            true
        } else if let Step::Map(_) = step {
            if let Some(vacancy) = vacancy {
                tenants.iter().try_for_each(|&tenant| vacancy.host_all(self.program, &mut step, tenant))?;
            }
            matches!(&step, Step::Map(map) if race_within(self.program, map, memory_of)?.is_none())
        } else {
            // Any other step can only go on working in place where it did so before.
            readers == writers
        };
        Ok(*self.verdicts.entry(key).or_insert(is_safe))
    }

    fn admits(&mut self, life: Life, home: Home) -> Result<bool, MapError> {
        let mut vacancy = None;
        if let Home::Vacancy(number) = home {
            let (own, info) = (&self.vacancies[*vacancy.insert(number)], self.program.buffer(life.buffer));
            let fits = info.scalar == self.program.buffer(own.buffer).scalar
                && self.program.static_size(info.dim) <= Some(own.elements())
                && (!life.is_packed || matches!(own.digits[..], [(_, 1)]));
            if !fits || life.first < own.first || life.last > own.last {
                return Ok(false);
            }
        }
        let neighbours: Vec<Life> =
            self.lives.iter().zip(&self.homes).filter(|pair| *pair.1 == home).map(|pair| *pair.0).collect();
        // Two may meet only in a step that reads the one for the last time and writes the other for the first.
        let precedes =
            |a: &Life, b: &Life| a.last < b.first || (a.last == b.first && a.first < a.last && b.first < b.last);
        if !neighbours.iter().all(|other| precedes(&life, other) || precedes(other, &life)) {
            return Ok(false);
        }
        // In a vacancy the addresses change, so each step that updates the temporary in place is looked at again.
        let users = if vacancy.is_some() { self.users[&life.buffer].clone() } else { vec![life.first, life.last] };
        for step in users {
            let tenants = neighbours.iter().chain([&life]).filter(|other| (other.first..=other.last).contains(&step));
            let tenants: Vec<Buffer> = tenants.map(|other| other.buffer).collect();
            if (tenants.len() > 1 || vacancy.is_some()) && !self.is_safe(step, tenants, vacancy)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The homes to try for the next temporary, given those so far. There are none at the end, or at a dead end.
    fn options(&mut self) -> std::vec::IntoIter<Home> {
        let sizes = self.sizes(&self.homes);
        let total: u128 = sizes.iter().sum();
        let mut options = Vec::new();
        if self.best.as_ref().is_none_or(|best| total < best.0 && self.choices <= MOST_CHOICES) {
            if self.homes.len() == self.lives.len() {
                self.best = Some((total, self.homes.clone()));
            } else {
                options.extend((0..self.vacancies.len()).map(Home::Vacancy).chain((0..=sizes.len()).map(Home::Work)));
            }
        }
        options.into_iter()
    }

    /// Depth first, on a stack of its own, since a program may have thousands of temporaries.
    fn run(&mut self) -> Result<(), MapError> {
        let mut untried = vec![self.options()];
        while let Some(options) = untried.last_mut() {
            match options.next().filter(|_| self.best.is_none() || self.choices <= MOST_CHOICES) {
                Some(home) if self.admits(self.lives[self.homes.len()], home)? => {
                    self.choices += 1;
                    self.homes.push(home);
                    untried.push(self.options());
                }
                Some(_) => {}
                None => _ = (untried.pop(), self.homes.pop()),
            }
        }
        Ok(())
    }
}

fn assign(program: &mut Program, steps: &mut [Step], machine: &Machine) -> Result<(), MapError> {
    let mut users = Users::default();
    let dependences = Dependences::new(program, steps);
    let owners: FxHashSet<Buffer> = program.buffers().filter_map(|(_, info)| info.alias).collect();
    for (number, step) in steps.iter().enumerate() {
        for (view, _) in step.accesses() {
            users.entry(program.memory_of(view.buffer)).or_default().push(number);
        }
    }
    let mut lives = Vec::new();
    for (buffer, info) in program.buffers().filter(|(_, info)| info.role == BufferRole::Temp && info.alias.is_none()) {
        let is_free = program.static_size(info.dim).is_some_and(|size| size > 0)
            && !owners.contains(&buffer)
            && !dependences.is_remote(program, buffer);
        if let Some(own) = users.get(&buffer).filter(|_| is_free) {
            let is_packed = machine.pes_are_apart && own.iter().any(|&step| matches!(steps[step], Step::Collective(_)));
            lives.push(Life { buffer, first: own[0], last: own[own.len() - 1], is_packed });
        }
    }
    if lives.is_empty() {
        return Ok(());
    }
    lives.sort_by_key(|life| std::cmp::Reverse(life.first));
    let mut vacancies = Vec::new();
    for (number, step) in steps.iter().enumerate() {
        let written =
            step.accesses().into_iter().filter(|access| access.1 && !dependences.is_remote(program, access.0.buffer));
        let found: Vec<_> = written
            .map(|access| Vacancy::before(program, (steps, &users), number, access.0))
            .collect::<Result<_, _>>()?;
        // Two views of one step might overlap.
        vacancies.extend(found.into_iter().flatten().max_by_key(Vacancy::elements));
    }
    let mut search = Search {
        program,
        steps,
        users: &users,
        lives,
        vacancies,
        homes: Vec::new(),
        best: None,
        choices: 0,
        verdicts: FxHashMap::default(),
    };
    search.run()?;
    let homes = search.best.take().map(|best| best.1).unwrap_or_default();
    let (sizes, Search { lives, vacancies, .. }) = (search.sizes(&homes), search);
    let work: Vec<Buffer> = sizes.into_iter().map(|bytes| program.temp("work", Scalar::U8, [bytes as u64])).collect();
    for (life, home) in lives.iter().zip(homes) {
        let vacancy = match home {
            Home::Vacancy(number) => &vacancies[number],
            Home::Work(number) => {
                program.alias(life.buffer, work[number]);
                continue;
            }
        };
        steps[life.first..=life.last].iter_mut().try_for_each(|step| vacancy.host_all(program, step, life.buffer))?;
    }
    Ok(())
}

impl Pass for AssignBuffers {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        if program.buffers().all(|(_, info)| info.role != BufferRole::Temp) {
            return Ok(());
        }
        let mut steps = program.take_steps();
        let outcome = assign(program, &mut steps, machine);
        steps.into_iter().for_each(|step| program.push(step));
        outcome.and_then(|()| program.prune()).map_err(Diagnostic::from)
    }
}

//! Planning, fusion and buffer assignment, chosen together by the program's strategy.

use super::legalize::legalize;
use crate::analysis::{bytes_of, work_bytes};
use crate::pass::Options;
use crate::{AssignBuffers, Fuse, Fusion, Machine, Pass, PassError, Plan, PlanDfts, SplitReductions};
use ordinate_ir::{BufferRole, Diagnostic, Program, Step, Strategy};

/// What scheduling decided.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The tree of each transform, in order.
    pub plans: Vec<Plan>,
    /// The fusions that were made, in order, and then those that were declined.
    pub fusions: Vec<Fusion>,
    /// The device memory that is needed beside the inputs, the outputs and the constants.
    pub work_bytes: u128,
}

/// Runs `plan-dfts`, `fuse`, `split-reductions` and `assign-buffers`. If the work memory is more than the program's
/// [`Strategy`] allows, it tries again with each batch in 2, 4 and 8 pieces that reuse it.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    fuse: Fuse,
    lds_budget: Option<u32>,
}

impl Schedule {
    pub(crate) const NAME: &str = "schedule";

    /// With these settings for fusion.
    pub fn new(fuse: Fuse) -> Self {
        Self { fuse, lds_budget: None }
    }

    /// Plans and fuses so that no kernel holds more than this on chip. That takes more launches, and fewer registers.
    #[must_use]
    pub fn within(self, lds_bytes: u32) -> Self {
        Self { lds_budget: Some(lds_bytes), ..self }
    }

    pub(crate) fn from_options(options: &mut Options<'_>) -> Result<Self, PassError> {
        Fuse::from_options(options).map(Self::new)
    }

    /// The result, and the size of one copy of the data. A temporary of padded length counts as one.
    fn candidate(
        &self,
        original: &Program,
        machine: &Machine,
        pieces: u64,
    ) -> Result<(Program, Explanation, u128), Diagnostic> {
        let mut program = original.clone();
        super::pack::pack_results(&mut program)?;
        let plans = PlanDfts::apply(&mut program, machine, pieces)?;
        crate::lower::pack_collectives(&mut program, machine)?;
        let mut fusions = self.fuse.stream(&mut program)?;
        legalize(&mut program)?;
        fusions.extend(self.fuse.apply(&mut program, machine)?);
        let data = program.buffers().filter(|(_, info)| info.role.is_visible() || info.role == BufferRole::Temp);
        let one_copy = data.map(|(buffer, _)| bytes_of(&program, buffer)).max().unwrap_or(0);
        SplitReductions::default().apply(&mut program, machine)?;
        AssignBuffers.run(&mut program, machine)?;
        legalize(&mut program)?;
        let explanation = Explanation { plans, fusions, work_bytes: work_bytes(&program) };
        Ok((program, explanation, one_copy))
    }

    /// Like [`run`](Pass::run), and says what it decided.
    pub fn apply(&self, program: &mut Program, machine: &Machine) -> Result<Explanation, Diagnostic> {
        let machine =
            &Machine { lds_bytes: machine.lds_bytes.min(self.lds_budget.unwrap_or(u32::MAX)), ..machine.clone() };
        let (mut best, mut explanation, one_copy) = self.candidate(program, machine, 1)?;
        // With fusion held back, the steps are to stay as they are named.
        let may_split = self.fuse == Fuse::default() && program.steps().iter().any(|step| matches!(step, Step::Dft(_)));
        let (allowed, pieces): (u128, &[u64]) = match program.strategy() {
            Strategy::MinBuffer if may_split => (explanation.work_bytes.saturating_sub(1), &[8]),
            Strategy::Balance if may_split => (one_copy, &[2, 4, 8]),
            _ => (u128::MAX, &[]),
        };
        for &pieces in pieces {
            if explanation.work_bytes > allowed {
                let (other, its_explanation, _) = self.candidate(program, machine, pieces)?;
                if its_explanation.work_bytes <= allowed {
                    (best, explanation) = (other, its_explanation);
                }
            }
        }
        *program = best;
        Ok(explanation)
    }
}

impl Pass for Schedule {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        self.apply(program, machine).map(drop)
    }
}

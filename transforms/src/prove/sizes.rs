//! Which run-time sizes a launch accepts. Every other verdict speaks only of those.

use super::search::{Effort, Searched};
use super::walk::Walk;
use super::{Counterexample, Prover, Verdict};
use ordinate_ir::{Condition, Sizes};

impl Prover<'_> {
    /// Runs `ask` over all the declared sizes, and not only the accepted ones.
    fn over_declared_sizes<T>(&mut self, ask: impl FnOnce(&mut Self, &[Condition]) -> T) -> T {
        let conditions = std::mem::take(&mut self.accepted);
        let answer = ask(self, &conditions);
        self.accepted = conditions;
        answer
    }

    /// Whether a launch accepts every combination of the declared run-time sizes.
    pub fn accepts_all_sizes(&mut self) -> Verdict {
        self.over_declared_sizes(|this, conditions| {
            conditions.iter().fold(Verdict::Proved, |verdict, condition| {
                let decide = || {
                    Ok::<_, std::convert::Infallible>(
                        this.decide(&Walk::default(), condition.holds, |_, _, _| condition.otherwise.clone()),
                    )
                };
                let Ok(verdict) = verdict.and(decide);
                verdict
            })
        })
    }

    /// Whether a launch accepts any run-time sizes at all.
    pub(super) fn accepts_some_sizes(&mut self) -> Verdict {
        let searched = self.over_declared_sizes(|this, conditions| {
            let accepted = this.all(conditions.iter().map(|condition| condition.holds));
            let refused = this.exprs.select(accepted, 0, 1);
            this.settle(&Walk::default(), refused, Effort::Full)
        });
        match searched {
            Searched::Found(..) => Verdict::Proved,
            Searched::Inconclusive => Verdict::Unknown,
            Searched::Exhausted => {
                let parameters = self.program.parameters().iter();
                let sizes: Sizes =
                    parameters.map(|parameter| (parameter.name.clone(), self.exprs.range(parameter.expr).lo)).collect();
                let broken = self.accepted.iter().find(|condition| self.exprs.eval(condition.holds, &sizes) == Ok(0));
                let cause = broken.map(|condition| format!("{}, and ", condition.otherwise)).unwrap_or_default();
                Verdict::Refuted(Counterexample {
                    sizes,
                    points: Vec::new(),
                    consequence: format!("{cause}no other sizes are accepted either"),
                })
            }
        }
    }
}

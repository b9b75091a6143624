//! Views that index a buffer by its shape. They are shorthand for transforms.
//!
//! With `x: f32[8, 6]`, `x[2 * i + 1, j]` is `join i -> axis strides (2) offset 1` and `flatten (axis, j) -> x`.

use super::Program;
use crate::{BinaryOp, Buffer, Dim, Expr, Node, Path, Role, Stage, View};
use rustc_hash::FxHashMap;

impl Program {
    /// The view of `buffer` at one index for each of its axes. Each index is an expression over run-time sizes and the
    /// [indices](crate::CoordGraph::index) of `dims`, which must not be empty.
    ///
    /// With `is_padded`, the view is not valid where an index leaves its axis. Otherwise the prover refutes that.
    ///
    /// ```
    /// use ordinate_ir::{Program, Scalar, Sizes};
    ///
    /// let mut program = Program::new();
    /// let (x, i) = (program.input("x", Scalar::F32, [4, 6]), program.dim("i", 4));
    /// let index = program.index(i);
    /// let before = (program.exprs_mut().terms().of(index) - 1).expr();
    /// let below_diagonal = program.indexed(x, &[i], &[index, before], true);
    /// let map = program.forward(&[i], &[below_diagonal.path.to])?;
    /// assert_eq!(map.eval(&[2], &Sizes::new())?, Some(vec![13]));
    /// assert_eq!(map.eval(&[0], &Sizes::new())?, None);
    /// # Ok::<(), ordinate_ir::MapError>(())
    /// ```
    pub fn indexed(&mut self, buffer: Buffer, dims: &[Dim], indices: &[Expr], is_padded: bool) -> View {
        let info = self.buffer(buffer).clone();
        if indices.len() != info.shape.len() || dims.is_empty() {
            let (name, rank, found) = (&info.name, info.shape.len(), indices.len());
            let message =
                format!("`{name}` has {rank} axes, and is given {found} indices over {} dimensions", dims.len());
            self.misuses.push(crate::Diagnostic::new(self.origin().position, message));
            return self.view(buffer, dims);
        }
        let axes = self.axes_at(&info.name, dims, indices.iter().copied().zip(info.shape), is_padded);
        View::new(buffer, Path::new(dims, self.separate_view(buffer, axes).path.to))
    }

    /// For each index and size, a dimension that `dims` lead to. There is always at least one.
    pub(crate) fn axes_at(
        &mut self,
        name: &str,
        dims: &[Dim],
        indices: impl IntoIterator<Item = (Expr, Expr)>,
        is_padded: bool,
    ) -> Vec<Dim> {
        let (variables, mut axes) = (Vec::from_iter(dims.iter().map(|&dim| (dim, self.index(dim)))), Vec::new());
        for (number, (index, size)) in indices.into_iter().enumerate() {
            let is_whole_axis = |&&(dim, variable): &&(Dim, Expr)| {
                variable == index && self.exprs().same_size(self[dim].size, size) && !axes.contains(&dim)
            };
            let own = variables.iter().find(is_whole_axis).map(|own| own.0);
            axes.push(own.unwrap_or_else(|| {
                let axis = self.dim(&format!("{name}.axis{number}"), size);
                self.lead_to_axis(&variables, index, axis, is_padded);
                axis
            }));
        }
        if axes.is_empty() {
            let (axis, zero) = (self.dim(&format!("{name}.axis"), 1), self.exprs_mut().constant(0));
            self.lead_to_axis(&variables, zero, *axes.push_mut(axis), false);
        }
        axes
    }

    /// A `join` has an inverse, which fusion needs, so it is preferred to a `custom`.
    fn lead_to_axis(&mut self, variables: &[(Dim, Expr)], index: Expr, axis: Dim, is_padded: bool) {
        let symbols = self.exprs().symbols_in(&[index]);
        let mut used: Vec<(Dim, Expr)> = variables.iter().copied().filter(|own| symbols.contains(&own.1)).collect();
        if used.is_empty() {
            used.extend(variables.iter().min_by_key(|own| self.static_size(own.0) != Some(1)));
        }
        let (dims, used): (Vec<Dim>, Vec<Expr>) = used.into_iter().unzip();
        if let Some(mut strides) = self.linear_form(index, &used).filter(|_| !is_padded) {
            let offset = strides.remove(dims.len());
            self.join(dims, axis, strides, offset);
            return;
        }
        let (mut formulas, size) = (self.formulas(&dims, |_| Vec::new()), self[axis].size);
        formulas.values.push(index);
        if is_padded {
            let index = self.exprs_mut().terms().of(index);
            formulas.valid = (index.ge(0) & index.lt(size)).expr();
        }
        self.custom(dims, [axis], formulas, None);
    }

    /// The factor of each of `variables` in `expr`, and then the rest, if it is such a sum.
    fn linear_form(&mut self, expr: Expr, variables: &[Expr]) -> Option<Vec<Expr>> {
        let (exprs, mut forms) = (self.exprs_mut(), FxHashMap::<Expr, Vec<Expr>>::default());
        let (zero, one, rest) = (exprs.constant(0), exprs.constant(1), variables.len());
        for part in exprs.subexpressions(&[expr]) {
            let is_fixed = |part: Expr| exprs.facts(part).stage < Stage::Execution;
            let form = match exprs.node(part) {
                _ if is_fixed(part) => [vec![zero; rest], vec![part]].concat(),
                Node::Symbol(_) => {
                    variables.iter().map(|&own| if own == part { one } else { zero }).chain([zero]).collect()
                }
                Node::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => {
                    forms[&a].iter().zip(&forms[&b]).map(|(&a, &b)| exprs.binary(op, a, b)).collect()
                }
                Node::Binary(BinaryOp::Mul, a, b) if is_fixed(a) || is_fixed(b) => {
                    let (factor, sum) = if is_fixed(a) { (a, b) } else { (b, a) };
                    forms[&sum].iter().map(|&term| exprs.binary(BinaryOp::Mul, term, factor)).collect()
                }
                _ => return None,
            };
            forms.insert(part, form);
        }
        forms.remove(&expr)
    }

    /// A new dimension with one point, from which a path with no other start can leave.
    pub(crate) fn only_point(&mut self, is_in_thread: bool) -> Dim {
        self.add_dim("only", if is_in_thread { Role::Register } else { Role::Linear }, 1)
    }
}

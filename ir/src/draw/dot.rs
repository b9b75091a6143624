//! Graphviz pictures of a program's graphs.

use crate::text::ValueNames;
use crate::{Block, Dim, MapError, Op, OpKind, Origin, Program, Role, Step, TransformId, Value, View};
use dot_writer::{Attributes, DotWriter, Scope};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// Which of a program's graphs to draw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Picture {
    /// Dimensions as ellipses, and transforms as boxes.
    Coordinates,
    /// Steps and operations, with the order they run in and the values they pass.
    Control,
    /// Both, with a line from each access to the end of its path.
    #[default]
    Both,
}

/// A part of a program that is small enough to read.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Focus<'p> {
    /// One step, and the paths that it follows.
    Step(&'p Step, Picture),
    /// The path of one access.
    Access(&'p View),
}

const ADDED_COLOUR: &str = "#c2410c";
const FONT: &str = "Helvetica";

/// `text` for the inside of a DOT string, where `\` starts an escape and `&` an entity.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '&' => "&amp;".to_owned(),
        _ if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => format!("\\{}", c.escape_unicode()),
        _ => c.to_string(),
    };
    text.chars().map(escape).collect()
}

/// Sets the label, and marks what a pass added.
fn label(attributes: &mut impl Attributes, lines: impl IntoIterator<Item = String>, origin: &Origin) {
    let added = origin.pass.iter().map(|pass| format!("+ {pass}"));
    let lines: Vec<String> = lines.into_iter().chain(added).map(|line| escaped(&line)).collect();
    attributes.set_label(&lines.join("\\n"));
    if origin.pass.is_some() {
        attributes.set("color", ADDED_COLOUR, true).set_pen_width(2.0);
    }
}

fn dim_node(dim: Dim) -> String {
    format!("d{}", dim.index())
}

fn fill_of(role: Role) -> &'static str {
    match role {
        Role::User => "#bfdbfe",
        Role::Lds => "#ddd6fe",
        Role::Linear => "#ffffff",
        Role::Workgroup(_) | Role::Pe => "#86efac",
        Role::Workitem(_) => "#d9f99d",
        Role::Loop => "#fbcfe8",
        Role::Register | Role::Data => "#fef08a",
    }
}

impl Program {
    /// A picture in Graphviz's DOT. Whatever a pass added has an orange outline and its name.
    pub fn dot(&self, picture: Picture) -> String {
        self.draw(picture, self.steps(), self.dims().collect(), self.transforms().collect())
    }

    /// Like [`dot`](Self::dot), for one part.
    pub fn dot_of(&self, focus: Focus<'_>) -> Result<String, MapError> {
        let (picture, steps, paths) = match focus {
            Focus::Step(step, picture) => (picture, std::slice::from_ref(step), step.path_ends()),
            Focus::Access(View { path, .. }) => {
                (Picture::Coordinates, &[][..], vec![(&path.from[..], std::slice::from_ref(&path.to))])
            }
        };
        let (dims, transforms) = self.on_paths(paths)?;
        Ok(self.draw(picture, steps, dims.into_iter().collect(), transforms.into_iter().collect()))
    }

    fn draw(&self, picture: Picture, steps: &[Step], dims: BTreeSet<Dim>, transforms: BTreeSet<TransformId>) -> String {
        DotWriter::write_string(|writer| {
            let mut graph = writer.digraph();
            graph.graph_attributes().set_font(FONT);
            graph.node_attributes().set_font(FONT).set_font_size(11.0).set("style", "filled", false);
            graph.edge_attributes().set_font(FONT).set_font_size(9.0).set_arrow_size(0.7);
            if picture != Picture::Control {
                dims.iter().for_each(|&dim| self.draw_dim(&mut graph, dim));
                transforms.iter().for_each(|&id| self.draw_transform(&mut graph, id));
            }
            if picture != Picture::Coordinates {
                let mut control = Control {
                    program: self,
                    edges: Vec::new(),
                    previous: None,
                    definitions: FxHashMap::default(),
                    nodes: 0,
                };
                control.draw_steps(&mut graph, steps);
                control.draw_edges(&mut graph, picture);
            }
        })
    }

    fn draw_dim(&self, graph: &mut Scope<'_, '_>, dim: Dim) {
        let dimension = &self[dim];
        let mut node = graph.node_named(dim_node(dim));
        let size = self.exprs().display(dimension.size);
        let role = (dimension.role != Role::Linear).then(|| dimension.role.keyword().to_owned());
        label(&mut *node, [format!("{}: {size}", dimension.name)].into_iter().chain(role), &dimension.origin);
        node.set("fillcolor", fill_of(dimension.role), true);
    }

    fn draw_transform(&self, graph: &mut Scope<'_, '_>, id: TransformId) {
        let (transform, name) = (&self[id], format!("t{}", id.index()));
        let mut node = graph.node_named(&name);
        label(
            &mut *node,
            [vec![transform.keyword()], self.attribute_lines(&transform.kind)].concat(),
            &transform.origin,
        );
        node.set("shape", "box", false).set("fillcolor", "#e5e7eb", true).set("height", "0.3", false);
        drop(node);
        for (dims, is_input) in [(&transform.inputs, true), (&transform.outputs, false)] {
            for (place, &dim) in dims.iter().enumerate() {
                let (tail, head) = if is_input { (dim_node(dim), name.clone()) } else { (name.clone(), dim_node(dim)) };
                let mut edge = graph.edge(tail, head).attributes();
                if dims.len() > 1 {
                    edge.set_label(&format!(" {place}"));
                }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Order,
    Value,
    Path,
}

/// Edges are drawn last and outside every cluster, since an edge pulls both its ends into its own.
struct Control<'p> {
    program: &'p Program,
    edges: Vec<(String, String, Link)>,
    previous: Option<String>,
    definitions: FxHashMap<Value, String>,
    nodes: usize,
}

impl Control<'_> {
    fn node(&mut self, scope: &mut Scope<'_, '_>, text: String, origin: &Origin) -> String {
        let name = format!("op{}", self.nodes);
        self.nodes += 1;
        let mut node = scope.node_named(&name);
        label(&mut *node, [text], origin);
        node.set("shape", "box", false).set("style", "filled,rounded", true).set("fillcolor", "#ffedd5", true);
        if let Some(previous) = self.previous.replace(name.clone()) {
            self.edges.push((previous, name.clone(), Link::Order));
        }
        name
    }

    fn link_view(&mut self, node: &str, view: &View) {
        self.edges.push((node.to_owned(), dim_node(view.path.to), Link::Path));
    }

    fn draw_steps(&mut self, graph: &mut Scope<'_, '_>, steps: &[Step]) {
        for step in steps {
            let head = self.program.step_head(step);
            if let Some(kernel) = step.body() {
                let mut cluster = graph.cluster();
                label(&mut cluster, [head], &kernel.origin);
                self.draw_block(&mut cluster, &kernel.body, &ValueNames::of(kernel), &kernel.origin);
            } else {
                let node = self.node(graph, head, step.origin());
                step.accesses().into_iter().for_each(|(view, _)| self.link_view(&node, view));
            }
        }
    }

    fn draw_block(&mut self, scope: &mut Scope<'_, '_>, block: &Block, names: &ValueNames, origin: &Origin) {
        for op in &block.ops {
            self.draw_op(scope, op, names);
        }
        if !block.yields.is_empty() {
            let node = self.node(scope, format!("yield {}", names.list(&block.yields)), origin);
            self.link_operands(&node, &block.yields);
        }
    }

    fn link_operands(&mut self, node: &str, operands: &[Value]) {
        let definitions = operands.iter().filter_map(|operand| self.definitions.get(operand));
        self.edges.extend(definitions.map(|definition| (definition.clone(), node.to_owned(), Link::Value)));
    }

    fn draw_op(&mut self, scope: &mut Scope<'_, '_>, op: &Op, names: &ValueNames) {
        let node = self.node(scope, self.program.op_head(op, names), &op.origin);
        self.link_operands(&node, &op.operands);
        self.edges.extend(op.kind.path().map(|path| (node.clone(), dim_node(path.to), Link::Path)));
        if matches!(op.kind, OpKind::AsyncCopy(_) | OpKind::BulkCopy(_) | OpKind::LdsMma(..)) {
            op.kind.accesses().into_iter().for_each(|(view, _)| self.link_view(&node, view));
        }
        self.definitions.extend(op.results.iter().map(|&value| (value, node.clone())));
        let titles = if matches!(op.kind, OpKind::If(..)) { ["then", "else"] } else { ["body"; 2] };
        for (block, title) in op.kind.blocks().into_iter().zip(titles) {
            self.definitions.extend(block.parameters.iter().map(|&value| (value, node.clone())));
            let mut cluster = scope.cluster();
            cluster.set_label(title).set("style", "dashed", false);
            self.draw_block(&mut cluster, block, names, &op.origin);
            self.previous = Some(node.clone());
        }
    }

    fn draw_edges(self, graph: &mut Scope<'_, '_>, picture: Picture) {
        for (tail, head, link) in self.edges {
            let (colour, style) = match link {
                Link::Order => ("#9ca3af", "solid"),
                Link::Value => ("#1d4ed8", "solid"),
                Link::Path if picture == Picture::Both => ("#6b7280", "dashed"),
                Link::Path => continue,
            };
            graph.edge(tail, head).attributes().set("color", colour, true).set("style", style, false);
        }
    }
}

//! PiecewiseAffineJoin: a different strided sum on each of several boxes.
//!
//! Boxes, where rocRoller has a free condition, make the inverse derivable, and make its
//! existence a question about sizes alone.

use super::join::{OVERLAPPING_STRIDES, StridedBox};
use super::{Demand, Image, Rules, Shape};
use crate::{Expr, Piece, Term, Terms};
use std::ops::Range;

/// Conditions are stated for every pair of pieces.
const MOST_PIECES: usize = 64;

impl Piece {
    fn bounds<'a>(&self, terms: Terms<'a>) -> Vec<Range<Term<'a>>> {
        self.ranges.iter().map(|range| terms.of(range.start)..terms.of(range.end)).collect()
    }

    fn is_empty<'a>(&self, terms: Terms<'a>) -> Term<'a> {
        terms.any(self.bounds(terms).iter().map(|range| range.end.le(range.start)))
    }

    fn strided<'a>(&self, terms: Terms<'a>) -> StridedBox<'a> {
        StridedBox::new(terms, &self.map, &self.bounds(terms))
    }
}

fn inhabited<'p>(pieces: &'p [Piece], terms: Terms<'_>) -> Vec<&'p Piece> {
    pieces.iter().filter(|piece| piece.is_empty(terms).value() != Some(1)).collect()
}

/// Whether `apart` holds for every two pieces that both have points.
fn pairwise<'a>(pieces: &[Piece], terms: Terms<'a>, apart: impl Fn(&Piece, &Piece) -> Term<'a>) -> Term<'a> {
    let pairs = pieces.iter().enumerate().flat_map(|(index, a)| pieces[..index].iter().map(move |b| (b, a)));
    terms.all(pairs.map(|(a, b)| a.is_empty(terms) | b.is_empty(terms) | apart(a, b)))
}

/// The first of `images` that is valid.
fn first_valid<'a>(terms: Terms<'a>, count: usize, images: Vec<Image<'a>>) -> Image<'a> {
    let chosen = images.into_iter().rev().reduce(|later, image| {
        let choices = image.values.iter().zip(&later.values);
        Image { values: choices.map(|(&a, &b)| image.valid.select(a, b)).collect(), valid: image.valid | later.valid }
    });
    chosen.unwrap_or_else(|| Image { values: vec![terms.of(0); count], valid: terms.of(0) })
}

impl Rules for Vec<Piece> {
    fn keyword(&self) -> &'static str {
        "piecewise"
    }

    fn attributes(&self) -> Vec<Expr> {
        let of_piece = |piece: &Piece| -> Vec<Expr> {
            let ends = piece.ranges.iter().flat_map(|range| [range.start, range.end]);
            ends.chain(piece.map.attributes()).collect()
        };
        self.iter().flat_map(of_piece).collect()
    }

    fn check_arity(&self, inputs: usize, outputs: usize) -> Result<(), String> {
        if !(1..=MOST_PIECES).contains(&self.len()) {
            return Err(format!("it needs between 1 and {MOST_PIECES} pieces"));
        }
        self.iter().try_for_each(|piece| match piece.ranges.len() {
            ranges if ranges == inputs => piece.map.check_arity(inputs, outputs),
            ranges => Err(format!("a piece has {ranges} ranges for {inputs} dimensions")),
        })
    }

    fn well_formed<'a>(&self, shape: &Shape<'a>) -> Vec<Demand<'a>> {
        let terms = shape.terms;
        let within = self.iter().map(|piece| {
            let sides = piece.bounds(terms).into_iter().zip(&shape.inputs);
            piece.is_empty(terms) | terms.all(sides.map(|(range, &size)| range.start.ge(0) & range.end.le(size)))
        });
        let disjoint = pairwise(self, terms, |a, b| {
            let sides = a.bounds(terms).into_iter().zip(b.bounds(terms));
            terms.any(sides.map(|(a, b)| a.end.le(b.start) | b.end.le(a.start)))
        });
        vec![(terms.all(within), "a piece reaches outside its dimensions"), (disjoint, "two pieces share a point")]
    }

    fn invertible<'a>(&self, shape: &Shape<'a>) -> Vec<Demand<'a>> {
        let terms = shape.terms;
        let nest = self.iter().map(|piece| piece.is_empty(terms) | piece.strided(terms).nests());
        let apart = pairwise(self, terms, |a, b| {
            let (a, b) = (a.strided(terms), b.strided(terms));
            a.greatest().lt(b.least) | b.greatest().lt(a.least)
        });
        vec![(terms.all(nest), OVERLAPPING_STRIDES), (apart, "the values of two pieces overlap or interleave")]
    }

    fn forward<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        let terms = shape.terms;
        let image = |piece: &Piece| {
            let sides = piece.bounds(terms).into_iter().zip(point).zip(&shape.inputs);
            let inside = sides.flat_map(|((range, &index), &size)| {
                let above = (range.start.value() != Some(0)).then(|| index.ge(range.start));
                let below = (range.end.expr() != size.expr()).then(|| index.lt(range.end));
                above.into_iter().chain(below)
            });
            Image { valid: terms.all(inside), values: vec![piece.map.sum(terms, point)] }
        };
        first_valid(terms, 1, inhabited(self, terms).into_iter().map(image).collect())
    }

    fn reverse<'a>(&self, shape: &Shape<'a>, point: &[Term<'a>]) -> Image<'a> {
        let terms = shape.terms;
        let images = inhabited(self, terms).into_iter().map(|piece| piece.strided(terms).decode(point[0]));
        first_valid(terms, shape.inputs.len(), images.collect())
    }
}

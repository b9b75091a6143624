use crate::program;
use ordinate_ir::{BufferRole, Contents, Program, Sizes};
use ordinate_transforms::internal::lower;
use ordinate_transforms::{Machine, Pipeline};
use proptest::prelude::*;

fn tiled(mut program: Program, machine: &Machine) -> Program {
    Pipeline::standard().run(&mut program, machine).unwrap();
    program
}

fn permutation(shape: &[u64], axes: &[usize], scalar: &str) -> Program {
    let list =
        |axes: &mut dyn Iterator<Item = usize>| axes.map(|axis| format!("d{axis}")).collect::<Vec<_>>().join(", ");
    let (from, to, elements) =
        (list(&mut (0..shape.len())), list(&mut axes.iter().copied()), shape.iter().product::<u64>());
    let dims: String = shape.iter().enumerate().map(|(axis, size)| format!("dim d{axis}: {size}\n")).collect();
    program(&format!(
        "input x: {scalar}[{elements}]\noutput y: {scalar}[{elements}]\n{dims}flatten ({from}) -> x\nflatten ({to}) -> y\ncopy x[{from}] -> y[{to}]"
    ))
}

/// For the load and then the store in global memory: the narrowest access in bytes, and whether
/// any is guarded.
fn global_accesses(program: &Program) -> Vec<(usize, bool)> {
    let lowered = &lower(program, &Machine::gfx942(), &Default::default(), &[]).unwrap()[0];
    let views = lowered.kernel().body.all_ops().filter_map(|op| Some((op, op.kind.view()?)));
    let summary = |(op, view): (_, &ordinate_ir::View)| {
        let transfers = lowered.transfers(op, op.kind.view().unwrap());
        let narrowest = transfers.iter().map(|transfer| transfer.elements.len()).min().unwrap();
        (
            narrowest * program.buffer(view.buffer).scalar.bytes(),
            transfers.iter().any(|transfer| lowered.exprs().value(transfer.guard) != Some(1)),
        )
    };
    views.filter(|(_, view)| program.buffer(view.buffer).role != BufferRole::Lds).map(summary).collect()
}

#[test]
fn accesses_are_as_wide_as_alignment_allows_and_guarded_only_if_ragged() {
    for (shape, axes, scalar, expected) in [
        (&[8192, 8192][..], &[1, 0][..], "f32", [(16, false), (16, false)]),
        (&[1024, 2048], &[1, 0], "u8", [(16, false), (16, false)]),
        (&[1000, 1000], &[1, 0], "f16", [(16, true), (16, true)]),
        (&[1002, 1000], &[1, 0], "f32", [(16, true), (8, true)]),
        (&[8191, 8193], &[1, 0], "f32", [(4, true), (4, true)]),
        (&[256, 3, 224, 224], &[0, 2, 3, 1], "f32", [(16, false), (16, false)]),
        (&[256, 224, 224, 3], &[0, 3, 1, 2], "f32", [(16, false), (16, false)]),
        (&[32, 2048, 32, 64], &[0, 2, 1, 3], "f16", [(16, false), (16, false)]),
        (&[5, 3, 33, 100], &[2, 1, 3, 0], "f32", [(16, true), (16, true)]),
        (&[40, 41, 42, 43, 44], &[4, 2, 0, 3, 1], "f32", [(16, true), (16, true)]),
    ] {
        assert_eq!(
            global_accesses(&tiled(permutation(shape, axes, scalar), &Machine::gfx942())),
            expected,
            "{shape:?} {scalar}"
        );
    }
}

#[test]
fn declared_multiples_give_vectors_at_run_time_sizes() {
    let transpose = |multiple: u32| {
        program(&format!(
            "param M: 1..=100000 multiple {multiple}\nparam N: 1..=100000 multiple {multiple}\ninput x: f32[M, N]\noutput y: f32[N, M]
             dim i: M\ndim j: N\nflatten (i, j) -> x\nflatten (j, i) -> y\ncopy x[i, j] -> y[i, j]"
        ))
    };
    assert_eq!(global_accesses(&tiled(transpose(4), &Machine::gfx942())), [(16, true); 2]);
    assert_eq!(global_accesses(&tiled(transpose(64), &Machine::gfx942())), [(16, false); 2]);
    assert_eq!(global_accesses(&tiled(transpose(1), &Machine::gfx942())), [(4, true); 2]);
}

#[test]
fn remaps_add_no_guard() {
    let mut program = permutation(&[64 * 13, 64 * 7], &[1, 0], "f32");
    let pipeline: Pipeline = "tile-copy,workgroup-map:group=G,xcc-remap,lower-exchanges".parse().unwrap();
    pipeline.run(&mut program, &Machine::gfx942()).unwrap();
    assert_eq!(global_accesses(&program), [(16, false); 2]);
}

/// A view with these dimensions in any order, with gaps, reversed axes and an offset. Returns its
/// strides, its offset and the length of its buffer.
fn strided_views(shape: Vec<i64>) -> impl Strategy<Value = (Vec<i64>, i64, i64)> {
    let order = Just((0..shape.len()).collect::<Vec<_>>()).prop_shuffle();
    let tweaks =
        prop::collection::vec((prop::sample::select(vec![0, 0, 0, 1, 4]), prop::bool::weighted(0.15)), shape.len());
    (order, tweaks, 0..3i64).prop_map(move |(order, tweaks, start)| {
        let (mut strides, mut pitch, mut offset) = (vec![0; shape.len()], 1, 2 * start);
        for (axis, (gap, is_reversed)) in order.into_iter().zip(tweaks) {
            strides[axis] = if is_reversed { -pitch } else { pitch };
            offset += if is_reversed { pitch * (shape[axis] - 1) } else { 0 };
            pitch = pitch * shape[axis] + gap;
        }
        (strides, offset, pitch + 2 * start)
    })
}

fn strided_copies() -> impl Strategy<Value = String> {
    let sizes = prop::sample::select(vec![1i64, 2, 3, 4, 7, 8, 16, 33, 70]);
    let shapes = prop::collection::vec(sizes, 1..=4).prop_filter("small", |shape| shape.iter().product::<i64>() < 6000);
    let views = shapes.prop_flat_map(|shape| (strided_views(shape.clone()), strided_views(shape.clone()), Just(shape)));
    (views, prop::sample::select(vec!["u8", "f16", "f32", "i128"]), prop::bool::weighted(0.2)).prop_map(
        |((mut x, y, shape), scalar, broadcasts)| {
            if broadcasts {
                x.0[0] = 0;
            }
            let dims = (0..shape.len()).map(|axis| format!("d{axis}")).collect::<Vec<_>>().join(", ");
            let mut text: String =
                shape.iter().enumerate().map(|(axis, size)| format!("dim d{axis}: {size}\n")).collect();
            for (role, name, (strides, offset, length)) in [("input", "x", x), ("output", "y", y)] {
                let strides = strides.iter().map(i64::to_string).collect::<Vec<_>>().join(", ");
                text += &format!(
                    "{role} {name}: {scalar}[{length}]\njoin ({dims}) -> {name} strides ({strides}) offset {offset}\n"
                );
            }
            text + &format!("copy x[{dims}] -> y[{dims}]")
        },
    )
}

fn result_of(program: &Program) -> Contents {
    let buffers = program.buffers().filter(|(_, info)| info.role != BufferRole::Lds);
    let numbered = |(buffer, info): (_, &ordinate_ir::BufferInfo)| {
        let bytes = 0..program.buffer_bytes(buffer, &Sizes::new()).unwrap();
        (info.name.clone(), bytes.map(|at| (at * 2_654_435_761 / 8191 + info.role as u128) as u8).collect())
    };
    let mut contents = buffers.map(numbered).collect();
    program.evaluate(&Sizes::new(), &mut contents).unwrap();
    contents
}

proptest! {
    #![proptest_config(crate::seeded(120))]

    #[test]
    fn every_pass_keeps_the_meaning_of_a_strided_copy_and_prints(text in strided_copies(), is_amd: bool) {
        let mut program = program(&text);
        let expected = result_of(&program);
        let machine = if is_amd { Machine::gfx942() } else { Machine::sm_80() };
        let pipeline: Pipeline = "tile-copy:bytes=2048,xcc-remap:dies=3,lower-exchanges".parse().unwrap();
        pipeline.run_observed(&mut program, &machine, |pass, program| {
            assert!(result_of(&program.to_string().parse().unwrap()) == expected, "after {pass}:\n{program}");
        }).unwrap();
    }
}

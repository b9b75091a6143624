//! Tensors with operators, in Rust.

use crate::{numbers, run_checked, stored};
use ordinate::ir::{Scalar, Tensor, Tensors};
use ordinate::{Emulator, Inputs};

/// `x` is `[[1, 2, 3], [4, 5, 6]]`, and its rows are counted at launch.
fn computed(compute: impl FnOnce(&Tensors, Tensor) -> Tensor) -> Vec<f64> {
    let tensors = Tensors::new();
    let x = tensors.input("x", Scalar::F32, (tensors.size("R", 1..=100), 3));
    tensors.output("y", compute(&tensors, x).convert(Scalar::F32));
    let inputs = Inputs::default().size("R", 2).buffer("x", stored(Scalar::F32, (1..=6).map(f64::from)));
    let program = tensors.finish().unwrap().to_string().parse().unwrap();
    numbers(Scalar::F32, &run_checked(&program, &Emulator::new(), inputs)["y"])
}

#[test]
fn operations_mean_what_they_do_in_numpy() {
    assert_eq!(computed(|_, x| &x - x.max(1) + x.sum(0)), [3.0, 6.0, 9.0, 3.0, 6.0, 9.0]);
    assert_eq!(computed(|_, x| 1.0 - x.mean(0) * 2.0), [-4.0, -6.0, -8.0]);
    assert_eq!(computed(|_, x| x.sum(0).sum(1).squeeze(1).squeeze(0)), [21.0]);
    assert_eq!(computed(|_, x| x.permute([1, 0]).cumsum(0)), [1.0, 4.0, 3.0, 9.0, 6.0, 15.0]);
    assert_eq!(computed(|_, x| x.gt(2.5).select(-&x, f64::INFINITY).argmin(1)), [2.0, 2.0]);
    assert_eq!(computed(|_, x| (&x * &x).slice(1, 1, 2)), [4.0, 9.0, 25.0, 36.0]);
    assert_eq!(computed(|_, x| x.shift(1, 1) + x.shift(0, -1)), [4.0, 6.0, 8.0, 0.0, 4.0, 5.0]);
    assert_eq!(computed(|tensors, x| x.take(1, &(2 - tensors.range(4)))), [3.0, 2.0, 1.0, 0.0, 6.0, 5.0, 4.0, 0.0]);
    assert_eq!(computed(|_, x| x.matmul(&x.permute([1, 0])) + 1.0), [15.0, 33.0, 33.0, 78.0]);
    assert_eq!(computed(|_, x| x.reshape((3, x.shape()[0])).sum(1)), [3.0, 7.0, 11.0]);
    assert_eq!(computed(|_, x| (x.unsqueeze(2) * x.unsqueeze(1)).sum(2).min(0)), [6.0, 12.0, 18.0]);
    assert_eq!(computed(|_, x| (x.convert(Scalar::I32) << 2) % 5), [4.0, 3.0, 2.0, 1.0, 0.0, 4.0]);
    assert_eq!(computed(|_, x| (0..300).fold(x, |x, _| x + 1.0)), [301.0, 302.0, 303.0, 304.0, 305.0, 306.0]);
}

#[test]
fn a_softmax_is_one_map_that_loads_once() {
    let tensors = Tensors::new();
    let x = tensors.input("x", Scalar::F32, [64, 64]);
    let e = (&x - x.max(1)).exp();
    tensors.output("y", &e / e.sum(1));
    let program = tensors.finish().unwrap();
    assert_eq!((program.steps().len(), program.steps()[0].ops().count()), (1, 7), "{program}");
}

#[test]
fn a_mistake_names_both_sides_and_its_place() {
    type Mistake = fn(&Tensor, &Tensor) -> Tensor;
    let mistakes: [(Mistake, _); _] = [
        (|x, y| x + y.convert(Scalar::F32), "the shapes of f32[R, 3] and f32[4] do not broadcast"),
        (|x, y| x * y, "the types of f32[R, 3] and i32[4] differ"),
        (|_, y| y * 0.5, "0.5 is not a value of the type of i32[4]"),
        (|_, y| y.exp(), "`exp` is not defined on i32[4]"),
        (|x, _| x.sum(2), "f32[R, 3] has no axis 2"),
        (|x, _| x.matmul(x), "no matrix product of f32[R, 3] and f32[R, 3]"),
        (|x, _| x + Tensors::new().input("z", Scalar::F32, ()), "another program"),
    ];
    for (mistake, cause) in mistakes {
        let tensors = Tensors::new();
        let x = tensors.input("x", Scalar::F32, (tensors.size("R", 1..=100), 3));
        tensors.output("z", mistake(&x, &tensors.input("y", Scalar::I32, [4])).sum(7));
        let message = tensors.finish().unwrap_err().to_string();
        assert!(
            message.contains(cause) && message.contains("front_end.rs") && message.lines().count() == 1,
            "{message}"
        );
    }
}

#[test]
fn equal_layers_give_equal_parts() {
    let tensors = Tensors::new();
    let mut x = tensors.input("x", Scalar::F32, [8, 16]);
    for layer in 0..5 {
        let weights = tensors.input(&format!("w{layer}"), Scalar::F32, [16, 16]);
        x = &x + (&x - x.mean(1)).matmul(&weights).tanh();
    }
    tensors.output("y", x);
    let parts = tensors.finish_in_parts().unwrap().parts;
    let texts = std::collections::BTreeSet::from_iter(parts.iter().map(|part| part.program.to_string()));
    assert_eq!((parts.len(), texts.len()), (10, 2));
    assert!(
        parts
            .iter()
            .all(|own| ordinate::compile(&own.program, Default::default()).unwrap().manifest.launches.len() == 1)
    );
}

//! Random coordinate graphs and random index expressions, as machine code.

use crate::run_checked;
use ordinate::ir::strategies::{RandomMap, maps};
use ordinate::ir::{Program, Scalar};
use ordinate::runtime::Device;
use ordinate::{Compiler, Emulator, Inputs};
use proptest::prelude::*;

pub fn check_gather(device: &dyn Device, map: &RandomMap) {
    let contents = run_checked(&map.gather(Scalar::U16), device, Inputs::default());
    let shape = map.graph.static_shape(&map.to);
    for (at, (_, image)) in map.table.iter().enumerate() {
        let source =
            image.as_ref().map(|image| image.iter().zip(&shape).fold(0, |sum, (index, size)| sum * size + index));
        assert_eq!(
            Scalar::U16.read(&contents["y"], at),
            source.map_or(0, |source| Scalar::U16.read(&contents["x"], source as usize))
        );
    }
}

/// Every operator, on operands of both signs and of 32 and 64 bits. No divisor is zero.
pub fn formulas() -> impl Strategy<Value = String> {
    let leaves =
        prop::sample::select(vec!["i", "i", "(i - 31)", "N", "(i * 99991 * 99991)", "3", "-7", "48", "4294967295"]);
    leaves.prop_map(str::to_owned).prop_recursive(3, 8, 2, |inner| {
        let ops = prop::sample::select(vec!["+", "-", "&", "|", "^", "<", "<=", "==", "!="]);
        let rests = prop::sample::select(vec!["/ 7", "% 12", "/ -5", "% -3", "/ N", "% N", "/ (i + 1)", "% (i - 64)", ">> i", ">> 3", "* -3", "* N", "<< i % 5"]);
        prop_oneof![
            3 => (inner.clone(), ops, inner.clone()).prop_map(|(a, op, b)| format!("({a} {op} {b})")),
            4 => (inner.clone(), rests).prop_map(|(a, rest)| format!("({a} {rest})")),
            1 => (inner.clone(), inner.clone(), inner).prop_map(|(c, a, b)| format!("select({c}, min({a}, {b}), max({a}, {b}))")),
        ]
    })
}

pub fn check_formula(device: &dyn Device, formula: &str) {
    let text = format!(
        "ordinate 1\nparam N: 1..=1000\noutput y: u64[64]\nworkitem i: 64\ndim far: 1 << 50\npass i -> y
         custom i -> far {{\nforward {formula} % (1 << 50)\n}}
         kernel k grid (1) block (64) {{\n%v = coordinate u64 far[i]\nstore %v -> y[i]\n}}"
    );
    run_checked(&text.parse::<Program>().unwrap(), device, Inputs::default().size("N", 37));
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn a_gather_through_any_graph_gives_its_values_from_its_addresses(map in maps(), target in crate::any_amd_target()) {
        check_gather(&Emulator::with_target(target), &map);
        let compilation = Compiler::new(target).compile(&map.gather(Scalar::F32)).unwrap();
        prop_assert_eq!(ordinate::check_addresses(&compilation.program, &compilation.executable, Inputs::default()).unwrap(), None);
    }

    #[test]
    fn any_index_expression_has_its_mathematical_value(formula in formulas(), target in crate::any_amd_target()) {
        check_formula(&Emulator::with_target(target), &formula);
    }
}

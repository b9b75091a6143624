//! The comparison with the reference can fail.

use crate::{program, words};
use ordinate::emulator::CodeObject;
use ordinate::ir::{Program, Scalar};
use ordinate::runtime::Executable;
use ordinate::{Emulator, Inputs, Target, generate};

/// Compiles `program`, and changes the bytes of its last instruction named `mnemonic`.
fn corrupted(program: &Program, mnemonic: &str, change: impl Fn(&mut [u8])) -> Executable {
    let mut executable = ordinate::compile(program, Target::default()).unwrap();
    let code = CodeObject::load(&executable.module).unwrap().disassemble(&executable.manifest.kernels[0].name).unwrap();
    let instruction = code.iter().rfind(|line| line.text.contains(mnemonic)).unwrap();
    change(&mut executable.module[instruction.file_offset..][..instruction.size]);
    executable
}

#[test]
fn a_corrupted_instruction_is_reported_by_the_first_wrong_coordinates() {
    let program = generate::permute(&[129, 67], &[1, 0], Scalar::U32).unwrap();
    // The sixth byte of an LDS write names its data register, so this one stores a neighbour.
    let executable = corrupted(&program, "ds_write", |bytes| bytes[5] -= 1);
    let x = (0..129 * 67u32).flat_map(u32::to_le_bytes).collect();
    let outcome = ordinate::run(&program, &executable, &Emulator::new(), Inputs::default().buffer("x", x)).unwrap();

    let y = words(&outcome.contents["y"]);
    let mut wrong =
        (0..67).flat_map(|j| (0..129).map(move |i| (j, i))).filter(|&(j, i)| y[(j * 129 + i) as usize] != i * 67 + j);
    let (j, i) = wrong.next().expect("the corruption changes the result");
    let mismatch = outcome.mismatch.unwrap();
    assert_eq!((mismatch.index.clone(), mismatch.wrong), (vec![j.into(), i.into()], 1 + wrong.count() as u64));
    assert!(mismatch.to_string().starts_with(&format!(
        "y[{j}, {i}] is {}, and the reference has {}",
        y[(j * 129 + i) as usize],
        i * 67 + j
    )));
}

#[test]
fn an_element_that_nothing_wrote_is_wrong_even_if_it_should_be_zero() {
    let program = generate::xcc(1, 8.try_into().unwrap(), None).unwrap();
    const S_NOP: [u8; 4] = 0xbf80_0000u32.to_le_bytes();
    let executable = corrupted(&program, "global_store", |bytes| bytes.as_chunks_mut().0.fill(S_NOP));
    let mismatch = ordinate::run(&program, &executable, &Emulator::new(), Inputs::default()).unwrap().mismatch.unwrap();
    assert_eq!((mismatch.index, mismatch.expected.as_str()), (vec![0], "0"));
}

#[test]
fn an_access_out_of_bounds_names_kernel_instruction_workgroup_and_lane() {
    let template = |size: u32| {
        program(&format!(
            "output y: u32[{size}]\nworkgroup g: 2\nworkitem lane: 8\njoin (g, lane) -> y strides (8, 1)
             kernel fill grid (2) block (8) {{\n%v = const u32 1\nstore %v -> y[g, lane]\n}}"
        ))
    };
    let mut executable = ordinate::compile(&template(16), Target::default()).unwrap();
    executable.manifest.buffers[0].bytes = ordinate::runtime::manifest::Count::Fixed(13 * 4);
    let error = ordinate::run(&template(13), &executable, &Emulator::new(), Inputs::default()).unwrap_err();
    assert!(error.is_finding());
    for part in ["ord_fill", "global_store_dword", "workgroup [1, 0, 0]", "lane 5"] {
        assert!(error.to_string().contains(part), "{error}");
    }
}

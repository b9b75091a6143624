use crate::{run_checked, words};
use ordinate::runtime::Device;
use ordinate::transforms::{GroupAxis, Pipeline};
use ordinate::{Emulator, Inputs, Target, generate};

pub fn check_vectors(device: &dyn Device) {
    let ids = |size: u32, dies: u32| {
        words(
            &run_checked(&generate::xcc(size, dies.try_into().unwrap(), None).unwrap(), device, Inputs::default())["ids"],
        )
    };
    assert_eq!(ids(10, 8), [0, 2, 4, 5, 6, 7, 8, 9, 1, 3]);
    assert_eq!(ids(10, 4), [0, 3, 6, 8, 1, 4, 7, 9, 2, 5]);
    for (size, dies) in [(443, 8), (1, 8), (5, 8), (8, 8), (16, 8), (100, 1), (100, 6)] {
        let expected: Vec<u32> =
            (0..size).map(|w| w % dies * (size / dies) + (w % dies).min(size % dies) + w / dies).collect();
        assert_eq!(ids(size, dies), expected, "{size} workgroups on {dies} dies");
    }
}

#[test]
fn machine_code_gives_the_known_remaps() {
    crate::emulators().for_each(|emulator| check_vectors(&emulator));
}

#[test]
fn a_remapped_transpose_still_transposes() {
    let original = generate::permute(&[300, 200], &[1, 0], "f32".parse().unwrap()).unwrap();
    let mut remapped = original.clone();
    "tile-copy,xcc-remap".parse::<Pipeline>().unwrap().run(&mut remapped, &Target::default().machine()).unwrap();
    let executable = ordinate::compile(&remapped, Target::default()).unwrap();
    assert_ne!(executable.module, ordinate::compile(&original, Target::default()).unwrap().module);
    assert_eq!(ordinate::run(&original, &executable, &Emulator::new(), Inputs::default()).unwrap().mismatch, None);
}

pub fn check_grouped_and_chunked(device: &dyn Device) {
    let chunked = generate::xcc(11, 2.try_into().unwrap(), 2.try_into().ok()).unwrap();
    assert_eq!(words(&run_checked(&chunked, device, Inputs::default())["ids"]), [0, 2, 1, 3, 4, 6, 5, 7, 8, 9, 10]);

    // One kernel serves every group size, those that divide P or exceed it too.
    let program = generate::workgroup_map([6, 7], GroupAxis::P, &"G".parse().unwrap(), 8.try_into().ok()).unwrap();
    for size in 1..=8u32 {
        let tile = |w: u32| {
            let w = w % 8 * 5 + (w % 8).min(2) + w / 8;
            let (group, within) = (w / (size * 7), w % (size * 7));
            let height = size.min(6 - group * size);
            [group * size + within % height, within / height]
        };
        let tiles = words(&run_checked(&program, device, Inputs::default().size("G", size.into()))["tiles"]);
        assert_eq!(tiles, (0..42).flat_map(tile).collect::<Vec<_>>(), "G = {size}");
    }
}

#[test]
fn machine_code_gives_groups_and_chunks() {
    crate::emulators().for_each(|emulator| check_grouped_and_chunked(&emulator));
}

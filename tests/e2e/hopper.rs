//! `wgmma`, bulk copies, producers and clusters, with no GPU: the reference runs the lowered program.

use crate::{program, stored};
use ordinate::generate::Gemm;
use ordinate::ir::{Contents, Program, Scalar, Sizes};
use ordinate::{Compiler, Inputs, Target};
use proptest::prelude::*;
use proptest::sample::select;

fn lowered(program: &Program) -> Program {
    let target: Target = "sm_90a".parse().unwrap();
    let text = Compiler::new(target).variants(false).compile(program).unwrap().program.to_string();
    assert!(text.contains("panels"), "{text}");
    text.parse().unwrap()
}

/// Judges the lowered program as a GPU's run would be judged, and returns it.
pub fn check_lowered(program: &Program, mut inputs: Inputs) -> Program {
    let target: Target = "sm_90a".parse().unwrap();
    let compilation =
        Compiler::new(target).variants(false).compile(program).unwrap_or_else(|error| panic!("{error}\n{program}"));
    let lowered: Program = compilation.program.to_string().parse().unwrap();
    for (buffer, info) in program.buffers().filter(|own| own.1.role.is_visible()) {
        let value = |at: i128| match (at * at / 7 + at * 5 + buffer.index() as i128) % 251 {
            own if info.precondition.is_some() => (own % 7) as f64,
            own if info.scalar.is_float() => own as f64 / 125.0 - 1.0,
            own => (own % 128) as f64,
        };
        let mut bytes = vec![0; program.buffer_bytes(buffer, &inputs.sizes).unwrap() as usize];
        let scalar = if info.is_packed() { Scalar::U8 } else { info.scalar };
        let number =
            |at: usize| if info.is_packed() { (at * at / 7 % 256) as u128 } else { scalar.bits_of(value(at as i128)) };
        (0..bytes.len() / scalar.bytes()).for_each(|at| scalar.write(&mut bytes, at, number(at)));
        inputs.contents.entry(info.name.clone()).or_insert(bytes);
    }
    let expected = program.expect(&inputs.sizes, target.machine().hardware(), inputs.contents.clone()).unwrap();
    lowered.evaluate(&inputs.sizes, &mut inputs.contents).unwrap_or_else(|error| panic!("{error}\n{program}"));
    for own in expected.iter().filter(|own| own.role().is_visible()) {
        assert!(own.difference(&inputs.contents[own.name()], 0.0).is_none(), "`{}` of\n{program}", own.name());
    }
    lowered
}

/// Small integers, whose sums are exact in any order.
fn results(program: &Program, sizes: &Sizes) -> Result<Contents, String> {
    let mut contents = Contents::default();
    for (number, (buffer, info)) in program.buffers().filter(|own| own.1.role.is_visible()).enumerate() {
        let count: i128 = program.buffer_shape(buffer, sizes).unwrap().iter().product();
        let value = |at: i128| ((at * at / 7 + at + number as i128) % 5) as f64 - 2.0;
        contents.insert(info.name.clone(), stored(info.scalar, (0..count).map(value)));
    }
    program.evaluate(sizes, &mut contents).map_err(|error| error.to_string())?;
    contents.retain(|name, _| name == "d");
    Ok(contents)
}

fn product(sizes: [u64; 3], layout: &str, hints: impl FnOnce(&mut Gemm)) -> Program {
    let mut gemm = Gemm::new(sizes, if layout == "nt" { Scalar::Bf16 } else { Scalar::F16 });
    gemm.layout = layout.parse().unwrap();
    hints(&mut gemm);
    gemm.program().unwrap()
}

pub fn programs() -> Vec<Program> {
    let operands = "input a: f16[128, 192]\ninput b: f16[192, 64]\ninput q: i8[192, 64]\noutput d: f32[128, 64]\ndim m: 128\ndim n: 64";
    let map = |body: &str| {
        program(&format!(
            "{operands}\ndim k: 192\nmap p {{\n%a = load a[m, k]\n%b = load b[k, n]\n%q = load q[k, n]\n%w = convert f16 %q\n{body}\nstore %d -> d[m, n]\n}}"
        ))
    };
    let tile = |body: &str| {
        program(&format!("{operands}\ndim k: 64\nloop s: 3\nkernel p grid (1) {{\n{body}\nstore %d -> d[m, n]\n}}"))
    };
    vec![
        product([128, 256, 320], "nn", |gemm| gemm.tile = Some([128, 256, 64])),
        product([256, 128, 128], "tt", |gemm| (gemm.tile, gemm.stages) = (Some([256, 128, 128]), Some(2))),
        product([72, 136, 200], "tn", |gemm| gemm.stages = Some(3)),
        product([100, 70, 136], "nt", |gemm| gemm.split = "2".parse().ok()),
        product([130, 72, 328], "nn", |gemm| gemm.split = "stream".parse().ok()),
        product([65, 67, 131], "nn", |_| ()),
        product([64, 64, 64], "nt", |gemm| gemm.stages = Some(1)),
        product([200, 392, 136], "nn", |gemm| (gemm.tile, gemm.cluster) = (Some([64, 192, 64]), Some([2, 1]))),
        product([136, 136, 264], "nt", |gemm| (gemm.tile, gemm.cluster) = (Some([128, 64, 128]), Some([1, 2]))),
        product([72, 192, 64], "tt", |gemm| (gemm.batch, gemm.has_bias) = (Some(3.into()), true)),
        product([16, 136, 528], "nt", |gemm| gemm.scalar = Scalar::F8E4M3),
        product([64, 64, 512], "nt", |gemm| (gemm.scalar, gemm.tile) = (Scalar::F8E5M2, Some([64, 64, 256]))),
        product([66, 70, 260], "nt", |gemm| gemm.scalar = Scalar::F8E4M3),
        product([70, 130, 272], "nt", |gemm| gemm.scalar = Scalar::I8),
        product([70, 192, 131], "nt", |gemm| gemm.tile = Some([64, 192, 64])),
        map("%d = contract %a, %b over k tile (64, 64, 64) workgroups 1"),
        map("%d = contract %a, %w over k"),
        map("%x = contract %a, %b over k\n%y = contract %a, %w over k\n%d = mul %x, %y"),
        tile("%a = load a[m, k]\n%b = load b[k, n]\n%d = contract %a, %b over k"),
        tile(
            "%zero = const f32 0\n%d = for s carry %sum = %zero {\n%a = load a[m, 64 * s + k]\n%b = load b[64 * s + k, n]
             %twice = add %sum, %sum\n%next = contract %a, %b, %twice over k\nyield %next\n}",
        ),
    ]
}

#[test]
fn lowered_products_keep_their_values() {
    for program in programs() {
        assert!(
            results(&lowered(&program), &Sizes::new()).unwrap() == results(&program, &Sizes::new()).unwrap(),
            "{program}"
        );
    }
}

/// Products with rows of whole 16 bytes, or of 8, and the hints that bear on a producer.
pub fn random_products() -> impl Strategy<Value = Program> {
    let types = select(vec![Scalar::F16, Scalar::Bf16, Scalar::Bf16, Scalar::I8, Scalar::F8E4M3, Scalar::F8E5M2]);
    let tiles = select(vec![None, Some([64, 64]), Some([128, 64]), Some([64, 192]), Some([128, 128])]);
    let hints = (tiles, select(vec![None, Some([2, 1]), Some([1, 2])]), select(vec![None, Some(2), Some(3)]));
    let words = (select(vec!["nn", "nt", "tn", "tt"]), select(vec!["none", "none", "2", "stream"]));
    (types, [5..24u64, 5..24, 5..40], select(vec![0, 0, 0, 4]), hints, words, any::<[bool; 2]>()).prop_map(
        |(scalar, [m, n, k], odd, (tile, cluster, stages), (layout, split), [has_bias, has_batch])| {
            let depth = 16 / scalar.bytes() as u64;
            let mut gemm = Gemm::new([8 * m, 8 * n, depth * k + odd], scalar);
            gemm.layout = if scalar.bytes() == 1 { "nt" } else { layout }.parse().unwrap();
            (gemm.tile, gemm.stages) = (tile.map(|[m, n]| [m, n, 8 * depth as u32]), stages);
            (gemm.cluster, gemm.split) = (cluster.filter(|_| odd == 0), split.parse().ok());
            (gemm.has_bias, gemm.batch) = (has_bias, has_batch.then(|| 2.into()));
            gemm.program().unwrap()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 10, ..crate::gemm::count(20, 300) })]

    #[test]
    fn random_lowered_products_keep_their_values(program in random_products()) {
        prop_assert!(results(&lowered(&program), &Sizes::new()).unwrap() == results(&program, &Sizes::new()).unwrap());
    }
}

/// Hopper adds fp8 products with 13 bits, and AMD's chips with all of f32's.
#[test]
fn only_a_coarse_instruction_excuses_a_coarse_sum() {
    let dot = program("input x: f8e4m3[128]\noutput y: f32[]\ndim k: 128\ncontract x[k], x[k] -> y[]");
    let contents = Contents::from([("x".into(), stored(Scalar::F8E4M3, [1.0; 128])), ("y".into(), vec![0; 4])]);
    let accepts = |target: &str, sum: f32| {
        let machine = target.parse::<Target>().unwrap().machine();
        let buffers = dot.expect(&Sizes::new(), machine.hardware(), contents.clone()).unwrap();
        buffers[1].difference(&sum.to_le_bytes(), 0.0).is_none()
    };
    assert!(accepts("sm_90a", 127.9) && !accepts("sm_90a", 125.0));
    assert!(accepts("gfx950", 128.0) && !accepts("gfx950", 127.9) && !accepts("sm_90", 127.9));
}

/// What the verifier or the reference says of a lowered program, after an edit of its text.
fn fault(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "{text}");
    let edited = text.replace(from, to).parse::<Program>().map_err(|error| error.to_string());
    edited.and_then(|program| results(&program, &Sizes::new())).unwrap_err()
}

#[test]
fn a_missing_wait_for_asynchronous_copies_is_found() {
    // Its rows are aligned to 8 bytes, which is too little for bulk copies.
    let text = lowered(&product([64, 64, 508], "nt", |gemm| gemm.stages = Some(4))).to_string();
    assert!(fault(&text, "await mma 1", "await mma 2").contains("may still be reading"));
    assert!(fault(&text, "await mma 1\n    await 2\n    barrier", "await 2\nbarrier\nawait mma 1").contains("race"));
    assert!(fault(&text, "await 2", "await 4").contains("nothing has written"));
    assert!(fault(&text, "= finish ", "= neg ").contains("`finish` it first"));
}

#[test]
fn a_misused_ring_is_found() {
    let text = lowered(&program(
        "input a: f16[256, 256]\ninput b: f16[256, 64]\noutput d: f16[256, 64]\ndim m: 256\ndim n: 64\ndim k: 256
        contract a[m, k], b[k, n] -> d[m, n] tile (64, 64, 64) stages 3 workgroups 2 cluster (2, 1)",
    ));
    let text = text.to_string();
    for (from, to, cause) in [
        ("receive ring\n", "", "no enclosing loop runs over `ring`"),
        ("receive ring\n", "receive ring\nrelease ring\nrelease ring\n", "nothing has written"),
        ("receive ring\n", "receive ring\nreceive ring\n", "waits for a `release`"),
        ("await mma 1\n", "", "`await mma` first"),
        ("release ring keep 1", "release ring", "`await mma` first"),
        ("release ring keep 1", "", "waits for a `release`"),
        ("await bulk\n", "", "`await bulk` first"),
        ("await bulk\n    barrier", "await bulk", "race"),
        ("barrier\n    copy", "copy", "race"),
        (" multicast", " panels", "nothing has written"),
        (" cluster 2", "", "nothing has written"),
        (" cluster 2", " cluster 3", "divides the grid"),
        ("producer {", "producer {\nbarrier", "only fills rings"),
        ("strides (4096, 1)", "strides (0, 1)", "another stage"),
    ] {
        let found = fault(&text, from, to);
        assert!(found.contains(cause), "{from} -> {to}: {found}");
    }
}

#[test]
fn sizes_at_launch_get_bulk_copies() {
    for layout in ["nn", "nt", "tn"] {
        let mut gemm = Gemm::new(["M", "N", "K"], Scalar::F16);
        (gemm.layout, gemm.tile, gemm.batch) = (layout.parse().unwrap(), Some([64, 64, 64]), Some("B".into()));
        let source = gemm.program().unwrap();
        let compiled = Compiler::new("sm_90a".parse().unwrap()).compile(&source).unwrap();
        let sizes = Sizes::from_iter([("B", 2), ("M", 72), ("N", 24), ("K", 136)].map(|own| (own.0.to_owned(), own.1)));
        let manifest = &compiled.executable.manifest;
        let variant = &compiled.variants[manifest.variant_at(&sizes).unwrap().unwrap()].program;
        assert_eq!((variant.to_string().matches(" bulk").count(), manifest.format), (4, 2), "{variant}");
        assert!(results(variant, &sizes).unwrap() == results(&source, &sizes).unwrap());
    }
}

#[test]
fn an_unchanging_factor_in_registers_is_refused() {
    let (program, _) = crate::streaming::long_cases()[0].problem();
    let text = lowered(&program).to_string();
    let second = text.lines().rfind(|line| line.contains("= mma ")).unwrap();
    let weights = second.split_whitespace().nth(4).unwrap();
    let fixed = format!(
        "%zero = const bf16 0\n%fixed = pack {}\n{}",
        ["%zero"; 64].join(", "),
        second.replacen(weights, "%fixed,", 1)
    );
    assert!(fault(&text, second, &fixed).contains("must change in each turn"));
}

#[test]
fn the_factors_of_a_lone_product_share_a_ring() {
    for (scalar, sum) in [("f16", "f16"), ("f8e4m3", "f32")] {
        let text = lowered(&program(&format!(
            "input a: {scalar}[256, 1024]\ninput b: {scalar}[256, 1024]\noutput d: {sum}[256, 256]
             dim m: 256\ndim n: 256\ndim k: 1024\ncontract a[m, k], b[n, k] -> d[m, n] split none"
        )))
        .to_string();
        assert_eq!(text.matches("fill ring").count(), 1, "{text}");
    }
}

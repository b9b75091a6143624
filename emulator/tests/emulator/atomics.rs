//! Each atomic operation as clang compiles it, on global memory, LDS and generic pointers.

use ordinate_emulator::{Launch, Memory};

use crate::pointwise::Type;
use crate::support::{download, on_every_target, upload};

/// An operation on `at` with `data`, and its definition.
type Operation = (&'static str, fn(f64, f64) -> f64);

const FOR_ALL: [Operation; 4] = [
    ("fetch_add(at, data", |old, data| old + data),
    ("fetch_sub(at, data", |old, data| old - data),
    ("fetch_min(at, data", f64::min),
    ("fetch_max(at, data", f64::max),
];
const FOR_INTEGERS: [Operation; 5] = [
    ("exchange_n(at, data", |_, data| data),
    ("fetch_and(at, data", |old, data| (old as i64 & data as i64) as f64),
    ("fetch_or(at, data", |old, data| (old as i64 | data as i64) as f64),
    ("fetch_xor(at, data", |old, data| (old as i64 ^ data as i64) as f64),
    ("compare_exchange_n(at, &five, data, false, __ATOMIC_RELAXED", |old, data| if old == 5.0 { data } else { old }),
];
const TYPES: [(&str, Type); 5] = [
    ("short", Type::Integer(16)),
    ("int", Type::Integer(32)),
    ("long", Type::Integer(64)),
    ("float", Type::Single),
    ("double", Type::Double),
];
/// Pairs of an old value and the data.
const PAIRS: [[f64; 2]; 4] = [[5.0, -3.0], [-7.0, 12.0], [6.0, 5.0], [-1.0, -9.0]];

#[test]
fn every_operation_in_every_memory() {
    let mut kernels = Vec::new();
    let mut source = String::new();
    for (name, of) in TYPES {
        let for_integers = if let Type::Integer(_) = of { &FOR_INTEGERS[..] } else { &[] };
        for &(call, definition) in FOR_ALL.iter().chain(for_integers) {
            // Each workitem has three cells, with the data in a fourth. The generic pointer goes to either memory.
            source += &format!(
                "#undef apply
                #define apply(pointer) {{ {name} five = 5; __auto_type at = pointer; \
                    __scoped_atomic_{call}, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE); }}
                kernel void k{}(global {name} *y) {{
                    local {name} cells[8];
                    uint id = local_id(x);
                    y += 4 * id;
                    {name} data = y[3];
                    cells[id] = y[1], cells[4 + id] = y[2];
                    apply(y) apply(cells + id) apply(id % 2 ? ({name} *)(y + 2) : ({name} *)(cells + 4 + id))
                    y[1] = cells[id];
                    if (id % 2 == 0) y[2] = cells[4 + id];
                }}\n",
                kernels.len()
            );
            kernels.push((name, of, call, definition));
        }
    }
    on_every_target(&source, |code| {
        for (index, &(name, of, call, definition)) in kernels.iter().enumerate() {
            let bytes = |values: [[f64; 4]; 4]| {
                let numbers = values.into_iter().flatten().map(|value| of.encode(value));
                Vec::from_iter(numbers.flat_map(|bits| bits.to_le_bytes().into_iter().take(of.bits() as usize / 8)))
            };
            let expected =
                bytes(PAIRS.map(|[old, data]| (definition(old, data), data)).map(|(new, data)| [new, new, new, data]));
            let mut memory = Memory::new();
            let y = upload(&mut memory, &bytes(PAIRS.map(|[old, data]| [old, old, old, data])));
            let launch = Launch::new(&format!("k{index}"), [1; 3], [4, 1, 1]).argument(&y.to_le_bytes());
            code.run(&launch, &mut memory).unwrap_or_else(|error| panic!("{name} {call}: {error}"));
            assert_eq!(download(&memory, y, expected.len()), expected, "{name} {call}");
        }
    });
}

//! Every entry point of the library.

use ordinate_ir::{Arithmetic, CollectiveKind, Scalar, Scope};
use ordinate_transforms::internal::CollectiveFunction;

/// A name, the C type, the type that it moves as, and that which it is reduced in.
const TYPES: [(&str, &str, Scalar, Option<Scalar>); 13] = [
    ("float", "float", Scalar::U32, Some(Scalar::F32)),
    ("double", "double", Scalar::U64, Some(Scalar::F64)),
    ("char", "char", Scalar::U8, None),
    ("schar", "signed char", Scalar::U8, None),
    ("short", "short", Scalar::U16, Some(Scalar::I16)),
    ("int", "int", Scalar::U32, Some(Scalar::I32)),
    ("long", "long", Scalar::U64, Some(Scalar::I64)),
    ("longlong", "ordinate_longlong", Scalar::U64, Some(Scalar::I64)),
    ("uchar", "unsigned char", Scalar::U8, None),
    ("ushort", "unsigned short", Scalar::U16, None),
    ("uint", "unsigned int", Scalar::U32, None),
    ("ulong", "unsigned long", Scalar::U64, None),
    ("ulonglong", "ordinate_ulonglong", Scalar::U64, None),
];

/// Each with whether it is for floats too.
const REDUCTIONS: [(&str, Arithmetic, bool); 7] = [
    ("sum", Arithmetic::Add, true),
    ("min", Arithmetic::Min, true),
    ("max", Arithmetic::Max, true),
    ("prod", Arithmetic::Mul, true),
    ("and", Arithmetic::And, false),
    ("or", Arithmetic::Or, false),
    ("xor", Arithmetic::Xor, false),
];

const BROADCAST: CollectiveKind = CollectiveKind::Broadcast { root: 0, skips_root: false };

/// What a function returns, each with its name in the header.
pub(super) const SUCCESS: (&str, u32) = ("ORDINATE_SUCCESS", 0);
pub(super) const NULL_POINTER: (&str, u32) = ("ORDINATE_NULL_POINTER", 1);
pub(super) const INVALID_TEAM: (&str, u32) = ("ORDINATE_INVALID_TEAM", 2);
pub(super) const INVALID_ARGUMENT: (&str, u32) = ("ORDINATE_INVALID_ARGUMENT", 3);

pub(super) struct Entry {
    pub name: String,
    /// What `dest` and `source` point to.
    pub c_type: &'static str,
    pub function: CollectiveFunction,
}

impl Entry {
    pub fn has_root(&self) -> bool {
        self.function.operation.is_some_and(|(kind, _)| kind == BROADCAST)
    }
}

/// What the entries do. C types of one size share a function.
pub(super) fn functions() -> Vec<CollectiveFunction> {
    let mut functions = Vec::new();
    for entry in entries() {
        functions.extend((!functions.contains(&entry.function)).then_some(entry.function));
    }
    functions
}

pub(super) fn entries() -> Vec<Entry> {
    let mut rows = vec![("team_sync".to_owned(), "void", None)];
    rows.extend(
        [BROADCAST, CollectiveKind::Fcollect]
            .map(|kind| (format!("{}mem", kind.name()), "void", Some((kind, Scalar::U8)))),
    );
    for (name, c_type, moved, reduced) in TYPES {
        let moves = [CollectiveKind::Alltoall, BROADCAST, CollectiveKind::Fcollect];
        rows.extend(moves.map(|kind| (format!("{name}_{}", kind.name()), c_type, Some((kind, moved)))));
        for (op_name, op, takes_floats) in REDUCTIONS {
            let reduced = reduced.filter(|scalar| takes_floats || !scalar.is_float());
            rows.extend(reduced.map(|scalar| {
                (format!("{name}_{op_name}_reduce"), c_type, Some((CollectiveKind::Reduce(op), scalar)))
            }));
        }
    }
    let in_scopes = |(stem, c_type, operation): (String, &'static str, _)| {
        [("wg", Scope::Workgroup), ("wave", Scope::Wave(0))].map(|(suffix, scope)| Entry {
            name: format!("ordinate_ctx_{stem}_{suffix}"),
            c_type,
            function: CollectiveFunction { operation, scope },
        })
    };
    rows.into_iter().flat_map(in_scopes).collect()
}

use crate::program;
use ordinate_ir::{Picture, Program, Scalar};

const EVERY_CONSTRUCT: &str = r#"ordinate 1

param N: 4..=64 multiple 4

input x: f32[N, 2]
output "y, \"quoted\"": f32[N * 2]
inout z: i8[8]
scratch s: u128[1]
lds staging: f32[8]

workgroup g: N / 4
workitem.y lane: 4
workitem one: 1
register r: 2
loop k: 3
user other: N * 2
dim größe: 8
dim t: 8

tile x -> (g, lane, r)
flatten (g, lane, r) -> other
join (lane, r) -> größe strides (-2, 1) offset 6
swizzle größe -> staging mask 0x4 shift 2
inverse piecewise t -> (one, k) {
  (0..1, 0..3) strides (0, 2) offset 1
}
pass t -> z

kernel all grid (N / 4) block (1, 4) {
  %0 = load x[g, lane, r] vector 1
  %1 = const f32 -0.1
  %2 = const f32 0x7fc00000
  %3 = for k carry %4 = %0 {
    %5 = fma %4, %1, %2
    %6 = valid t[one, k]
    %7 = if %6 {
      %8 = coordinate i8 t[one, k]
      store %8 -> z[one, k]
      yield %5
    } else {
      yield %4
    }
    yield %7
  }
  %9 = exchange %3 over größe from [lane, r] to [lane, r]
  barrier
  %10 = extract 1 %9
  %11 = pack %10, %1
  %12 = le %11, %9
  %13 = select %12, %11, %2
  %14 = convert f16 %13
  store %13 -> "y, \"quoted\""[g, lane, r] via other
}
"#;

#[test]
fn every_construct_prints_as_it_was_written() {
    assert_eq!(EVERY_CONSTRUCT.parse::<Program>().unwrap().to_string(), EVERY_CONSTRUCT);
}

#[test]
fn layout_and_comments_do_not_matter() {
    let messy =
        format!("\u{feff}\n# a title\n{}", EVERY_CONSTRUCT.replace(" = ", "\t=  ").replace('\n', " # note\r\n\r\n"));
    for text in [messy.trim_end(), &messy.replace("\r\n", "\r")] {
        assert_eq!(text.parse::<Program>().unwrap().to_string(), EVERY_CONSTRUCT);
    }
}

#[test]
fn errors_point_at_their_line_and_column() {
    for (text, expected) in [
        ("", "line 1, column 1: expected the header `ordinate 1`, found the end of the text"),
        ("ordinate 2", "line 1, column 10: this program is in text format 2, and this release reads formats up to 1"),
        ("ordinate 1\ndim é 4", "line 2, column 7: expected `:`, found `4`"),
        ("ordinate 1\ndim a: 4\ndim a: 4", "line 3, column 5: `a` is already declared"),
        ("ordinate 1\ndim a: 4\npass a -> b", "line 3, column 11: unknown dimension `b`"),
        ("ordinate 1\n  dims a: 4", "line 2, column 3: unknown statement `dims`"),
        ("ordinate 1\ndim a: 4 $", "line 2, column 10: unexpected character '$'"),
        ("ordinate 1\ndim \"a: 4", "line 2, column 5: the closing quote is missing"),
        (
            "ordinate 1\nkernel k grid (1) block (1) {\n%a = const u8 256\n}",
            "line 3, column 15: 256 is not a value of type u8",
        ),
        ("ordinate 1\nkernel k grid (1) block (1) {\n%a = add %b, %b\n}", "line 3, column 11: unknown value `%b`"),
        (
            "ordinate 1\nkernel k grid (1) block (1) {\nbarrier\n",
            "line 4, column 1: expected `}`, found the end of the text",
        ),
    ] {
        assert_eq!(text.parse::<Program>().unwrap_err().to_string(), expected);
    }
}

#[test]
fn no_prefix_or_deletion_panics_the_parser() {
    let mut refused = 0;
    for (at, character) in EVERY_CONSTRUCT.char_indices() {
        let (before, after) = (&EVERY_CONSTRUCT[..at], &EVERY_CONSTRUCT[at + character.len_utf8()..]);
        for text in [before.to_owned(), format!("{before}{after}")] {
            match text.parse::<Program>() {
                Ok(program) => {
                    assert_eq!(program.to_string().parse::<Program>().unwrap().to_string(), program.to_string())
                }
                Err(error) => refused += usize::from(error.diagnostics()[0].position.is_some()),
            }
        }
    }
    assert!(refused > EVERY_CONSTRUCT.len());
}

#[test]
fn any_name_survives_text_and_stays_text_in_pictures() {
    let mut built = Program::new();
    let name = "a\"b\\N\n&lt;<x>{|}";
    built.input(name, Scalar::U8, [2]);
    assert!(built.to_string().parse::<Program>().unwrap().find(name).is_some());
    assert!(built.dot(Picture::Coordinates).contains(r#"label="a\"b\\N\\u{a}&amp;lt;<x>{|}: 2\nuser""#));
}

#[test]
fn deep_blocks_are_refused() {
    let text = format!("kernel k grid (1) block (1) {{\n%c = const bool 1\n{}", "if %c {\n".repeat(10_000));
    assert!(format!("ordinate 1\n{text}").parse::<Program>().unwrap_err().to_string().contains("nest at most 64 deep"));
    assert_eq!(program("kernel k grid (1) block (1) {}").kernels().count(), 1);
}

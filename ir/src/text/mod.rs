//! The text form of programs and index expressions. `docs/text-form.md` is its reference.

mod collective;
mod lexer;
mod parse_cute;
mod parse_expr;
mod parse_kernel;
mod parse_program;
mod parse_tensor;
mod parse_transform;
mod print_expr;
mod print_program;

pub(crate) use print_program::ValueNames;

/// The version of the text form that this library writes. It reads every version up to this one.
pub const TEXT_VERSION: u32 = 1;

pub(crate) fn keyword_of<T: PartialEq>(table: &[(T, &'static str)], meaning: T) -> &'static str {
    table.iter().find(|(entry, _)| *entry == meaning).expect("every variant has a keyword").1
}

pub(crate) fn meaning_of<T: Copy>(table: &[(T, &'static str)], word: &str) -> Option<T> {
    table.iter().find(|(_, keyword)| *keyword == word).map(|&(meaning, _)| meaning)
}

/// A name as the text form writes it: bare if it can be, and quoted otherwise.
pub(crate) fn quoted(name: &str) -> String {
    if !name.is_empty() && lexer::word_length(name) == name.len() {
        return name.to_owned();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{{{:x}}}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", name.chars().map(escape).collect::<String>())
}

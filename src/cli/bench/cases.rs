//! Reading a table of cases.

use crate::cli::report::Failure;
use crate::cli::source::read_text;
use serde::de::DeserializeOwned;
use std::error::Error;
use std::path::Path;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// No column's name holds one, so the header tells which a spreadsheet chose. Tabs may also be padding.
fn delimiter(text: &str) -> u8 {
    let header = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    b",;\t".iter().copied().find(|delimiter| header.as_bytes().contains(delimiter)).unwrap_or(b',')
}

fn parse<Row: DeserializeOwned, Case>(text: &str, case_of: impl Fn(Row) -> Outcome<Case>) -> Outcome<Vec<Case>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter(text)).trim(csv::Trim::All).flexible(true).has_headers(false);
    let (mut columns, mut cases) = (None::<csv::StringRecord>, Vec::new());
    for record in builder.from_reader(text.as_bytes()).records() {
        let record = record?;
        if record.iter().all(str::is_empty) {
            continue;
        }
        let Some(columns) = &columns else {
            columns = Some(record.iter().map(str::to_lowercase).collect());
            continue;
        };
        let line = record.position().map_or(0, csv::Position::line);
        let case = record.deserialize(Some(columns)).map_err(|error| match error.kind() {
            csv::ErrorKind::Deserialize { err, .. } => {
                format!("{}, under the header `{}`", err.kind(), Vec::from_iter(columns).join(",")).into()
            }
            _ => error.into(),
        });
        cases.push(case.and_then(&case_of).map_err(|error| format!("line {line}: {error}"))?);
    }
    if cases.is_empty() { Err("it has no cases".into()) } else { Ok(cases) }
}

/// The rows of a CSV file, or else of `suite`, each turned into a case.
pub(super) fn read_cases<Row: DeserializeOwned, Case>(
    path: Option<&Path>,
    suite: &str,
    case_of: impl Fn(Row) -> Outcome<Case>,
) -> Result<Vec<Case>, Failure> {
    let text = path.map_or_else(|| Ok(suite.to_owned()), read_text)?;
    let name = path.unwrap_or(Path::new("the suite")).display();
    parse(&text, case_of).map_err(|error| Failure::bad_input(error.to_string()).about(name))
}

#[cfg(test)]
mod tests {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Row {
        shape: String,
        batch: u32,
    }

    #[test]
    fn every_saved_form_gives_the_same_rows() {
        let expected = [("4x5", 1), ("6,7", 20)].map(|(shape, batch)| Row { shape: shape.to_owned(), batch });
        for text in [
            "shape,batch\n4x5,1\n\"6,7\",20\n",
            " \n\nBatch ;\tSHAPE\n1;4x5\n;\n20; 6,7",
            "shape\tbatch\tgröße\n4x5\t1\t和\n6,7\t20\t\n",
            ",,\n,shape,batch\n,4x5,1\n,\"6,7\",20\n",
        ] {
            assert_eq!(super::parse(text, Ok::<Row, _>).unwrap(), expected, "{text:?}");
        }
        let error = super::parse("My cases\nshape,batch\n4x5,1", Ok::<Row, _>).unwrap_err();
        assert_eq!(error.to_string(), "line 2: missing field `shape`, under the header `my cases`");
    }
}

//! Buffers as NumPy's `.npy` files.

use super::report::Failure;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use ordinate::emulator::Memory;
use ordinate::ir::{Scalar, try_for_each_point};
use ordinate::runtime::internal::write_all_atomically;
use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

/// The element type and the shape of a file's contents.
pub struct Array {
    kind: TypeChar,
    item_bytes: usize,
    shape: Vec<u64>,
    /// The shape if a buffer's own axes are counted as one.
    flat_shape: Vec<u64>,
    /// Whether a file may also hold it as raw bytes, which is how NumPy saves the types of `ml_dtypes`.
    may_be_raw: bool,
    /// Who needs this type and shape, for messages.
    owner: String,
}

const MOST_HEADER_BYTES: u32 = 1 << 20;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn about<T>(path: &Path, outcome: Outcome<T>) -> Result<T, Failure> {
    outcome.map_err(|error| Failure::bad_input(error.to_string()).about(path.display()))
}

fn open(path: &Path) -> Outcome<(NpyHeader, BufReader<File>)> {
    let mut reader = BufReader::new(File::open(path)?);
    // From version 2 on, a header can claim 4 GiB, which npyz would allocate at once.
    if let [_, _, _, _, _, _, 2..=u8::MAX, _, a, b, c, d, ..] = *reader.fill_buf()?
        && reader.buffer().starts_with(b"\x93NUMPY")
        && u32::from_le_bytes([a, b, c, d]) > MOST_HEADER_BYTES
    {
        return Err(format!("its header is longer than the limit of {} MiB", MOST_HEADER_BYTES >> 20).into());
    }
    Ok((NpyHeader::from_reader(&mut reader).map_err(|error| format!("it is not a .npy file: {error}"))?, reader))
}

fn dtype_name(kind: TypeChar, bytes: usize) -> String {
    match kind {
        TypeChar::Int => format!("int{}", 8 * bytes),
        TypeChar::Uint => format!("uint{}", 8 * bytes),
        TypeChar::Float => format!("float{}", 8 * bytes),
        TypeChar::Complex => format!("complex{}", 8 * bytes),
        TypeChar::Bool => "bool".to_owned(),
        other => format!("`{}{bytes}`", other.to_str()),
    }
}

/// A shape as Python writes a tuple.
fn tuple(shape: &[u64]) -> String {
    let sizes: Vec<String> = shape.iter().map(u64::to_string).collect();
    format!("({}{})", sizes.join(", "), if shape.len() == 1 { "," } else { "" })
}

impl Array {
    pub fn new(buffer: &str, scalar: Scalar, shape: &[i128]) -> Self {
        let mut shape: Vec<u64> = shape.iter().map(|&size| size as u64).collect();
        if let Some(last) = shape.last_mut().filter(|_| scalar.bits() < 8) {
            *last = *last * u64::from(scalar.bits()) / 8;
        }
        let mut flat_shape = vec![shape.iter().product()];
        // NumPy has no bf16, no narrow floats, no complex half and no integers of 128 bits.
        let (kind, item_bytes) = match scalar {
            Scalar::I128 | Scalar::U128 => {
                shape.push(2);
                flat_shape.push(2);
                (TypeChar::Uint, 8)
            }
            Scalar::C32 => {
                shape.push(2);
                flat_shape.push(2);
                (TypeChar::Float, 2)
            }
            _ if scalar.is_complex() => (TypeChar::Complex, scalar.bytes()),
            _ if scalar == Scalar::Bf16 || scalar.is_narrow() => (TypeChar::Uint, scalar.bytes()),
            _ if scalar.is_float() => (TypeChar::Float, scalar.bytes()),
            _ if scalar.is_signed() => (TypeChar::Int, scalar.bytes()),
            _ => (TypeChar::Uint, scalar.bytes()),
        };
        Self {
            kind,
            item_bytes,
            shape,
            flat_shape,
            may_be_raw: scalar == Scalar::Bf16 || scalar.is_narrow() && scalar.bits() == 8,
            owner: format!("`{buffer}` ({scalar})"),
        }
    }

    /// A file of any numbers that fits the emulator: its type and shape, and its elements as [`read`](Self::read) gives them.
    pub fn read_any(path: &Path) -> Result<(Self, Vec<u8>), Failure> {
        use TypeChar::{Bool, Complex, Float, Int, RawData, Uint};
        let describe = |header: NpyHeader| match header.dtype() {
            DType::Plain(item)
                if matches!(
                    (item.type_char(), item.num_bytes()),
                    (Bool | Int | Uint | Float | Complex, _) | (RawData, Some(1 | 2))
                ) =>
            {
                Ok(Self {
                    kind: item.type_char(),
                    item_bytes: item.num_bytes().unwrap_or(1),
                    shape: header.shape().to_vec(),
                    flat_shape: header.shape().to_vec(),
                    may_be_raw: false,
                    owner: "its header".to_owned(),
                })
            }
            _ => Err("it does not hold plain numbers".into()),
        };
        let array = about(path, open(path).and_then(|(header, _)| describe(header)))?;
        let bytes = array.shape.iter().fold(array.item_bytes as u64, |bytes, &size| bytes.saturating_mul(size));
        about(path, Memory::new().allocate(bytes).map_err(Into::into))?;
        array.read(path).map(|bytes| (array, bytes))
    }

    /// The file's elements, little-endian and in row-major order.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>, Failure> {
        self.read_part(path, [0, 1])
    }

    /// The same for one of some equal parts along the first axis. Only that is ever held.
    pub fn read_part(&self, path: &Path, [part, parts]: [u32; 2]) -> Result<Vec<u8>, Failure> {
        about(path, self.try_read(path, part.into(), parts.into()))
    }

    fn try_read(&self, path: &Path, part: u64, parts: u64) -> Outcome<Vec<u8>> {
        let (header, mut reader) = open(path)?;
        let needed =
            format!("{} needs {} of shape {}", self.owner, dtype_name(self.kind, self.item_bytes), tuple(&self.shape));
        let DType::Plain(item) = header.dtype() else { return Err(format!("it holds records, and {needed}").into()) };
        let items: u64 = self.shape.iter().fold(1, |items, &size| items.saturating_mul(size));
        let fits = [&self.shape[..], &self.flat_shape, &[items]].contains(&header.shape());
        let is_of_kind = item.type_char() == self.kind || self.may_be_raw && item.type_char() == TypeChar::RawData;
        if !is_of_kind || item.num_bytes() != Some(self.item_bytes) || !fits {
            let found = dtype_name(item.type_char(), item.num_bytes().unwrap_or(0));
            return Err(format!("it holds {found} of shape {}, and {needed}", tuple(header.shape())).into());
        }
        // In Fortran's order the first axis is fastest, so each part has a piece of every column.
        let (mut shape, mut bytes) = (header.shape().to_vec(), Vec::new());
        let column = shape.first().copied().filter(|_| header.order() == Order::Fortran && parts > 1).unwrap_or(items);
        let [length, piece] = [items, column / parts].map(|items| items.saturating_mul(self.item_bytes as u64));
        for number in (0..items / column.max(1)).map(|column| column * parts + part) {
            let skipped = piece * if number == part { part } else { parts - 1 };
            if skipped > 0 {
                reader.seek_relative(skipped.try_into()?)?;
            }
            let found = reader.by_ref().take(piece).read_to_end(&mut bytes)? as u64;
            if found != piece {
                let end = if found == 0 && number > 0 { "within the first" } else { "after" };
                return Err(format!("it ends {end} {} of its {length} bytes of data", number * piece + found).into());
            }
        }
        shape.iter_mut().take(1).for_each(|first| *first /= parts);
        if item.endianness() == Endianness::Big {
            let parts = if self.kind == TypeChar::Complex { 2 } else { 1 };
            bytes.chunks_exact_mut(self.item_bytes / parts).for_each(<[u8]>::reverse);
        }
        Ok(if header.order() == Order::Fortran { self.row_major(&bytes, &shape) } else { bytes })
    }

    fn row_major(&self, column_major: &[u8], shape: &[u64]) -> Vec<u8> {
        let shape: Vec<i128> = shape.iter().map(|&size| size.into()).collect();
        let mut bytes = Vec::with_capacity(column_major.len());
        let Ok(()) = try_for_each_point(&shape, |point| {
            let position = point.iter().zip(&shape).rev().fold(0, |position, (index, size)| position * size + index);
            bytes.extend(&column_major[position as usize * self.item_bytes..][..self.item_bytes]);
            Ok::<_, std::convert::Infallible>(())
        });
        bytes
    }

    /// Writes all the files, or none. The data is already in the files' form, which npyz's writer could only take element by element.
    pub fn write_all(files: &[(&Self, &Path, &[u8])]) -> Result<(), Failure> {
        let headers: Vec<Vec<u8>> = files.iter().map(|(array, ..)| array.header()).collect();
        let files =
            files.iter().zip(&headers).map(|(&(_, path, bytes), header)| (path.to_owned(), vec![&header[..], bytes]));
        Ok(write_all_atomically(&files.collect::<Vec<_>>())?)
    }

    /// That of format 1.0, which holds any shape that a buffer can have.
    pub fn header(&self) -> Vec<u8> {
        const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
        let order = if self.item_bytes == 1 { '|' } else { '<' };
        let fields = format!(
            "{{'descr': '{order}{}{}', 'fortran_order': False, 'shape': {}, }}",
            self.kind.to_str(),
            self.item_bytes,
            tuple(&self.shape)
        );
        let before = MAGIC.len() + size_of::<u16>();
        let width = (before + fields.len() + 1).next_multiple_of(64) - before - 1;
        let header = format!("{fields:width$}\n");
        [MAGIC, &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat()
    }
}

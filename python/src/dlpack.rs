//! Reading a DLPack capsule. It is not consumed, so its array lives as long as it does.
#![allow(unsafe_code)]

use crate::errors::bad_argument;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use std::ffi::c_void;

/// `DLTensor`, with which `DLManagedTensor` starts.
#[repr(C)]
struct Array {
    data: usize,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: [*const c_void; 2],
    flags: u64,
    array: Array,
}

/// The flags which say that an array may not be written, or that it is a copy.
const NOT_WRITABLE: u64 = 0b11;

/// The capsule, the address of the first element, and all else: the device, the type, the shape, any strides, and whether it can be written.
#[pyfunction]
pub fn describe<'py>(capsule: &Bound<'py, PyCapsule>) -> PyResult<(Bound<'py, PyCapsule>, u64, Bound<'py, PyTuple>)> {
    let (array, flags) = if capsule.is_valid_checked(Some(c"dltensor")) {
        // SAFETY: by the protocol, a capsule of this name holds the structure.
        (unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Array>().as_ref() }, 0)
    } else {
        let pointer = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        // SAFETY: likewise. Every version starts with its number, and this is the layout of the first.
        match unsafe { (pointer.cast::<u32>().read() == 1).then(|| pointer.cast::<Versioned>().as_ref()) } {
            Some(own) => (&own.array, own.flags),
            None => return Err(bad_argument("an array has a version of DLPack after 1").into()),
        }
    };
    let (py, rank) = (capsule.py(), array.rank.max(0) as usize);
    let list = |first: *const i64| {
        // SAFETY: each list is null, or has an entry for each axis.
        PyTuple::new(py, if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, rank) } })
    };
    let (device, element) =
        ((array.device[0], array.device[1]), (array.code, u32::from(array.bits) * u32::from(array.lanes)));
    let form = (device, element, list(array.shape)?, list(array.strides)?, flags & NOT_WRITABLE == 0);
    Ok((capsule.clone(), array.data as u64 + array.byte_offset, form.into_pyobject(py)?))
}

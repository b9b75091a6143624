//! Keeping LLVM from printing, exiting or aborting.
//!
//! LLVM has two kinds of error. A diagnostic goes to its context's handler, and by default is printed before an exit. A
//! fatal error goes to one handler for the process, which must not return.
#![allow(unsafe_code)]

use crate::CodegenError;
use inkwell::context::AsContextRef;
use inkwell::module::Module;
use llvm_sys::prelude::LLVMDiagnosticInfoRef;
use llvm_sys::{LLVMDiagnosticSeverity, core, error_handling, linker};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::sync::{Once, mpsc};

/// Some of LLVM's passes recurse over a function, and the caller's stack may be small.
const STACK_BYTES: usize = 32 << 20;

thread_local! {
    /// Where this thread's fatal error goes, if it is one of ours.
    static WAITING_CALLER: Cell<Option<mpsc::Sender<String>>> = const { Cell::new(None) };
}

extern "C" fn on_fatal_error(reason: *const c_char) {
    // SAFETY: LLVM passes a C string.
    let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy().trim().to_owned();
    let Ok(Some(caller)) = WAITING_CALLER.try_with(Cell::take) else {
        // This is the host's own use of LLVM, which goes on as it would without a handler.
        let _ = writeln!(std::io::stderr(), "LLVM ERROR: {reason}");
        return;
    };
    let _ = caller.send(reason);
    loop {
        std::thread::park();
    }
}

/// Runs `work` on a thread of its own. After a fatal error that thread sleeps for ever, and keeps its memory.
///
/// `work` must make its own LLVM context, and hold no lock while it calls LLVM.
pub(crate) fn surviving_fatal_errors<T: Send>(
    work: impl FnOnce() -> Result<T, CodegenError> + Send,
) -> Result<T, CodegenError> {
    static INSTALL: Once = Once::new();
    // SAFETY: the handler has the signature that LLVM calls.
    INSTALL.call_once(|| unsafe { error_handling::LLVMInstallFatalErrorHandler(Some(on_fatal_error)) });
    let (sender, fatal_error) = mpsc::channel();
    let watched = move || {
        WAITING_CALLER.set(Some(sender));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        WAITING_CALLER.set(None);
        outcome
    };
    let builder = std::thread::Builder::new().name("ordinate-llvm".to_owned()).stack_size(STACK_BYTES);
    // SAFETY: this function returns only once the thread has ended or is parked for good, so what
    // `work` borrows is never used afterwards.
    let thread = unsafe { builder.spawn_unchecked(watched) }
        .map_err(|error| CodegenError::Llvm(format!("no thread could be started: {error}")))?;
    match fatal_error.recv() {
        Ok(reason) => Err(CodegenError::Llvm(reason)),
        Err(_) => thread.join().flatten().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
    }
}

extern "C" fn on_diagnostic(info: LLVMDiagnosticInfoRef, first_error: *mut c_void) {
    // SAFETY: `catching_diagnostics` gave this pointer, and is still running. The description is ours to free.
    unsafe {
        if core::LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
            let text = core::LLVMGetDiagInfoDescription(info);
            let first_error = &mut *first_error.cast::<Option<String>>();
            first_error.get_or_insert_with(|| CStr::from_ptr(text).to_string_lossy().trim().to_owned());
            core::LLVMDisposeMessage(text);
        }
    }
}

/// Runs `work`, and gives the first error that LLVM reports to `context` meanwhile. Its handler is then put back.
pub(crate) fn catching_diagnostics<'c, T>(
    context: impl AsContextRef<'c>,
    work: impl FnOnce() -> Result<T, CodegenError>,
) -> Result<T, CodegenError> {
    let (context, mut first_error) = (context.as_ctx_ref(), None::<String>);
    // SAFETY: the context is alive, and the handler is taken off again before `first_error` is read or dropped.
    let outcome = unsafe {
        let before = (core::LLVMContextGetDiagnosticHandler(context), core::LLVMContextGetDiagnosticContext(context));
        core::LLVMContextSetDiagnosticHandler(context, Some(on_diagnostic), (&raw mut first_error).cast());
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        core::LLVMContextSetDiagnosticHandler(context, before.0, before.1);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    };
    first_error.map_or(outcome, |message| Err(CodegenError::Llvm(message)))
}

/// Links `addition` into `module`. Inkwell's own method leaves the context with a dangling handler.
pub(crate) fn link<'c>(module: &Module<'c>, addition: Module<'c>) -> Result<(), CodegenError> {
    catching_diagnostics(module.get_context(), || {
        let addition = ManuallyDrop::new(addition);
        // SAFETY: both modules are alive, in one context. The linker destroys the second, which is not dropped.
        match unsafe { linker::LLVMLinkModules2(module.as_mut_ptr(), addition.as_mut_ptr()) } {
            0 => Ok(()),
            _ => Err(CodegenError::Llvm("the modules cannot be linked".to_owned())),
        }
    })
}

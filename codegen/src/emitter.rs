//! Appending instructions to a module.

use crate::CodegenError;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::types::BasicType;
use inkwell::types::BasicTypeEnum;
use inkwell::values::{
    BasicMetadataValueEnum, BasicValueEnum, CallSiteValue, FunctionValue, IntValue, PhiValue, VectorValue,
};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// A place in a module at which instructions are appended.
#[non_exhaustive]
pub struct Emitter<'m, 'c> {
    /// The module's context.
    pub context: &'c Context,
    /// The module.
    pub module: &'m Module<'c>,
    /// The builder, positioned at that place.
    pub builder: Builder<'c>,
    /// See [`Target::normal_exp2`](crate::Target::normal_exp2).
    pub(crate) normal_exp2: &'static str,
    pub(crate) normal_recip: &'static str,
    /// See [`Target::permutation`](crate::Target::permutation).
    pub(crate) permutation: Option<&'static str>,
    pub(crate) fields: RefCell<FxHashMap<BasicValueEnum<'c>, Field<'c>>>,
    /// Constants that are kept in registers, by the first block of their function.
    pub(crate) hidden: RefCell<FxHashMap<(inkwell::basic_block::BasicBlock<'c>, u32), inkwell::values::IntValue<'c>>>,
    /// The vector that each unpacked element came from, and its place there.
    pub(crate) sources: RefCell<FxHashMap<BasicValueEnum<'c>, (VectorValue<'c>, u32)>>,
}

/// An element whose value is some bits of a vector, read as unsigned, plus a constant.
#[derive(Clone, Copy)]
pub(crate) struct Field<'c> {
    pub vector: VectorValue<'c>,
    pub offset: u32,
    pub bits: u32,
    /// Whether the element has zeros above those bits. If not, it may have anything.
    pub is_clean: bool,
    pub plus: i32,
    /// Whether it has been converted to a float, which is exact.
    pub is_float: bool,
}

impl<'m, 'c> Emitter<'m, 'c> {
    pub(crate) fn with_intrinsics(
        context: &'c Context,
        module: &'m Module<'c>,
        [normal_exp2, normal_recip]: [&'static str; 2],
        permutation: Option<&'static str>,
    ) -> Self {
        Self {
            context,
            module,
            normal_exp2,
            normal_recip,
            permutation,
            fields: RefCell::default(),
            hidden: RefCell::default(),
            builder: context.create_builder(),
            sources: RefCell::default(),
        }
    }

    /// Calls an intrinsic, at the types `overloads`. Returns its result, if it has one.
    pub fn call(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'c>],
        arguments: &[BasicValueEnum<'c>],
    ) -> Result<Option<BasicValueEnum<'c>>, CodegenError> {
        Ok(self.call_intrinsic(name, overloads, arguments)?.try_as_basic_value().basic())
    }

    fn call_intrinsic(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'c>],
        arguments: &[BasicValueEnum<'c>],
    ) -> Result<CallSiteValue<'c>, CodegenError> {
        // One target's intrinsic for an operation may be for several types, and another's for one.
        let declare =
            |own: Intrinsic| own.get_declaration(self.module, if own.is_overloaded() { overloads } else { &[] });
        let function = Intrinsic::find(name).and_then(declare);
        let function = function.ok_or_else(|| CodegenError::Llvm(format!("no intrinsic `{name}`")))?;
        let arguments: Vec<BasicMetadataValueEnum<'c>> = arguments.iter().map(|&argument| argument.into()).collect();
        Ok(self.builder.build_call(function, &arguments, "")?)
    }

    /// Calls an intrinsic that has a result.
    pub fn compute(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'c>],
        arguments: &[BasicValueEnum<'c>],
    ) -> Result<BasicValueEnum<'c>, CodegenError> {
        self.call(name, overloads, arguments)?.ok_or_else(|| CodegenError::Llvm(format!("`{name}` has no result")))
    }

    /// Emits inline assembly that has no result, and may read and write any memory.
    pub fn assembly(
        &self,
        text: &str,
        constraints: &[&str],
        operands: &[BasicValueEnum<'c>],
    ) -> Result<(), CodegenError> {
        self.call_assembly(text, constraints, operands).map(drop)
    }

    /// Emits inline assembly that gives an `i32`, and that the whole wave takes part in.
    pub fn wave_assembly(&self, text: &str) -> Result<IntValue<'c>, CodegenError> {
        let ty = self.context.i32_type().fn_type(&[], false);
        let code = self.context.create_inline_asm(ty, text.to_owned(), "=r".to_owned(), true, false, None, false);
        let call = self.builder.build_indirect_call(ty, code, &[], "")?;
        let convergent = self.context.create_enum_attribute(Attribute::get_named_enum_kind_id("convergent"), 0);
        call.add_attribute(AttributeLoc::Function, convergent);
        let result = call.try_as_basic_value().basic().map(BasicValueEnum::into_int_value);
        result.ok_or_else(|| CodegenError::Llvm("assembly gave no result".to_owned()))
    }

    /// Like [`assembly`](Self::assembly), where the first values are updated in their registers. Each list has one class of
    /// registers. In `text`, the second list is numbered from twice the length of the first.
    pub fn updating_assembly(
        &self,
        text: &str,
        (class, updated): (&str, &[BasicValueEnum<'c>]),
        others: &[(&str, BasicValueEnum<'c>)],
    ) -> Result<Vec<BasicValueEnum<'c>>, CodegenError> {
        let (classes, others): (Vec<&str>, Vec<_>) = others.iter().copied().unzip();
        if updated.is_empty() {
            return self.assembly(text, &classes, &others).map(|()| Vec::new());
        }
        let outputs = updated.iter().map(|_| format!("={class}"));
        let inputs = (0..updated.len()).map(|tied| tied.to_string()).chain(classes.into_iter().map(str::to_owned));
        let constraints = Vec::from_iter(outputs.chain(inputs).chain(["~{memory}".to_owned()])).join(",");
        let operands = [updated, &others].concat();
        let types = Vec::from_iter(operands.iter().map(|operand| operand.get_type().into()));
        let results = self.context.struct_type(&Vec::from_iter(updated.iter().map(BasicValueEnum::get_type)), false);
        let ty =
            if let [only] = updated { only.get_type().fn_type(&types, false) } else { results.fn_type(&types, false) };
        let code = self.context.create_inline_asm(ty, text.to_owned(), constraints, true, false, None, false);
        let call =
            self.builder.build_indirect_call(ty, code, &Vec::from_iter(operands.into_iter().map(Into::into)), "")?;
        match call.try_as_basic_value().basic() {
            Some(BasicValueEnum::StructValue(all)) => {
                (0..updated.len() as u32).map(|place| Ok(self.builder.build_extract_value(all, place, "")?)).collect()
            }
            only => Ok(Vec::from_iter(only)),
        }
    }

    /// Emits empty assembly, at which LLVM's vectoriser and instruction selector start afresh.
    pub fn assembly_marker(&self) -> Result<(), CodegenError> {
        self.call_assembly("", &[], &[]).map(|call| self.declare_marker(call))
    }

    /// Emits empty assembly that uses `value` in registers of the class `constraint`, so that it is computed by now.
    pub fn pin(&self, constraint: &str, value: BasicValueEnum<'c>) -> Result<(), CodegenError> {
        self.call_assembly("", &[constraint], &[value]).map(|call| self.declare_marker(call))
    }

    /// `value` in registers of the class `constraint`, where LLVM cannot see what it is.
    pub fn opaque(&self, constraint: &str, value: BasicValueEnum<'c>) -> Result<BasicValueEnum<'c>, CodegenError> {
        let ty = value.get_type().fn_type(&[value.get_type().into()], false);
        let code =
            self.context.create_inline_asm(ty, String::new(), format!("={constraint},0"), true, false, None, false);
        let call = self.builder.build_indirect_call(ty, code, &[value.into()], "")?;
        self.declare_marker(call);
        call.try_as_basic_value().basic().ok_or_else(|| CodegenError::Llvm("assembly gave no result".to_owned()))
    }

    /// The same for an `i32` that all lanes share. On AMDGPU, `r` is a scalar register.
    pub(crate) fn opaque_word(&self, value: u32) -> Result<IntValue<'c>, CodegenError> {
        self.opaque("r", self.word(value).into()).map(BasicValueEnum::into_int_value)
    }

    /// Calls an intrinsic that only steers LLVM.
    pub fn intrinsic_marker(&self, name: &str, arguments: &[BasicValueEnum<'c>]) -> Result<(), CodegenError> {
        self.call_intrinsic(name, &[], arguments).map(|call| self.declare_marker(call))
    }

    /// Says that `call` touches no buffer. LLVM's sinking pass would otherwise run a capture analysis for each pair of a load
    /// and a marker.
    fn declare_marker(&self, call: CallSiteValue<'c>) {
        // LLVM's encoding of `memory(inaccessiblemem: readwrite)`.
        const INACCESSIBLE_ONLY: u64 = 0b11 << 2;
        let memory = self.context.create_enum_attribute(Attribute::get_named_enum_kind_id("memory"), INACCESSIBLE_ONLY);
        call.add_attribute(AttributeLoc::Function, memory);
    }

    fn call_assembly(
        &self,
        text: &str,
        constraints: &[&str],
        operands: &[BasicValueEnum<'c>],
    ) -> Result<CallSiteValue<'c>, CodegenError> {
        let types: Vec<_> = operands.iter().map(|operand| operand.get_type().into()).collect();
        let (ty, constraints) =
            (self.context.void_type().fn_type(&types, false), [constraints, &["~{memory}"]].concat());
        let code = self.context.create_inline_asm(ty, text.to_owned(), constraints.join(","), true, false, None, false);
        let operands: Vec<_> = operands.iter().map(|&operand| operand.into()).collect();
        Ok(self.builder.build_indirect_call(ty, code, &operands, "")?)
    }

    /// An `i32` constant.
    pub fn word(&self, value: u32) -> IntValue<'c> {
        self.context.i32_type().const_int(value.into(), false)
    }

    /// Gives `function` a string attribute.
    pub fn set_attribute(&self, function: FunctionValue<'c>, key: &str, value: &str) {
        function.add_attribute(AttributeLoc::Function, self.context.create_string_attribute(key, value));
    }

    pub(crate) fn current_block(&self) -> Result<BasicBlock<'c>, CodegenError> {
        self.builder.get_insert_block().ok_or_else(|| CodegenError::Llvm("the builder is in no block".to_owned()))
    }

    /// New blocks, in order, after the current one.
    pub(crate) fn new_blocks<const N: usize>(&self, names: [&str; N]) -> Result<[BasicBlock<'c>; N], CodegenError> {
        let mut last = self.current_block()?;
        Ok(names.map(|name| {
            last = self.context.insert_basic_block_after(last, name);
            last
        }))
    }

    /// Emits `arm` for where `condition` holds, with true, and for where it does not. Returns what the one that ran gives.
    pub(crate) fn branch(
        &self,
        condition: IntValue<'c>,
        mut arm: impl FnMut(bool) -> Result<Vec<BasicValueEnum<'c>>, CodegenError>,
    ) -> Result<Vec<BasicValueEnum<'c>>, CodegenError> {
        let [then, otherwise, after] = self.new_blocks(["then", "else", "after"])?;
        self.builder.build_conditional_branch(condition, then, otherwise)?;
        let mut emit = |holds: bool, start: BasicBlock<'c>| {
            self.builder.position_at_end(start);
            let yielded = arm(holds)?;
            self.builder.build_unconditional_branch(after)?;
            Ok::<_, CodegenError>((yielded, self.current_block()?))
        };
        let ((first, first_end), (second, second_end)) = (emit(true, then)?, emit(false, otherwise)?);
        self.builder.position_at_end(after);
        let merged = |(a, b)| Ok(self.merge(&[(a, first_end), (b, second_end)])?.as_basic_value());
        first.into_iter().zip(second).map(merged).collect()
    }

    pub(crate) fn merge(
        &self,
        incoming: &[(BasicValueEnum<'c>, BasicBlock<'c>)],
    ) -> Result<PhiValue<'c>, CodegenError> {
        let phi = self.builder.build_phi(incoming[0].0.get_type(), "")?;
        incoming.iter().for_each(|(value, block)| phi.add_incoming(&[(value, *block)]));
        Ok(phi)
    }
}

/// Whether `instruction` calls a function whose name starts with `prefix`.
pub fn calls(instruction: inkwell::values::InstructionValue<'_>, prefix: &str) -> bool {
    let callee = CallSiteValue::try_from(instruction).ok().and_then(CallSiteValue::get_called_fn_value);
    callee.is_some_and(|callee| callee.get_name().to_bytes().starts_with(prefix.as_bytes()))
}

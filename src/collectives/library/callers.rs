//! The entry points in LLVM IR. They check their arguments, and hand them to the compiled collectives.

use super::requests::{NUMBERS_OFFSET, SLOT_BYTES};
use super::table::{Entry, INVALID_ARGUMENT, INVALID_TEAM, NULL_POINTER, SUCCESS};
use ordinate_ir::{CollectiveKind, Scope, limits};
use ordinate_transforms::internal::{Argument, CollectiveFunction, LoweredKernel};

/// The layouts of `ordinate_ctx` and `ordinate_team`.
const PRELUDE: &str = "%ctx = type { i64, i32, i32 }\n%team = type { i32, i32, i32, i32, ptr, ptr }\n";

/// Defines `%flat`, the workitem's id with x fastest, and `%all`, their number.
const WORKITEMS: &str = "  %block = call <3 x i32> @block_size()
  %width = extractelement <3 x i32> %block, i32 0
  %height = extractelement <3 x i32> %block, i32 1
  %depth = extractelement <3 x i32> %block, i32 2
  %area = mul i32 %width, %height
  %all = mul i32 %area, %depth
  %id = call <3 x i32> @workitem_id()
  %x = extractelement <3 x i32> %id, i32 0
  %y = extractelement <3 x i32> %id, i32 1
  %z = extractelement <3 x i32> %id, i32 2
  %planes = mul i32 %z, %area
  %rows = mul i32 %y, %width
  %before = add i32 %planes, %rows
  %flat = add i32 %before, %x
";

/// Loads both structures, and defines `%team.ok`. As unsigned, a negative number is out of every range.
const TEAM: &str = "  %c = load %ctx, ptr %ctx
  %t = load %team, ptr %team
  %heap_stride = extractvalue %ctx %c, 0
  %pe.32 = extractvalue %ctx %c, 1
  %pes.32 = extractvalue %ctx %c, 2
  %start.32 = extractvalue %team %t, 0
  %stride.32 = extractvalue %team %t, 1
  %size.32 = extractvalue %team %t, 2
  %active = extractvalue %team %t, 3
  %sync = extractvalue %team %t, 4
  %partials = extractvalue %team %t, 5
  %pe = zext i32 %pe.32 to i64
  %pes = zext i32 %pes.32 to i64
  %start = zext i32 %start.32 to i64
  %given.stride = zext i32 %stride.32 to i64
  %size = zext i32 %size.32 to i64
  %root = zext i32 %root.32 to i64
  %is_active = icmp ne i32 %active, 0
  %skips_root = zext i1 %is_active to i64
  %has_stride = icmp sgt i32 %stride.32, 0
  %has_others = icmp ugt i64 %size, 1
  %strides = and i1 %has_stride, %has_others
  %stride = select i1 %strides, i64 %given.stride, i64 1
  %last_rank = sub i64 %size, 1
  %span = mul i64 %last_rank, %stride
  %last = add i64 %start, %span
  %has_size = icmp sgt i32 %size.32, 0
  %fits = icmp ult i64 %last, %pes
  %distance = sub i64 %pe, %start
  %is_within = icmp ule i64 %distance, %span
  %distance.32 = trunc i64 %distance to i32
  %divisor = trunc i64 %stride to i32
  %beside = urem i32 %distance.32, %divisor
  %is_on = icmp eq i32 %beside, 0
  %has_sync = icmp ne ptr %sync, null
  %ok.1 = and i1 %has_stride, %has_size
  %ok.2 = and i1 %ok.1, %fits
  %ok.3 = and i1 %ok.2, %is_within
  %ok.4 = and i1 %ok.3, %is_on
  %team.ok = and i1 %ok.4, %has_sync
";

/// Returns `status` unless `condition` holds.
fn require(name: &str, condition: &str, status: (&str, u32)) -> String {
    format!(
        "  %{name}.holds = {condition}\n  br i1 %{name}.holds, label %{name}.yes, label %{name}.no\n{name}.no:\n  ret i32 {}\n{name}.yes:\n",
        status.1
    )
}

fn checks(function: CollectiveFunction) -> String {
    let kind = function.operation.map(|(kind, _)| kind);
    let mut text = require("ctx", "icmp ne ptr %ctx, null", NULL_POINTER)
        + &require("team", "icmp ne ptr %team, null", INVALID_TEAM)
        + TEAM;
    text += &require("members", "and i1 %team.ok, true", INVALID_TEAM);
    text += "  %are_apart = icmp slt i64 %heap_stride, 0\n";
    text += &format!("  %most = select i1 %are_apart, i64 {}, i64 {}\n", limits::PES, CollectiveFunction::MOST_PES);
    text += &require("pes", "icmp ule i64 %pes, %most", INVALID_TEAM);
    text += "  %misaligned = and i64 %heap_stride, 15\n";
    text += &require("heap", "icmp eq i64 %misaligned, 0", INVALID_ARGUMENT);
    let Some(kind) = kind else { return text };
    text += &require("dest", "icmp ne ptr %dest, null", NULL_POINTER);
    text += &require("source", "icmp ne ptr %source, null", NULL_POINTER);
    text += &require("count", &format!("icmp ule i64 %count, {}", CollectiveFunction::MOST_ELEMENTS), INVALID_ARGUMENT);
    text += &match kind {
        CollectiveKind::Reduce(_) => require("work", "icmp ne ptr %partials, null", INVALID_TEAM),
        CollectiveKind::Broadcast { .. } => require("root", "icmp ult i64 %root, %size", INVALID_ARGUMENT),
        _ => String::new(),
    };
    text += &require("any", "icmp ne i64 %count, 0", SUCCESS);
    text + &if kind.has_blocks() {
        require("apart", "icmp ne ptr %dest, %source", INVALID_ARGUMENT)
    } else {
        String::new()
    }
}

/// Defines `%caller` and `%callers`.
fn callers(scope: Scope, wave_size: u32) -> String {
    let (mask, width) =
        if scope == Scope::Workgroup { (u32::MAX, limits::WORKITEMS as u32) } else { (wave_size - 1, wave_size) };
    format!(
        "{WORKITEMS}  %caller = and i32 %flat, {}\n  %first = sub i32 %flat, %caller\n  %left = sub i32 %all, %first\n  \
         %is_short = icmp ult i32 %left, {width}\n  %callers.32 = select i1 %is_short, i32 %left, i32 {width}\n  \
         %callers = zext i32 %callers.32 to i64\n",
        mask.cast_signed()
    )
}

/// The declaration of a compiled function, and a call of it. Values have the names of its program's buffers and sizes, and those of
/// buffers have `.first` after that.
fn call(lowered: &LoweredKernel<'_>) -> [String; 2] {
    let typed = |argument: &Argument| match *argument {
        Argument::Buffer(buffer) => ("ptr addrspace(1)", format!("{}.first", lowered.program().buffer(buffer).name)),
        Argument::Size(size) => ("i64", lowered.exprs().display(size).to_string()),
        Argument::PeStride(_) => ("i64", "heap_stride".to_owned()),
        _ => ("i64", "pe".to_owned()),
    };
    let (types, arguments): (Vec<&str>, Vec<String>) =
        lowered.arguments().iter().map(typed).map(|(ty, name)| (ty, format!("{ty} %{name}"))).unzip();
    [
        format!("declare void @{}({}, i32) convergent\n", lowered.symbol(), types.join(", ")),
        format!("  call void @{}({}, i32 %caller)\n", lowered.symbol(), arguments.join(", ")),
    ]
}

/// The function that fills the slot of its caller's first wave, and has `lowered` make the [request](super::requests).
fn asking(lowered: &LoweredKernel<'_>, scope: Scope, wave_size: u32) -> String {
    let ([declaration, call], numbers) =
        (call(lowered), CollectiveFunction::REQUEST.map(|name| format!("i64 %{name}")));
    format!(
        "{declaration}define internal void @{}.ask(i64 %heap_stride, {}) convergent nounwind {{
{}  %rounded = add i32 %all, {}
  %waves = udiv i32 %rounded, {wave_size}
  %workgroup = call i32 @workgroup_number()
  %earlier = mul i32 %workgroup, %waves
  %wave = udiv i32 %first, {wave_size}
  %slot = add i32 %earlier, %wave
  %address = sub i64 0, %heap_stride
  %slots = inttoptr i64 %address to ptr addrspace(1)
  %mailbox.first = getelementptr [{SLOT_BYTES} x i8], ptr addrspace(1) %slots, i32 %slot
  %request.first = getelementptr i8, ptr addrspace(1) %mailbox.first, i64 {NUMBERS_OFFSET}
{call}  ret void
}}
",
        lowered.symbol(),
        numbers.join(", "),
        callers(scope, wave_size),
        wave_size - 1
    )
}

/// Where the heap's stride is negative, each PE is a process, and the host carries out the function of this `number`.
fn leave_to_host(number: usize, request: &LoweredKernel<'_>) -> String {
    format!(
        "  br i1 %are_apart, label %by_host, label %by_peers
by_host:
  %root.field = shl i64 %root, 16
  %skips.field = shl i64 %skips_root, 32
  %details = or i64 %root.field, %skips.field
  %operation = or i64 %details, {number}
  %stride.field = shl i64 %stride, 16
  %size.field = shl i64 %size, 32
  %shape = or i64 %stride.field, %size.field
  %members = or i64 %shape, %start
  %source.address = ptrtoint ptr %source to i64
  %dest.address = ptrtoint ptr %dest to i64
  %sync.address = ptrtoint ptr %sync to i64
  call void @{}.ask(i64 %heap_stride, i64 %operation, i64 %members, i64 %count, i64 %source.address, i64 %dest.address, i64 %sync.address)
  ret i32 {}
by_peers:
",
        request.symbol(),
        SUCCESS.1
    )
}

/// The function that checks the arguments for `lowered`, and calls that or else the `host`'s code.
fn checked(function: CollectiveFunction, lowered: &LoweredKernel<'_>, host: &str, wave_size: u32) -> String {
    let mut text = checks(function)
        + host
        + &callers(function.scope, wave_size)
        + "  %own = mul i64 %pe, %heap_stride\n  %back = sub i64 0, %own\n";
    for (_, info) in lowered.program().buffers() {
        text += &format!(
            "  %{0}.own = addrspacecast ptr %{0} to ptr addrspace(1)\n  \
             %{0}.first = getelementptr i8, ptr addrspace(1) %{0}.own, i64 %back\n",
            info.name
        );
    }
    let [declaration, call] = call(lowered);
    format!(
        "{declaration}define internal i32 @{}.checked(ptr %ctx, ptr %team, ptr %dest, ptr %source, i64 %count, i32 %root.32) convergent nounwind {{\n\
         {text}{call}  ret i32 {}\n}}\n",
        lowered.symbol(),
        SUCCESS.1
    )
}

/// `lowered` has each of the `functions`, and then the requests of a workgroup and of a wave.
pub(super) fn text(
    entries: &[Entry],
    functions: &[CollectiveFunction],
    lowered: &[LoweredKernel<'_>],
    wave_size: u32,
) -> String {
    let request = |scope: Scope| &lowered[functions.len() + usize::from(scope != Scope::Workgroup)];
    let mut text = PRELUDE.to_owned();
    text.extend([Scope::Workgroup, Scope::Wave(0)].map(|scope| asking(request(scope), scope, wave_size)));
    for (number, (&function, lowered)) in functions.iter().zip(lowered).enumerate() {
        text += &checked(function, lowered, &leave_to_host(number, request(function.scope)), wave_size);
        for entry in entries.iter().filter(|entry| entry.function == function) {
            let (data, root) = (", ptr %dest, ptr %source, i64 %count", ", i32 %root");
            let (declared, passed) = match (function.operation, entry.has_root()) {
                (None, _) => (String::new(), ", ptr null, ptr null, i64 1, i32 0".to_owned()),
                (_, false) => (data.to_owned(), format!("{data}, i32 0")),
                (_, true) => (format!("{data}{root}"), format!("{data}{root}")),
            };
            text += &format!(
                "define i32 @{}(ptr %ctx, ptr %team{declared}) convergent nounwind {{\n  \
                 %status = call i32 @{}.checked(ptr %ctx, ptr %team{passed})\n  ret i32 %status\n}}\n",
                entry.name,
                lowered.symbol()
            );
        }
    }
    text
}

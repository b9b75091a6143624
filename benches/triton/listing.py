"""Static counts from the assembly of one AMDGPU kernel."""

import re
from collections import Counter

# The first pattern that matches a mnemonic gives its class.
CLASSES = {
    "MFMA": r"v_mfma",
    "LDS reads": r"ds_read",
    "LDS writes": r"ds_write",
    "global loads": r"(global|buffer)_load",
    "other vector ALU": r"v_",
    "waits, barriers and no-ops": r"s_(waitcnt|barrier|nop)",
    "scalar": r"s_",
}


def loop(assembly: str) -> list[str]:
    """The mnemonics of a kernel's only loop, which may have several blocks."""
    mnemonics: list[str] = []
    labels: dict[str, int] = {}
    spans: list[range] = []
    for line in assembly.partition(".amdhsa_kernel")[0].splitlines():
        words = line.partition(";")[0].split()
        if words and words[0].endswith(":"):
            labels[words[0][:-1]] = len(mnemonics)
        elif words and not words[0].startswith("."):
            mnemonics.append(words[0])
            if re.match(r"s_c?branch", words[0]) and words[1] in labels:
                spans.append(range(labels[words[1]], len(mnemonics)))
    if not spans or any(span.start not in spans[0] for span in spans):
        raise ValueError("the kernel does not have exactly one loop")
    return mnemonics[spans[0].start : spans[-1].stop]


def class_of(mnemonic: str) -> str:
    for name, pattern in CLASSES.items():
        if re.match(pattern, mnemonic):
            return name
    raise ValueError(f"the main loop has `{mnemonic}`, which is in no class")


def metadata(assembly: str, key: str) -> int:
    (value,) = re.findall(rf"^[ -]*\.{key}: +(\d+)$", assembly, re.MULTILINE)
    return int(value)


def matrix_instructions(assembly: str) -> set[str]:
    return set(re.findall(r"\bv_mfma\w+", assembly))


def counts(assembly: str, dynamic_lds_bytes: int = 0) -> dict[str, float]:
    """The instructions of the loop, by class, and the kernel's resources."""
    classes = Counter(map(class_of, loop(assembly)))
    return {
        "instructions": classes.total(),
        "instructions for each MFMA": round(classes.total() / classes["MFMA"], 2),
        **{name: classes[name] for name in CLASSES},
        # On gfx942, this count includes the AGPRs.
        "VGPRs and AGPRs": metadata(assembly, "vgpr_count"),
        "LDS bytes": metadata(assembly, "group_segment_fixed_size") + dynamic_lds_bytes,
        "scratch bytes": metadata(assembly, "private_segment_fixed_size"),
    }

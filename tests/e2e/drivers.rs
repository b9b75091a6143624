//! Finding a driver, choosing a device and planning for it, with the runtime's stand-in for a driver.

use crate::cli::{Finished, Shell};
use ordinate::generate::{Fft, Gemm};
use ordinate::ir::Scalar;
use ordinate::runtime::{Device, Dispatch, ModuleId, RuntimeError};
use ordinate::{Cache, Target};
use std::process::Command;

const TRANSPOSE: &str = include_str!("../../graphs/transpose.ord");

pub fn install(shell: &Shell, name: &str, flags: &str) {
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", concat!(env!("CARGO_MANIFEST_DIR"), "/runtime/tests/driver.c"), "-o", name]);
    assert!(cc.args(flags.split_whitespace()).current_dir(shell.path(".")).status().unwrap().success());
}

/// Runs with `variable` naming a stand-in that was built with `flags`.
fn with_driver(variable: &str, flags: &str, arguments: &str, program: &str) -> Finished {
    let shell = Shell::new();
    install(&shell, "driver.so", flags);
    Shell::finish(shell.command(arguments).env(variable, "./driver.so"), program)
}

/// A GPU as the planner sees it.
struct Card {
    processor: String,
    lds_bytes: u32,
}

fn card(capability: u32, kib: u32) -> Card {
    Card { processor: format!("sm_{capability}"), lds_bytes: kib << 10 }
}

macro_rules! not_for_planning {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $(_: $parameter),*) -> Result<$result, RuntimeError> {
            unreachable!("planning runs nothing")
        }
    )*};
}

impl Device for Card {
    fn kind(&self) -> &str {
        "cuda"
    }

    fn name(&self) -> &str {
        "a card"
    }

    fn target(&self) -> &str {
        &self.processor
    }

    fn runs(&self, target: &str) -> bool {
        target.starts_with("sm_") && (target.len(), target) <= (self.processor.len(), &self.processor)
    }

    fn lds_bytes(&self) -> Option<u32> {
        Some(self.lds_bytes)
    }

    not_for_planning! {
        load(&[u8]) -> ModuleId;
        unload(ModuleId) -> ();
        allocate(u64) -> u64;
        free(u64) -> ();
        write(u64, &[u8]) -> ();
        read(u64, &mut [u8]) -> ();
        launch(ModuleId, &Dispatch) -> ();
        finish() -> ();
        resident_workgroups(ModuleId, &Dispatch) -> u64;
    }
}

#[test]
fn a_card_gets_the_target_that_has_its_shared_memory() {
    for (capability, kib, name) in [
        (80, 163, "sm_80"),
        (86, 99, "sm_86"),
        (87, 163, "sm_80"),
        (89, 99, "sm_86"),
        (90, 227, "sm_90"),
        (100, 227, "sm_90"),
        (120, 99, "sm_86"),
    ] {
        let target = Target::for_device(&card(capability, kib)).unwrap();
        assert_eq!((target, target.machine().lds_bytes), (name.parse().unwrap(), kib << 10));
    }
}

#[test]
fn plans_and_their_cache_entries_keep_within_the_devices_own_limit() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, sm_80): (_, Target) = (Cache::new(folder.path()), "sm_80".parse().unwrap());
    for program in [Gemm::new([2048; 3], Scalar::F16).program().unwrap(), Fft::new([16384]).program().unwrap()] {
        let most_lds = |target: Target| {
            let kernels = cache.compile(&program, target).unwrap().executable.manifest.kernels;
            kernels.iter().filter_map(|kernel| kernel.lds_bytes).max().unwrap()
        };
        assert!(most_lds(sm_80) > 99 << 10);
        assert!(most_lds(sm_80.within(&card(89, 99))) <= 99 << 10);
        assert!(most_lds("sm_86".parse().unwrap()) <= 99 << 10);
        assert!(most_lds(Target::for_device(&card(86, 48)).unwrap()) <= 48 << 10);
    }
}

/// The stand-in computes nothing, so a mismatch shows that it took every launch.
#[test]
fn run_plans_within_the_limit_that_the_driver_tells() {
    let program = Fft::new([16384]).program().unwrap().to_string();
    for (capability, flag, target) in [(89, "", "sm_86"), (120, " --target sm_90", "sm_90")] {
        let flags = format!("-DCAPABILITY={capability} -DLDS_KIB=99");
        let json = with_driver("ORDINATE_CUDA_LIBRARY", &flags, &format!("run - --json{flag}"), &program).json();
        assert!(json["device"] == "cuda" && json["target"] == target && json["mismatch"].is_object(), "{json}");
    }
}

#[test]
fn auto_says_when_it_passes_over_a_gpu_and_why() {
    let [hip, cuda] = ["ORDINATE_HIP_LIBRARY", "ORDINATE_CUDA_LIBRARY"];
    for (variable, flags, more, why) in [
        (cuda, "", " --target gfx942", "cuda GPU: Stand-in (sm_90) does not run code for gfx942"),
        (cuda, "-DCAPABILITY=75", "", "cuda GPU: no target suits Stand-in (sm_75)"),
        (cuda, "-DINIT_STATUS=803", "", "finds no usable device: unknown error (status 803)"),
        (hip, "-DHIP -DARCHITECTURE=\"gfx906\"", "", "hip GPU: no target suits Stand-in (gfx906)"),
        (hip, "-DHIP -DVERSION=50700000", "", "hip GPU: its library lacks `hipGetDevicePropertiesR0600`"),
        (hip, "-DHIP -DINIT_STATUS=missing() -w -std=c99 -z now", "", "undefined symbol: missing"),
    ] {
        let finished = with_driver(variable, flags, &format!("run - --json{more}"), TRANSPOSE);
        assert_eq!((finished.status, &finished.json()["device"]), (0, &"emulator".into()));
        assert!(finished.stderr.contains("passes over") && finished.stderr.contains(why), "{}", finished.stderr);
    }
    assert_eq!(with_driver(hip, "-DHIP -DINIT_STATUS=100", "run -", TRANSPOSE).stderr, "");
    assert_eq!(with_driver(cuda, "-DCAPABILITY=75", "run - --device emulator", TRANSPOSE).stderr, "");
}

#[test]
fn each_library_is_tried_and_each_error_kept() {
    let shell = Shell::new();
    let hip = |preloaded: &str| {
        let mut command = shell.command("devices --json");
        command.env_remove("ORDINATE_HIP_LIBRARY").env("LD_LIBRARY_PATH", shell.path(".")).env("LD_PRELOAD", preloaded);
        Shell::finish(&mut command, "").json()["devices"][1].clone()
    };
    install(&shell, "libamdhip64.so", "-DHIP -DVERSION=50700000");
    install(&shell, "libgone.so", "");
    install(&shell, "libamdhip64.so.7", "-DHIP -L. -Wl,--no-as-needed -lgone");
    std::fs::remove_file(shell.path("libgone.so")).unwrap();
    install(&shell, "libamdhip64.so.6", "-DHIP -DINIT_STATUS=3");
    // A machine with ROCm has one more candidate, which works.
    if !std::path::Path::new("/opt/rocm/lib/libamdhip64.so").exists() {
        let reason = hip("")["reason"].to_string();
        for part in ["libamdhip64.so: its library lacks", "libamdhip64.so.7: libgone.so: cannot open", "(status 3)"] {
            assert!(reason.contains(part), "{reason}");
        }
    }
    install(&shell, "libamdhip64.so.6", "-DHIP -DARCHITECTURE=\"gfx90a\"");
    assert_eq!(hip("")["targets"][0], "gfx90a");

    install(&shell, "libamdhip64.so", "-DHIP");
    assert_eq!([hip(""), hip("libamdhip64.so.6")].map(|hip| hip["targets"][0].clone()), ["gfx942", "gfx90a"]);
}

//! The cache of compiled programs.

use ordinate::generate::Fft;
use ordinate::{Cache, Target};

#[test]
fn a_hit_needs_the_same_program_and_target_and_equals_a_compile() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, [first, second]) =
        (Cache::new(folder.path().join("new")), [96, 107].map(|length| Fft::new([length]).program().unwrap()));
    for (program, target, is_hit) in
        [(&first, "gfx942", false), (&second, "gfx942", false), (&first, "sm_90", false), (&second, "gfx942", true)]
    {
        let cached = cache.compile(program, target.parse().unwrap()).unwrap();
        assert_eq!(
            (cached.is_hit, cached.executable),
            (is_hit, ordinate::compile(program, target.parse().unwrap()).unwrap())
        );
    }
}

#[test]
fn a_damaged_entry_is_rebuilt_and_an_unwritable_folder_only_misses() {
    let (folder, program) = (tempfile::tempdir().unwrap(), Fft::new([64]).program().unwrap());
    let compile = |cache: &Cache| {
        cache.compile(&program, Target::default()).map(|cached| (cached.is_hit, cached.executable)).unwrap()
    };
    let cache = Cache::new(folder.path());
    let (_, right) = compile(&cache);
    let entry = std::fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |bytes| bytes.truncate(1000), |bytes| *bytes.last_mut().unwrap() ^= 1];
    for damage in damages {
        let mut bytes = std::fs::read(&entry).unwrap();
        damage(&mut bytes);
        std::fs::write(&entry, bytes).unwrap();
        assert_eq!([compile(&cache), compile(&cache)], [(false, right.clone()), (true, right.clone())]);
    }
    assert_eq!(compile(&Cache::new(entry.join("below a file"))), (false, right));
}

#[test]
fn threads_that_share_a_cache_all_get_the_same_executable() {
    let (folder, program) = (tempfile::tempdir().unwrap(), Fft::new([48]).program().unwrap());
    let (cache, right) = (Cache::new(folder.path()), ordinate::compile(&program, Target::default()).unwrap());
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                (0..5).for_each(|_| assert_eq!(cache.compile(&program, Target::default()).unwrap().executable, right))
            });
        }
    });
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

//! glibc gives each thread a heap of its own, and reserves 64 MiB of address space for each. Under
//! a limit on address space, those would take what the cache needs.

/// Makes all threads share one heap. Call it before any thread starts.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and no other thread is allocating.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

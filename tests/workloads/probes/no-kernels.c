// A bundle without device code, for a HIP program that is compiled only for the host.
__attribute__((aligned(4096))) const char __hip_fatbin[64] = "__CLANG_OFFLOAD_BUNDLE__";

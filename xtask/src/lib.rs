//! Set-up, the eBPF build, guests and tests.

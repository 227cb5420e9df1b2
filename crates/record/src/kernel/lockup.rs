//! Kernels on which copying a user stack can lock the whole machine up.
//!
//! From Linux 5.19 with CONFIG_HARDENED_USERCOPY, `copy_from_user_nofault` takes `vmap_area_lock` to
//! check its destination. A sample that interrupts the lock's holder then spins for ever. Commit
//! d319f344561d fixed that in 6.4, 6.3.10 and 6.1.36. No symbol or type shows it, so the version must.

pub fn stack_copies_can_lock_up() -> bool {
    let text = |path| std::fs::read_to_string(path).unwrap_or_default();
    // Debian gives the stable release in `uname -v`, and Ubuntu in a file of its own.
    let details = text("/proc/sys/kernel/version") + " " + &text("/proc/version_signature");
    is_affected(&text("/proc/sys/kernel/osrelease"), &details)
}

fn is_affected(release: &str, details: &str) -> bool {
    let Some([major, minor, patch]) = version(release) else {
        return false;
    };
    let stable = (details.split_whitespace().filter_map(version))
        .filter(|other| other[..2] == [major, minor])
        .fold(patch, |newest, other| newest.max(other[2]));
    match (major, minor) {
        (5, 19) | (6, 0 | 2) => true,
        (6, 1) => stable < 36,
        (6, 3) => stable < 10,
        _ => false,
    }
}

fn version(word: &str) -> Option<[u32; 3]> {
    let mut numbers = word.split(|character: char| !character.is_ascii_digit());
    let mut next = || numbers.next()?.parse().ok();
    Some([next()?, next()?, next().unwrap_or(0)])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_stable_release_is_found_wherever_a_distribution_puts_it() {
        for (release, details, is_affected) in [
            ("6.1.35\n", "#1 SMP", true),
            ("6.1.36-1-lts", "#1 SMP", false),
            ("6.1.0-9-amd64", "#1 Debian 6.1.27-1 (2023-05-08)", true),
            ("6.1.0-10-amd64", "#1 Debian 6.1.38-2 (2023-07-27)", false),
            ("6.1.0-1036-oem", "Ubuntu 6.1.0-1036.36-oem 6.1.73", false),
            ("6.1.0-1036-oem", "#36-Ubuntu SMP", true),
            ("6.1.21-valve1-3-neptune-61", "#1 gcc 12.2.50", true),
            ("6.2.16-20-pve", "#1 SMP PMX 6.2.16-20", true),
            ("6.3.9-arch1-1", "#1 SMP", true),
            ("6.3.10", "#1 SMP", false),
            ("6.4.0", "#1 SMP", false),
            ("6.12.1", "#1 SMP", false),
            ("7.1.0", "#1 SMP", false),
        ] {
            assert_eq!(
                super::is_affected(release, details),
                is_affected,
                "{release}"
            );
        }
    }
}

//! Names for the bits of `indep_throttle_status`, after the kernel's `amdgpu_smu.h`.

/// Each class of limit, its first bit, and its reasons in bit order.
const CLASSES: [(&str, u32, &str); 4] = [
    ("power", 0, "ppt0 ppt1 ppt2 ppt3 spl fppt sppt sppt_apu"),
    (
        "current",
        16,
        "tdc_gfx tdc_soc tdc_mem tdc_vdd tdc_cvip edc_cpu edc_gfx apcc",
    ),
    (
        "thermal",
        32,
        "temp_gpu temp_core temp_mem temp_edge temp_hotspot temp_soc temp_vr_gfx temp_vr_soc \
         temp_vr_mem0 temp_vr_mem1 temp_liquid0 temp_liquid1 vrhot0 vrhot1 prochot_cpu prochot_gfx",
    ),
    ("other", 56, "ppm fit"),
];

/// RDNA 3 and 4 raise the hotspot flag at idle. Below this it does not count as throttling.
const HOTSPOT_CREDIBLE_CELSIUS: u64 = 90;

/// A flag for each reason, as the firmware gave it, and one for each class.
pub fn flags(status: u64, hotspot_celsius: Option<u64>) -> Vec<(&'static str, bool)> {
    let cool = hotspot_celsius.is_some_and(|celsius| celsius < HOTSPOT_CREDIBLE_CELSIUS);
    let mut flags = Vec::new();
    for (class, first_bit, reasons) in CLASSES {
        let mut any = false;
        for (bit, reason) in (first_bit..).zip(reasons.split_whitespace()) {
            let set = status >> bit & 1 == 1;
            any |= set && !(cool && reason == "temp_hotspot");
            flags.push((reason, set));
        }
        flags.push((class, any));
    }
    flags
}

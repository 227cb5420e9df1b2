//! The fixed layouts of `gpu_metrics`, after the kernel's `kgd_pp_interface.h`.
//!
//! Fields follow a 4-byte header in natural C alignment. A run is a list of names of one width;
//! `name*N` is an array, and `_` is padding.

/// Bytes per value, and the names.
pub type Run = (usize, &'static str);

const CLOCK: Run = (8, "system_clock_counter");
const FIRMWARE_CLOCK: Run = (8, "firmware_timestamp");
const ENERGY: Run = (8, "energy_accumulator");
const THROTTLE: Run = (4, "throttle_status");
const COMMON_THROTTLE: Run = (8, "indep_throttle_status");
const ACTIVITY_SUMS: Run = (4, "gfx_activity_acc mem_activity_acc");

const CARD_SENSORS: Run = (
    2,
    "temperature_edge temperature_hotspot temperature_mem temperature_vrgfx temperature_vrsoc \
     temperature_vrmem average_gfx_activity average_umc_activity average_mm_activity \
     average_socket_power",
);
const CARD_CLOCKS: Run = (
    2,
    "average_gfxclk_frequency average_socclk_frequency average_uclk_frequency \
     average_vclk0_frequency average_dclk0_frequency average_vclk1_frequency \
     average_dclk1_frequency current_gfxclk current_socclk current_uclk current_vclk0 \
     current_dclk0 current_vclk1 current_dclk1",
);
const V1_0: &[Run] = &[
    CLOCK,
    CARD_SENSORS,
    (4, "energy_accumulator"),
    CARD_CLOCKS,
    THROTTLE,
    (2, "current_fan_speed"),
    (1, "pcie_link_width pcie_link_speed"),
];
const V1_1: &[Run] = &[
    CARD_SENSORS,
    ENERGY,
    CLOCK,
    CARD_CLOCKS,
    THROTTLE,
    (2, "current_fan_speed pcie_link_width pcie_link_speed _"),
    ACTIVITY_SUMS,
    (2, "temperature_hbm*4"),
];
const V1_3_TAIL: &[Run] = &[
    FIRMWARE_CLOCK,
    (2, "voltage_soc voltage_gfx voltage_mem _"),
    COMMON_THROTTLE,
];

const INSTINCT_SENSORS: Run = (
    2,
    "temperature_hotspot temperature_mem temperature_vrsoc curr_socket_power \
     average_gfx_activity average_umc_activity",
);
const INSTINCT_RESIDENCIES: Run = (
    4,
    "accumulation_counter prochot_residency_acc ppt_residency_acc socket_thm_residency_acc \
     vr_thm_residency_acc hbm_thm_residency_acc",
);
const INSTINCT_LINKS: &[Run] = &[
    (4, "gfxclk_lock_status"),
    (
        2,
        "pcie_link_width pcie_link_speed xgmi_link_width xgmi_link_speed",
    ),
    ACTIVITY_SUMS,
    (
        8,
        "pcie_bandwidth_acc pcie_bandwidth_inst pcie_l0_to_recov_count_acc \
         pcie_replay_count_acc pcie_replay_rover_count_acc",
    ),
];
const NAKS: Run = (4, "pcie_nak_sent_count_acc pcie_nak_rcvd_count_acc");
const XGMI_DATA: Run = (8, "xgmi_read_data_acc*8 xgmi_write_data_acc*8");
const INSTINCT_CLOCKS: &[Run] = &[
    FIRMWARE_CLOCK,
    (
        2,
        "current_gfxclk*8 current_socclk*4 current_vclk0*4 current_dclk0*4 current_uclk",
    ),
];

const APU_SENSORS: Run = (
    2,
    "temperature_gfx temperature_soc temperature_core*8 temperature_l3*2 average_gfx_activity \
     average_mm_activity",
);
const APU_POWER_AND_CLOCKS: &[Run] = &[
    (
        2,
        "average_socket_power average_cpu_power average_soc_power average_gfx_power \
         average_core_power*8 average_gfxclk_frequency average_socclk_frequency \
         average_uclk_frequency average_fclk_frequency average_vclk_frequency \
         average_dclk_frequency current_gfxclk current_socclk current_uclk current_fclk \
         current_vclk current_dclk current_coreclk*8 current_l3clk*2",
    ),
    THROTTLE,
    (2, "fan_pwm _"),
];
/// v2.1 to v2.4 each add one run.
const APU_ADDITIONS: [Run; 4] = [
    (2, "_*2"),
    COMMON_THROTTLE,
    (
        2,
        "average_temperature_gfx average_temperature_soc average_temperature_core*8 \
         average_temperature_l3*2",
    ),
    (
        2,
        "average_cpu_voltage average_soc_voltage average_gfx_voltage average_cpu_current \
         average_soc_current average_gfx_current",
    ),
];
const V3_0: &[Run] = &[
    (
        2,
        "temperature_gfx temperature_soc temperature_core*16 temperature_skin \
         average_gfx_activity average_vcn_activity average_ipu_activity*8 \
         average_core_c0_activity*16 average_dram_reads average_dram_writes average_ipu_reads \
         average_ipu_writes",
    ),
    CLOCK,
    (4, "average_socket_power"),
    (2, "average_ipu_power"),
    (
        4,
        "average_apu_power average_gfx_power average_dgpu_power average_all_core_power",
    ),
    (
        2,
        "average_core_power*16 average_sys_power stapm_power_limit current_stapm_power_limit \
         average_gfxclk_frequency average_socclk_frequency average_vpeclk_frequency \
         average_ipuclk_frequency average_fclk_frequency average_vclk_frequency \
         average_uclk_frequency average_mpipu_frequency current_coreclk*16 current_core_maxfreq \
         current_gfx_maxfreq",
    ),
    (
        4,
        "throttle_residency_prochot throttle_residency_spl throttle_residency_fppt \
         throttle_residency_sppt throttle_residency_thm_core throttle_residency_thm_gfx \
         throttle_residency_thm_soc time_filter_alphavalue",
    ),
];

/// Where one value lies in a table.
#[derive(Clone, Debug)]
pub struct Slot {
    pub field: &'static str,
    /// The field's name with its position, as in `temperature_core.3` or `xcp1.vcn_busy.0`.
    pub name: String,
    pub offset: usize,
    pub width: usize,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub slots: Vec<Slot>,
    /// The end of the last value.
    pub end: usize,
}

impl Layout {
    pub fn starting_at(end: usize) -> Self {
        let slots = Vec::new();
        Self { slots, end }
    }

    pub fn of(format: u8, content: u8) -> Option<Self> {
        let mut layout = Self::starting_at(super::HEADER_SIZE);
        match (format, content) {
            (1, 0) => layout.add(V1_0),
            (1, 1) => layout.add(V1_1),
            (1, 2) => layout.add(V1_1).add(&[FIRMWARE_CLOCK]),
            (1, 3) => layout.add(V1_1).add(V1_3_TAIL),
            (1, 4) => layout
                .add(&[INSTINCT_SENSORS, (2, "vcn_activity*4")])
                .add(&[ENERGY, CLOCK, THROTTLE])
                .add(INSTINCT_LINKS)
                .add(&[XGMI_DATA])
                .add(INSTINCT_CLOCKS),
            (1, 5) => layout
                .add(&[INSTINCT_SENSORS, (2, "vcn_activity*4 jpeg_activity*32")])
                .add(&[ENERGY, CLOCK, THROTTLE])
                .add(INSTINCT_LINKS)
                .add(&[NAKS, XGMI_DATA])
                .add(INSTINCT_CLOCKS),
            (1, 6) => layout
                .add(&[INSTINCT_SENSORS, ENERGY, CLOCK, INSTINCT_RESIDENCIES])
                .add(INSTINCT_LINKS)
                .add(&[NAKS, XGMI_DATA])
                .add(INSTINCT_CLOCKS)
                .add_partitions(content),
            (1, 7 | 8) => layout
                .add(&[INSTINCT_SENSORS, (8, "mem_max_bandwidth")])
                .add(&[ENERGY, CLOCK, INSTINCT_RESIDENCIES])
                .add(INSTINCT_LINKS)
                .add(&[NAKS, XGMI_DATA, (2, "xgmi_link_status*8 _")])
                .add(INSTINCT_CLOCKS)
                .add_partitions(content),
            (2, 0) => layout.add(&[CLOCK, APU_SENSORS]).add(APU_POWER_AND_CLOCKS),
            (2, 1..=4) => layout
                .add(&[APU_SENSORS, CLOCK])
                .add(APU_POWER_AND_CLOCKS)
                .add(&APU_ADDITIONS[..content.into()]),
            (3, 0) => layout.add(V3_0),
            _ => return None,
        };
        Some(layout)
    }

    fn add_partitions(&mut self, content: u8) -> &mut Self {
        let (media, sums) = match content {
            6 => ("jpeg_busy*32 vcn_busy*4", "gfx_busy_acc*8"),
            7 => (
                "jpeg_busy*32 vcn_busy*4",
                "gfx_busy_acc*8 gfx_below_host_limit_acc*8",
            ),
            _ => (
                "jpeg_busy*40 vcn_busy*4",
                "gfx_busy_acc*8 gfx_below_host_limit_ppt_acc*8 gfx_below_host_limit_thm_acc*8 \
                 gfx_low_utilization_acc*8 gfx_below_host_limit_total_acc*8",
            ),
        };
        self.add(&[(2, "num_partition")]);
        self.end = self.end.next_multiple_of(8);
        for partition in 0..8 {
            let first = self.slots.len();
            self.add(&[(4, "gfx_busy_inst*8"), (2, media), (8, sums)]);
            for slot in &mut self.slots[first..] {
                slot.name = format!("xcp{partition}.{}", slot.name);
            }
        }
        self.add(&[(4, "pcie_lc_perf_other_end_recovery")])
    }

    fn add(&mut self, runs: &[Run]) -> &mut Self {
        for &(width, names) in runs {
            self.end = self.end.next_multiple_of(width);
            for word in names.split_whitespace() {
                let (field, count) = word.split_once('*').unwrap_or((word, "1"));
                self.push(field, width, count.parse().expect("an array length"));
            }
        }
        self
    }

    /// Appends `count` values with no alignment.
    pub fn push(&mut self, field: &'static str, width: usize, count: usize) {
        for index in (0..count).filter(|_| field != "_") {
            self.slots.push(Slot {
                field,
                name: match count {
                    1 => field.to_owned(),
                    _ => format!("{field}.{index}"),
                },
                offset: self.end + index * width,
                width,
            });
        }
        self.end += count * width;
    }
}

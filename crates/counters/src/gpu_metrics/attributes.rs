//! `gpu_metrics` v1.9, which describes itself: a count, then unaligned pairs of a tag and values.

use anyhow::{Context, Result, ensure};

use super::layouts::Layout;
use super::{HEADER_SIZE, little_endian};

/// In the order of the kernel's `enum amdgpu_metrics_attr_id`.
const NAMES: &str = "\
    temperature_hotspot temperature_mem temperature_vrsoc curr_socket_power average_gfx_activity \
    average_umc_activity mem_max_bandwidth energy_accumulator system_clock_counter \
    accumulation_counter prochot_residency_acc ppt_residency_acc socket_thm_residency_acc \
    vr_thm_residency_acc hbm_thm_residency_acc gfxclk_lock_status pcie_link_width pcie_link_speed \
    xgmi_link_width xgmi_link_speed gfx_activity_acc mem_activity_acc pcie_bandwidth_acc \
    pcie_bandwidth_inst pcie_l0_to_recov_count_acc pcie_replay_count_acc \
    pcie_replay_rover_count_acc pcie_nak_sent_count_acc pcie_nak_rcvd_count_acc \
    xgmi_read_data_acc xgmi_write_data_acc xgmi_link_status firmware_timestamp current_gfxclk \
    current_socclk current_vclk0 current_dclk0 current_uclk num_partition \
    pcie_lc_perf_other_end_recovery gfx_busy_inst jpeg_busy vcn_busy gfx_busy_acc \
    gfx_below_host_limit_ppt_acc gfx_below_host_limit_thm_acc gfx_low_utilization_acc \
    gfx_below_host_limit_total_acc temperature_hbm temperature_mid temperature_aid temperature_xcd";

/// The table's layout, and the fields that it declares as signed. Unknown ids are stepped over.
pub fn layout(table: &[u8]) -> Result<(Layout, Vec<&'static str>)> {
    let count = little_endian(table, HEADER_SIZE, 4).context("the table has no attribute count")?;
    let mut layout = Layout::starting_at(HEADER_SIZE + 4);
    let mut signed = Vec::new();
    for number in 1..=count {
        let cut = || format!("the table is truncated in attribute {number} of {count}");
        let tag = little_endian(table, layout.end, 8).with_context(cut)? as usize;
        let (length, id, data_type) = (tag & 0x3ff, tag >> 10 & 0x3ff, tag >> 20 & 0xf);
        ensure!(
            data_type < 8,
            "attribute {number} has the unknown type {data_type}"
        );
        let field = NAMES.split_whitespace().nth(id).unwrap_or("_");
        if data_type % 2 == 1 {
            signed.push(field);
        }
        layout.end += 8;
        layout.push(field, 1 << (data_type / 2), length);
        ensure!(layout.end <= table.len(), cut());
    }
    Ok((layout, signed))
}

/// One of each attribute, as a scalar and as an array.
pub fn every_attribute() -> Layout {
    let mut layout = Layout::starting_at(0);
    for field in NAMES.split_whitespace() {
        layout.push(field, 1, 1);
        layout.push(field, 1, 8);
    }
    layout
}

// SPDX-License-Identifier: MIT OR GPL-2.0
/* What tests read and set, in debugfs under mock_i915/. */
#include <linux/debugfs.h>
#include <linux/seq_file.h>

#include "mock.h"

#include "i915_perf_oa_regs.h"

static int totals_show(struct seq_file *file, void *unused)
{
	struct mock_engine *engine;
	u64 now;

	guard(spinlock_irqsave)(&mock.lock);

	mock_rc6_update();
	now = ktime_get_boottime_ns();
	seq_printf(file, "time_ns %llu\n", now);
	seq_printf(file, "timestamp %llu\n", mock_ticks(now) + mock.timestamp_offset);
	seq_printf(file, "rc6_ns %llu\n", mock.rc6_ns);
	seq_printf(file, "interrupts %lu\n", mock.i915->pmu.irq_count);
	for_each_mock_engine(engine) {
		u64 running_ns = engine->ports[0].image ? now - engine->switched_in_ns : 0;

		seq_printf(file, "%s_busy_ns %llu\n", engine->cs->name,
			   engine->busy_ns + running_ns);
	}
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(totals);

static bool oa_stream_is_open(void)
{
#if MOCK_LINUX_6_1
	return READ_ONCE(mock.i915->perf.exclusive_stream);
#else
	return READ_ONCE(to_gt(mock.i915)->perf.group[PERF_GROUP_OAG].exclusive_stream);
#endif
}

static int oa_state_show(struct seq_file *file, void *unused)
{
	struct i915_perf *perf = &mock.i915->perf;
	struct i915_oa_config *config;
	int id, configs = 0;

	seq_printf(file, "open %d\n", oa_stream_is_open());
	seq_printf(file, "enabled %d\n",
		   !!(mock_read(GEN12_OAG_OACONTROL) & GEN12_OAG_OACONTROL_OA_COUNTER_ENABLE));
	seq_printf(file, "enables %llu\n", mock.oa_enables);
	seq_printf(file, "reports %llu\n", mock.oa_reports);
	seq_printf(file, "failed_reads %llu\n", mock.oa_failed_reads);

	guard(mutex)(&perf->metrics_lock);
	idr_for_each_entry(&perf->metrics_idr, config, id) {
		seq_printf(file, "config %s\n", config->uuid);
		configs++;
	}
	seq_printf(file, "configs %d\n", configs);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(oa_state);

/* Moves the timestamp forward, so that its low 32 bits wrap this many milliseconds from now. */
static int set_timestamp_wrap(void *unused, u64 ms)
{
	guard(spinlock_irqsave)(&mock.lock);

	if (oa_stream_is_open())
		return -EBUSY;
	mock.timestamp_offset += -lower_32_bits(mock_timestamp() + ms * MOCK_TIMESTAMP_KHZ);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(timestamp_wrap_fops, NULL, set_timestamp_wrap, "%llu\n");

void mock_controls_create(void)
{
	struct dentry *dir = debugfs_create_dir("mock_i915", NULL);

	debugfs_create_file("totals", 0444, dir, NULL, &totals_fops);
	debugfs_create_file("oa_state", 0444, dir, NULL, &oa_state_fops);
	debugfs_create_file_unsafe("timestamp_wrap_in_ms", 0200, dir, NULL, &timestamp_wrap_fops);
	debugfs_create_u32("oa_lose_reports", 0644, dir, &mock.oa_faults.lose_reports);
	debugfs_create_bool("oa_overflow", 0644, dir, &mock.oa_faults.overflow);
	debugfs_create_bool("oa_fail_reads", 0644, dir, &mock.oa_faults.fail_reads);
}

/* SPDX-License-Identifier: MIT OR GPL-2.0 */
/* A Tiger Lake GT2 without a display, as seen through its registers and memory. */
#ifndef MOCK_I915_H
#define MOCK_I915_H

#include <linux/version.h>

#include "gt/intel_gt.h"
#include "i915_drv.h"
#include "script.h"

#define MOCK_LINUX_6_1 (LINUX_VERSION_CODE < KERNEL_VERSION(6, 2, 0))

#define MOCK_EUS	   96
#define MOCK_CLOCK_MHZ	   1100
#define MOCK_TIMESTAMP_KHZ 19200

/* One entry of an engine's submit queue. */
struct mock_port {
	u32 *image; /* the context's saved registers; NULL if the entry is empty */
	u32 id;
	u32 tail;
	u32 ccid; /* the upper half of its descriptor */
	u64 fence_context;
};

struct mock_engine {
	struct intel_engine_cs *cs;
	void (*driver_tasklet)(struct tasklet_struct *tasklet);
	void (*driver_set_default_submission)(struct intel_engine_cs *cs);

	struct mock_port ports[EXECLIST_MAX_PORTS]; /* the first is running */
	u64 switched_in_ns;
	u64 busy_ns; /* up to the last switch */
	u16 raised;  /* interrupts that are yet to be delivered */

	u32 last_store;
	struct mock_script *script; /* of the running batch, until its seqno is written */
	u64 batch_due_ns;	    /* 0 outside a batch */
	struct hrtimer batch_timer;
};

/* Faults that the OA unit has been asked for. */
struct mock_oa_faults {
	u32 lose_reports;
	bool overflow;
	bool fail_reads;
};

struct mock_gpu {
	/* Guards all of the mock's state. */
	spinlock_t lock;
	struct drm_i915_private *i915;
	void __iomem *regs;
	struct mock_engine engines[I915_NUM_ENGINES];

	u64 timestamp_offset;
	u64 rc6_ns, rc6_updated_ns;

	struct mock_oa_faults oa_faults;
	u64 oa_enables, oa_reports, oa_failed_reads;
};

extern struct mock_gpu mock;

#define for_each_mock_engine(engine)                                                               \
	for (engine = mock.engines; engine < mock.engines + I915_NUM_ENGINES; engine++)            \
		for_each_if(engine->cs)

static inline u32 mock_read(i915_reg_t reg)
{
	return readl(mock.regs + i915_mmio_reg_offset(reg));
}

static inline void mock_write(i915_reg_t reg, u32 value)
{
	writel(value, mock.regs + i915_mmio_reg_offset(reg));
}

static inline u64 mock_ticks(u64 ns)
{
	return mul_u64_u32_div(ns, MOCK_TIMESTAMP_KHZ, NSEC_PER_MSEC);
}

static inline u64 mock_timestamp(void)
{
	return mock_ticks(ktime_get_boottime_ns()) + mock.timestamp_offset;
}

/* These take the lock if they need it. */
int mock_registers_attach(struct intel_uncore *uncore);
void mock_registers_acknowledge(i915_reg_t reg, u32 mask, u32 value);
void mock_registers_latch_timestamp(void);
void mock_engines_attach(struct intel_gt *gt);
void mock_oa_attach(void);
void mock_controls_create(void);

/* These need it held. */
void mock_rc6_update(void);
void *mock_ggtt_lookup(u32 address);
void *mock_ppgtt_lookup(u64 root, u64 address);
void mock_engine_reset(struct mock_engine *engine);
bool mock_ring_run(struct mock_engine *engine);
void mock_ring_end_script(struct mock_engine *engine);
void mock_oa_control(u32 value);
void mock_oa_catch_up(void);

#endif

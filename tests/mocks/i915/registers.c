// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * The registers are RAM. The driver's usual accessors come through here, which gives some of
 * them behaviour; its raw (_fw) accessors see only what has been stored.
 */
#include "mock.h"

#include "gt/intel_engine_regs.h"
#include "gt/intel_gt_regs.h"
#include "gt/uc/intel_guc_reg.h"
#include "i915_perf_oa_regs.h"
#include "i915_reg.h"
#include "intel_mchbar_regs.h"

#define MIN_MHZ	    300
#define MAX_MHZ	    1300
#define RC6_UNIT_NS 1280

/* The chip counts as asleep whenever no engine runs. Call before an engine starts or stops. */
void mock_rc6_update(void)
{
	u64 now = ktime_get_boottime_ns();
	struct mock_engine *engine;
	bool idle = true;

	for_each_mock_engine(engine)
		idle &= !engine->ports[0].image;
	if (idle)
		mock.rc6_ns += now - mock.rc6_updated_ns;
	mock.rc6_updated_ns = now;
	mock_write(GEN6_GT_GFX_RC6, mock.rc6_ns / RC6_UNIT_NS);
}

static void refresh(i915_reg_t reg)
{
	struct mock_engine *engine;

	if (i915_mmio_reg_equal(reg, GEN12_OAG_OATAILPTR) ||
	    i915_mmio_reg_equal(reg, GEN12_OAG_OASTATUS))
		mock_oa_catch_up();

	for_each_mock_engine(engine)
		if (i915_mmio_reg_equal(reg, RING_MI_MODE(engine->cs->mmio_base)))
			mock_write(reg, engine->ports[0].image ? 0 : MODE_IDLE);
}

void mock_registers_latch_timestamp(void)
{
	writeq(mock_timestamp(),
	       mock.regs + i915_mmio_reg_offset(RING_TIMESTAMP(RENDER_RING_BASE)));
}

#define DEFINE_READ(type, read)                                                                    \
	static type trap_##read(struct intel_uncore *uncore, i915_reg_t reg, bool trace)           \
	{                                                                                          \
		guard(spinlock_irqsave)(&mock.lock);                                               \
		refresh(reg);                                                                      \
		return read(mock.regs + i915_mmio_reg_offset(reg));                                \
	}

DEFINE_READ(u8, readb)
DEFINE_READ(u16, readw)
DEFINE_READ(u32, readl)
DEFINE_READ(u64, readq)

static void trap_writeb(struct intel_uncore *uncore, i915_reg_t reg, u8 value, bool trace)
{
	writeb(value, mock.regs + i915_mmio_reg_offset(reg));
}

static void trap_writew(struct intel_uncore *uncore, i915_reg_t reg, u16 value, bool trace)
{
	writew(value, mock.regs + i915_mmio_reg_offset(reg));
}

static void trap_writel(struct intel_uncore *uncore, i915_reg_t reg, u32 value, bool trace)
{
	guard(spinlock_irqsave)(&mock.lock);

	/* The driver reads RC6 raw, and only while awake; waking and parking both write. */
	mock_rc6_update();
	if (i915_mmio_reg_equal(reg, GEN12_OAG_OACONTROL))
		mock_oa_control(value);
	/* Writing ones clears it. */
	if (i915_mmio_reg_equal(reg, GEN11_GU_MISC_IIR))
		value = 0;
	mock_write(reg, value);
}

/* Every handshake succeeds at once: the driver is about to poll for this value. */
void mock_registers_acknowledge(i915_reg_t reg, u32 mask, u32 value)
{
	struct mock_engine *engine;

	guard(spinlock_irqsave)(&mock.lock);

	if (i915_mmio_reg_equal(reg, GEN6_GDRST)) {
		for_each_mock_engine(engine)
			if (mask & (GEN11_GRDOM_FULL | engine->cs->reset_domain))
				mock_engine_reset(engine);
	}
	/* The command's bits come back as the status, in which 0 is success. */
	if (i915_mmio_reg_equal(reg, GEN6_PCODE_MAILBOX))
		mock_write(reg, 0);

	mock_write(reg, (mock_read(reg) & ~mask) | value);
}

static void set_fuses_and_clocks(void)
{
	/* One slice of six dual subslices, each with 16 EUs. */
	mock_write(GEN11_GT_SLICE_ENABLE, 1);
	mock_write(GEN12_GT_GEOMETRY_DSS_ENABLE, GENMASK(MOCK_EUS / 16 - 1, 0));

	/* The timestamp is the crystal, undivided. */
	mock_write(RPM_CONFIG0, GEN11_RPM_CONFIG0_CRYSTAL_CLOCK_FREQ_19_2_MHZ
						<< GEN11_RPM_CONFIG0_CRYSTAL_CLOCK_FREQ_SHIFT |
					GEN10_RPM_CONFIG0_CTC_SHIFT_PARAMETER_MASK);

	/* Limits are in units of 50 MHz, the actual clock in thirds of that. */
	mock_write(GEN6_RP_STATE_CAP, (MIN_MHZ / 50) << 16 | MAX_MHZ / 50);
	mock_write(GEN10_FREQ_INFO_REC, REG_FIELD_PREP(RPE_MASK, MIN_MHZ / 50));
#if MOCK_LINUX_6_1
	mock_write(GEN6_RPSTAT1, (MOCK_CLOCK_MHZ * 3 / 50) << GEN9_CAGF_SHIFT);
#else
	mock_write(GEN12_RPSTAT1, REG_FIELD_PREP(GEN12_CAGF_MASK, MOCK_CLOCK_MHZ * 3 / 50));
#endif
}

/* Runs in place of intel_uncore_init_mmio(). */
int mock_registers_attach(struct intel_uncore *uncore)
{
	mock.i915 = uncore->i915;
	mock.regs = uncore->regs;
	mock.rc6_updated_ns = ktime_get_boottime_ns();
	set_fuses_and_clocks();
	mock_write(GUC_STATUS, GS_MIA_IN_RESET);

	uncore->funcs = (struct intel_uncore_funcs){
		.mmio_readb = trap_readb,
		.mmio_readw = trap_readw,
		.mmio_readl = trap_readl,
		.mmio_readq = trap_readq,
		.mmio_writeb = trap_writeb,
		.mmio_writew = trap_writew,
		.mmio_writel = trap_writel,
	};
	return 0;
}

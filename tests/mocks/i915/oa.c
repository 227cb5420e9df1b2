// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * The global OA unit. Its counters run at fixed rates, whatever the engines do. Reports that
 * have fallen due are written when the driver looks for them, each with its exact timestamp.
 */
#include "mock.h"

#include "i915_perf_oa_regs.h"

#define BUFFER_SIZE   SZ_16M
#define REASON_TIMER  BIT(19)
#define CLOCKS_PER_MS (MOCK_CLOCK_MHZ * 1000)
/* Every counter wraps this long after the unit is enabled. */
#define WRAP_MS 250

/* A32u40_A4u32_B8_C8 */
struct report {
	u32 id, timestamp, context, clocks;
	u32 a_low[36];
	u8 a_high[32];
	u32 b[8], c[8];
};
static_assert(sizeof(struct report) == 256);

static u64 enabled_at, next_report_at; /* in timestamp ticks */
static int (*driver_read)(struct i915_perf_stream *stream, char __user *buffer, size_t count,
			  size_t *offset);

/*
 * A7 to A18, in percent of all EUs' clocks. Tiger Lake spreads each quantity over four counters;
 * unequal parts show a reader that misses one.
 */
#define FIRST_EU_COUNTER 7
static const u8 eu_percent[][4] = {
	{ 20, 15, 10, 5 }, /* active */
	{ 8, 6, 4, 2 },	   /* stalled */
	{ 14, 10, 7, 4 },  /* threads, in eights */
};

static u32 a_counts_per_ms(u32 index)
{
	u32 eu = index - FIRST_EU_COUNTER;

	if (index == 0) /* render busy */
		return CLOCKS_PER_MS / 100 * 75;
	if (eu / 4 < ARRAY_SIZE(eu_percent))
		return CLOCKS_PER_MS / 100 * MOCK_EUS * eu_percent[eu / 4][eu % 4];
	return 1000 * index;
}

static u64 count_at(u64 timestamp, u32 per_ms)
{
	return mul_u64_u32_div(timestamp - enabled_at, per_ms, MOCK_TIMESTAMP_KHZ) -
	       (u64)per_ms * WRAP_MS;
}

static void fill(struct report *report, u64 timestamp)
{
	int i;

	report->id = REASON_TIMER;
	report->timestamp = timestamp;
	report->context = 0;
	report->clocks = count_at(timestamp, CLOCKS_PER_MS);

	for (i = 0; i < ARRAY_SIZE(report->a_low); i++) {
		u64 count = count_at(timestamp, a_counts_per_ms(i));

		report->a_low[i] = count;
		if (i < ARRAY_SIZE(report->a_high))
			report->a_high[i] = count >> 32;
	}
	for (i = 0; i < ARRAY_SIZE(report->b); i++) {
		report->b[i] = count_at(timestamp, 100 * (i + 1));
		report->c[i] = count_at(timestamp, 10 * (i + 1));
	}
}

static void raise_status(u32 bit)
{
	mock_write(GEN12_OAG_OASTATUS, mock_read(GEN12_OAG_OASTATUS) | bit);
}

static void write_report(u64 timestamp)
{
	u32 base = mock_read(GEN12_OAG_OABUFFER) & PAGE_MASK;
	u32 tail = mock_read(GEN12_OAG_OATAILPTR);
	u32 next = base + (tail - base + sizeof(struct report)) % BUFFER_SIZE;

	if (mock.oa_faults.overflow || next == mock_read(GEN12_OAG_OAHEADPTR)) {
		mock.oa_faults.overflow = false;
		raise_status(GEN12_OAG_OASTATUS_BUFFER_OVERFLOW);
	} else if (mock.oa_faults.lose_reports) {
		mock.oa_faults.lose_reports--;
		raise_status(GEN12_OAG_OASTATUS_REPORT_LOST);
	} else {
		fill(mock_ggtt_lookup(tail), timestamp);
		mock_write(GEN12_OAG_OATAILPTR, next);
		mock.oa_reports++;
	}
}

void mock_oa_catch_up(void)
{
	u32 timer = mock_read(GEN12_OAG_OAGLBCTXCTRL);
	u64 period = 2ULL << ((timer >> GEN12_OAG_OAGLBCTXCTRL_TIMER_PERIOD_SHIFT) & 0x3f);
	u64 now = mock_timestamp();

	if (!(mock_read(GEN12_OAG_OACONTROL) & GEN12_OAG_OACONTROL_OA_COUNTER_ENABLE) ||
	    !(timer & GEN12_OAG_OAGLBCTXCTRL_TIMER_ENABLE))
		return;

	/* After an overflow nothing is written until the driver restarts the unit. */
	while (next_report_at <= now &&
	       !(mock_read(GEN12_OAG_OASTATUS) & GEN12_OAG_OASTATUS_BUFFER_OVERFLOW)) {
		write_report(next_report_at);
		next_report_at += period;
	}
}

void mock_oa_control(u32 value)
{
	if (!(value & GEN12_OAG_OACONTROL_OA_COUNTER_ENABLE))
		return;
	enabled_at = next_report_at = mock_timestamp();
	mock.oa_enables++;
}

/* No state of the hardware makes the driver's read fail, so the error is put in above it. */
static int read_or_fail(struct i915_perf_stream *stream, char __user *buffer, size_t count,
			size_t *offset)
{
	if (!READ_ONCE(mock.oa_faults.fail_reads))
		return driver_read(stream, buffer, count, offset);
	mock.oa_failed_reads++;
	return -EIO;
}

void mock_oa_attach(void)
{
	driver_read = mock.i915->perf.ops.read;
	mock.i915->perf.ops.read = read_or_fail;
}

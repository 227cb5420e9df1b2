// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * The ibs_op and ibs_fetch PMUs of an AMD CPU, driven by a timer whose period is in nanoseconds.
 * They refuse what the real ones do, and give samples in the same format. The interrupted program
 * says in r12 what kind of operation it is executing.
 */
#include <asm/irq_regs.h>
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/perf_event.h>

#define ZEN4_CAPABILITIES 0xbff
#define R12_LOAD	  0x1b50001
#define R12_BRANCH	  0x1b50002

#define OP_VALID		       BIT_ULL(18)
#define RIP_INVALID		       BIT_ULL(38)
#define MISPREDICTED_BRANCH	       (BIT_ULL(37) | BIT_ULL(36))
#define FROM_DRAM		       3
#define LOAD_MISSING_L2_FOR_476_CYCLES (476ull << 32 | BIT_ULL(20) | BIT_ULL(7) | BIT_ULL(0))
#define FETCH_OF_7_CYCLES	       (BIT_ULL(50) | BIT_ULL(49) | 7ull << 32)

/* The valid samples given so far, by what the program said. Only one such program runs at a time.
 */
static unsigned long loads, branches, fetches;
module_param(loads, ulong, 0444);
module_param(branches, ulong, 0444);
module_param(fetches, ulong, 0444);

struct payload {
	u32 capabilities;
	u64 registers[8];
} __packed;

static struct pmu op_pmu, fetch_pmu;

static void fill_op(struct payload *payload, const struct pt_regs *regs, bool valid)
{
	payload->registers[0] = OP_VALID;
	if (!valid) {
		payload->registers[2] = RIP_INVALID;
	} else if (user_mode(regs) && regs->r12 == R12_LOAD) {
		payload->registers[3] = FROM_DRAM;
		payload->registers[4] = LOAD_MISSING_L2_FOR_476_CYCLES;
		loads++;
	} else if (user_mode(regs) && regs->r12 == R12_BRANCH) {
		payload->registers[2] = MISPREDICTED_BRANCH;
		branches++;
	}
}

static enum hrtimer_restart take_sample(struct hrtimer *timer)
{
	struct perf_event *event = container_of(timer, struct perf_event, hw.hrtimer);
	struct pt_regs *regs = get_irq_regs();
	struct payload payload = { ZEN4_CAPABILITIES, { 0, regs->ip } };
	struct perf_raw_record raw = { .frag = { .data = &payload, .size = sizeof(payload) } };
	struct perf_sample_data data;

	if (event->pmu == &op_pmu) {
		fill_op(&payload, regs, local64_inc_return(&event->count) % 10 != 0);
	} else {
		payload.registers[0] = FETCH_OF_7_CYCLES;
		raw.frag.size = offsetof(struct payload, registers[4]);
		fetches += user_mode(regs) && regs->r12 == R12_LOAD;
	}
	perf_sample_data_init(&data, 0, event->attr.sample_period);
	perf_sample_save_raw_data(&data, event, &raw);
	event->overflow_handler(event, &data, regs);
	hrtimer_forward_now(timer, event->attr.sample_period);
	return HRTIMER_RESTART;
}

static int init_event(struct perf_event *event)
{
	if (event->attr.type != event->pmu->type)
		return -ENOENT;
	if (event->cpu < 0 || !event->attr.sample_period || event->attr.sample_period % 16)
		return -EINVAL;
	hrtimer_init(&event->hw.hrtimer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	event->hw.hrtimer.function = take_sample;
	return 0;
}

static void start(struct perf_event *event, int flags)
{
	hrtimer_start(&event->hw.hrtimer, event->attr.sample_period, HRTIMER_MODE_REL_PINNED_HARD);
}

static void stop(struct perf_event *event, int flags)
{
	hrtimer_try_to_cancel(&event->hw.hrtimer);
}

static int add(struct perf_event *event, int flags)
{
	start(event, flags);
	return 0;
}

static void read_count(struct perf_event *event)
{
}

static int __init mock_ibs_init(void)
{
	/* Without PERF_PMU_CAP_NO_NMI, perf refuses the clocks that an NMI cannot read. */
	op_pmu = fetch_pmu = (struct pmu){
		.module = THIS_MODULE,
		.task_ctx_nr = perf_invalid_context,
		.capabilities = PERF_PMU_CAP_NO_EXCLUDE,
		.event_init = init_event,
		.add = add,
		.del = stop,
		.start = start,
		.stop = stop,
		.read = read_count,
	};
	return perf_pmu_register(&op_pmu, "ibs_op", -1)
		       ?: perf_pmu_register(&fetch_pmu, "ibs_fetch", -1);
}
module_init(mock_ibs_init);

MODULE_DESCRIPTION("Mock AMD IBS PMUs");
MODULE_LICENSE("Dual MIT/GPL");

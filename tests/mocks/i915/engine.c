// SPDX-License-Identifier: MIT OR GPL-2.0
/* An engine's side of execlists: the submit queue, context status events and interrupts. */
#include "mock.h"

#include "gt/intel_engine_regs.h"
#include "gt/intel_gt_regs.h"
#include "gt/intel_lrc.h"
#include "gt/intel_lrc_reg.h"
#include "i915_reg.h"

/* A status event names the context switched to in its low half, and the one left in its high. */
#define STATUS_CONTEXT	 GENMASK(25, 15)
#define STATUS_IDLE	 0x7ff
#define STATUS_NEW_QUEUE BIT(0)

static u32 status_half(const struct mock_port *port)
{
	return FIELD_PREP(STATUS_CONTEXT, port->image ? port->id : STATUS_IDLE);
}

static void report_switch(struct mock_engine *engine, const struct mock_port *to, u32 flags)
{
	struct intel_engine_execlists *lists = &engine->cs->execlists;
	u32 slot = (*lists->csb_write + 1) % lists->csb_size;

	lists->csb_status[slot] = (u64)status_half(engine->ports) << 32 | status_half(to) | flags;
	smp_store_release(lists->csb_write, slot);
	engine->raised |= GT_CONTEXT_SWITCH_INTERRUPT;
	/* A reset finds the guilty context by this. */
	mock_write(RING_EXECLIST_STATUS_HI(engine->cs->mmio_base), to->image ? to->ccid : 0);
}

/* Call before the running context changes. Its timestamp is what fdinfo reports. */
static void charge_running_context(struct mock_engine *engine)
{
	u32 *image = engine->ports[0].image;
	u64 now = ktime_get_boottime_ns();

	mock_rc6_update();
	if (image) {
		image[CTX_TIMESTAMP] += mock_ticks(now) - mock_ticks(engine->switched_in_ns);
		engine->busy_ns += now - engine->switched_in_ns;
	}
	engine->switched_in_ns = now;
}

/* Runs until a batch takes time or the queue is empty. */
static void run(struct mock_engine *engine)
{
	while (engine->ports[0].image && mock_ring_run(engine)) {
		charge_running_context(engine);
		report_switch(engine, &engine->ports[1], 0);
		engine->ports[0] = engine->ports[1];
		engine->ports[1].image = NULL;
	}
}

static void deliver_interrupts(struct mock_engine *engine)
{
	if (!engine->raised)
		return;
	mock.i915->pmu.irq_count++;
	engine->cs->irq_handler(engine->cs, engine->raised);
	engine->raised = 0;
}

static struct mock_port read_port(struct intel_engine_execlists *lists, int index)
{
	u64 descriptor = readq(lists->submit_reg + 2 * index);
	struct mock_port port = {};

	if (descriptor & GEN8_CTX_VALID) {
		port.image = mock_ggtt_lookup((descriptor & PAGE_MASK) + LRC_STATE_OFFSET);
		port.id = (descriptor >> GEN11_SW_CTX_ID_SHIFT) % BIT(GEN11_SW_CTX_ID_WIDTH);
		port.ccid = descriptor >> 32;
		port.tail = port.image[CTX_RING_TAIL];
		/* For the record only: hardware knows nothing of fences. */
		port.fence_context = lists->pending[index]->fence.context;
	}
	return port;
}

static void load_queue(struct mock_engine *engine)
{
	struct intel_engine_execlists *lists = &engine->cs->execlists;
	struct mock_port first = read_port(lists, 0), second = read_port(lists, 1);

	/* The running context may come again with a later tail, which does not disturb it. */
	WARN_ONCE(engine->ports[0].image && engine->ports[0].image != first.image,
		  "mock_i915: %s cannot be preempted\n", engine->cs->name);

	charge_running_context(engine);
	report_switch(engine, &first, STATUS_NEW_QUEUE);
	engine->ports[0] = first;
	engine->ports[1] = second;
}

/* The driver writes the submit queue with plain stores, and only from its tasklet. */
static void watch_tasklet(struct tasklet_struct *tasklet)
{
	struct i915_sched_engine *scheduler = from_tasklet(scheduler, tasklet, tasklet);
	struct intel_engine_cs *cs = scheduler->private_data;
	struct mock_engine *engine = &mock.engines[cs->id];

	engine->driver_tasklet(tasklet);

	if (readl(cs->execlists.ctrl_reg) & EL_CTRL_LOAD) {
		guard(spinlock_irqsave)(&mock.lock);

		writel(0, cs->execlists.ctrl_reg);
		load_queue(engine);
		run(engine);
		deliver_interrupts(engine);
	}
}

static enum hrtimer_restart batch_ended(struct hrtimer *timer)
{
	struct mock_engine *engine = container_of(timer, struct mock_engine, batch_timer);

	guard(spinlock_irqsave)(&mock.lock);

	run(engine);
	deliver_interrupts(engine);
	return HRTIMER_NORESTART;
}

void mock_engine_reset(struct mock_engine *engine)
{
	charge_running_context(engine);
	mock_ring_end_script(engine);
	memset(engine->ports, 0, sizeof(engine->ports));
	engine->batch_due_ns = 0;
}

static void set_default_submission(struct intel_engine_cs *cs)
{
	struct mock_engine *engine = &mock.engines[cs->id];

	engine->driver_set_default_submission(cs);
	engine->driver_tasklet = cs->sched_engine->tasklet.callback;
	cs->sched_engine->tasklet.callback = watch_tasklet;
}

void mock_engines_attach(struct intel_gt *gt)
{
	enum intel_engine_id id;
	struct intel_engine_cs *cs;

	for_each_engine(cs, gt, id) {
		struct mock_engine *engine = &mock.engines[id];

		/* So that a job has one start and one end, and holds the engine in between. */
		cs->flags &= ~(I915_ENGINE_HAS_PREEMPTION | I915_ENGINE_HAS_TIMESLICES |
			       I915_ENGINE_HAS_SEMAPHORES);

		hrtimer_init(&engine->batch_timer, CLOCK_BOOTTIME, HRTIMER_MODE_ABS);
		engine->batch_timer.function = batch_ended;
		engine->cs = cs;
		engine->driver_set_default_submission = cs->set_default_submission;
		cs->set_default_submission = set_default_submission;
		set_default_submission(cs);
	}
}

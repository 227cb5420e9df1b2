// SPDX-License-Identifier: MIT OR GPL-2.0
#include <linux/ktime.h>
#include <linux/version.h>

#include "engine.h"

static struct mock_work *running_work(struct mock_engine *engine)
{
	return list_first_entry_or_null(&engine->queue, struct mock_work, link);
}

/* The work is due as if no timer before it had been late, so that lateness does not add up. */
static void start(struct mock_engine *engine, struct mock_work *work, u64 now_ns)
{
	u64 planned_ns = max(work->record.handed_ns, engine->due_ns);

	work->record.start_ns = now_ns;
	if (work->duration_us == MOCK_HANG) {
		engine->due_ns = U64_MAX;
		return;
	}
	engine->due_ns = planned_ns + (u64)work->duration_us * NSEC_PER_USEC;
	hrtimer_start(&engine->timer, engine->due_ns, HRTIMER_MODE_ABS_HARD);
}

static void report(const struct mock_work *work)
{
	const struct mock_record *record = &work->record;
	struct mock_script *script = work->script;

	if (record->context)
		mock_record_add(record);
	if (script) {
		script->context = record->context;
		script->seqno = record->seqno;
		script->start_ns = record->start_ns;
		/* The workload takes end_ns as the sign that the rest is there. */
		smp_store_release(&script->end_ns, record->end_ns);
	}
}

static void finish_due_work(struct mock_engine *engine)
{
	struct mock_work *work;

	while ((work = running_work(engine)) && engine->due_ns <= ktime_get_boottime_ns()) {
		u64 end_ns = ktime_get_boottime_ns();

		work->record.end_ns = end_ns;
		list_del(&work->link);
		report(work);
		engine->finish(engine, work);
		work = running_work(engine);
		if (work)
			start(engine, work, end_ns);
	}
}

static enum hrtimer_restart timer_fired(struct hrtimer *timer)
{
	struct mock_engine *engine = container_of(timer, struct mock_engine, timer);

	spin_lock(&engine->lock);
	finish_due_work(engine);
	spin_unlock(&engine->lock);
	return HRTIMER_NORESTART;
}

void mock_engine_push(struct mock_engine *engine, struct mock_work *work)
{
	unsigned long flags;

	work->record.device = engine->device;
	work->record.engine = engine->name;

	spin_lock_irqsave(&engine->lock, flags);
	work->record.handed_ns = ktime_get_boottime_ns();
	list_add_tail(&work->link, &engine->queue);
	if (running_work(engine) == work)
		start(engine, work, work->record.handed_ns);
	spin_unlock_irqrestore(&engine->lock, flags);
}

void mock_engine_abort(struct mock_engine *engine)
{
	unsigned long flags;

	spin_lock_irqsave(&engine->lock, flags);
	engine->due_ns = min(engine->due_ns, ktime_get_boottime_ns());
	finish_due_work(engine);
	spin_unlock_irqrestore(&engine->lock, flags);
}

void mock_engine_reset(struct mock_engine *engine)
{
	struct mock_work *work;
	unsigned long flags;

	spin_lock_irqsave(&engine->lock, flags);
	list_for_each_entry(work, &engine->queue, link) {
		if (work == running_work(engine))
			continue;
		work->duration_us = 0;
		work->script = NULL;
		work->record.context = 0;
	}
	spin_unlock_irqrestore(&engine->lock, flags);
	mock_engine_abort(engine);
}

void mock_engine_init(struct mock_engine *engine, const char *device, const char *name,
		      void (*finish)(struct mock_engine *, struct mock_work *))
{
	engine->device = device;
	engine->name = name;
	engine->finish = finish;
	engine->due_ns = 0;
	spin_lock_init(&engine->lock);
	INIT_LIST_HEAD(&engine->queue);
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 13, 0)
	hrtimer_setup(&engine->timer, timer_fired, CLOCK_BOOTTIME, HRTIMER_MODE_ABS_HARD);
#else
	hrtimer_init(&engine->timer, CLOCK_BOOTTIME, HRTIMER_MODE_ABS_HARD);
	engine->timer.function = timer_fired;
#endif
}

/* SPDX-License-Identifier: MIT OR GPL-2.0 */
/* An engine that runs work strictly in order, on a timer, and records the truth about it. */
#ifndef MOCK_ENGINE_H
#define MOCK_ENGINE_H

#include <linux/hrtimer.h>
#include <linux/list.h>
#include <linux/spinlock.h>

#include "script.h"

struct mock_record {
	const char *device, *engine;
	u64 context, seqno; /* the job's finished fence; 0 for work that is not a job */
	u64 handed_ns, start_ns, end_ns;
	u64 copied_bytes;
	bool from_user;
};

struct mock_work {
	struct list_head link;
	u32 duration_us;	    /* or MOCK_HANG */
	struct mock_script *script; /* may be NULL */
	struct mock_record record;
};

struct mock_engine {
	const char *device, *name;
	/* Raises the interrupt and takes the work back. Interrupts are off. */
	void (*finish)(struct mock_engine *engine, struct mock_work *work);

	spinlock_t lock;
	struct list_head queue; /* the first is running */
	struct hrtimer timer;
	u64 due_ns; /* of the running work, or else of the last */
};

void mock_engine_init(struct mock_engine *engine, const char *device, const char *name,
		      void (*finish)(struct mock_engine *, struct mock_work *));
void mock_engine_push(struct mock_engine *engine, struct mock_work *work);
/* Ends the running work now. */
void mock_engine_abort(struct mock_engine *engine);
/* Also drops the work that has not started, with no record. */
void mock_engine_reset(struct mock_engine *engine);

/* Publishes the record as DIRECTORY/jobs in debugfs. */
int mock_record_init(const char *directory);
void mock_record_exit(void);
void mock_record_add(const struct mock_record *record);

#endif

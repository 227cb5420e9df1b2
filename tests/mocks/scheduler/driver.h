/* SPDX-License-Identifier: MIT OR GPL-2.0 */
#ifndef MOCK_SCHEDULER_DRIVER_H
#define MOCK_SCHEDULER_DRIVER_H

#include <drm/drm_file.h>
#include <drm/gpu_scheduler.h>

#include "common/engine.h"
#include "uapi.h"

struct mock_ring {
	struct drm_gpu_scheduler scheduler;
	struct mock_engine engine;
	spinlock_t fence_lock;
	u64 fence_context, fence_seqno;
};

struct mock_client {
	struct mutex submit_lock; /* jobs must be pushed in the order in which they were armed */
	struct drm_sched_entity entities[MOCK_SCHEDULER_RING_COUNT];
};

int mock_ring_init(struct mock_ring *ring, struct device *device, const char *name);
int mock_submit_ioctl(struct drm_device *device, void *data, struct drm_file *file);
int mock_wait_ioctl(struct drm_device *device, void *data, struct drm_file *file);

#endif

// SPDX-License-Identifier: MIT OR GPL-2.0
/* A job's way from the submit ioctl through the scheduler to an engine. */
#include <linux/delay.h>
#include <linux/device.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/slab.h>
#include <linux/sync_file.h>
#include <linux/version.h>

#include "driver.h"

#define JOBS_ON_RING 2
#define TIMEOUT_MS   2000

/* How long an engine takes to power up before each job. */
static unsigned int power_up_ms;
module_param(power_up_ms, uint, 0644);

/* A dependency comes to light only as its job is prepared, like amdgpu's wait for a VMID. */
static bool late_dependencies;
module_param(late_dependencies, bool, 0644);

/* Freed with its last reference, since the fence comes first. */
struct hardware_job {
	struct dma_fence fence;
	struct mock_work work;
};

struct mock_job {
	struct drm_sched_job base;
	struct dma_fence *late_dependency;
	struct page *script_page;
	struct mock_script *script;
};

static struct mock_ring *ring_of(struct drm_sched_job *job)
{
	return container_of(job->sched, struct mock_ring, scheduler);
}

static const char *fence_name(struct dma_fence *fence)
{
	return MOCK_SCHEDULER_NAME;
}

static const struct dma_fence_ops fence_ops = {
	.get_driver_name = fence_name,
	.get_timeline_name = fence_name,
};

static struct dma_fence *prepare_job(struct drm_sched_job *base, struct drm_sched_entity *entity)
{
	return xchg(&container_of(base, struct mock_job, base)->late_dependency, NULL);
}

static struct dma_fence *run_job(struct drm_sched_job *base)
{
	struct mock_job *job = container_of(base, struct mock_job, base);
	struct hardware_job *hardware = kzalloc(sizeof(*hardware), GFP_KERNEL | __GFP_NOFAIL);
	struct mock_ring *ring = ring_of(base);

	if (power_up_ms)
		msleep(power_up_ms);
	dma_fence_init(&hardware->fence, &fence_ops, &ring->fence_lock, ring->fence_context,
		       ++ring->fence_seqno);
	hardware->work.script = job->script;
	hardware->work.duration_us = job->script->duration_us;
	hardware->work.record.context = base->s_fence->finished.context;
	hardware->work.record.seqno = base->s_fence->finished.seqno;
	hardware->work.record.from_user = true;

	dma_fence_get(&hardware->fence); /* the engine's */
	mock_engine_push(&ring->engine, &hardware->work);
	return &hardware->fence;
}

static void finish(struct mock_engine *engine, struct mock_work *work)
{
	struct dma_fence *fence = &container_of(work, struct hardware_job, work)->fence;

	if (work->duration_us == MOCK_HANG)
		dma_fence_set_error(fence, -ETIME);
	dma_fence_signal(fence);
	dma_fence_put(fence);
}

/* Ends the job without stopping the scheduler, which must get it back in order to free it. */
static enum drm_gpu_sched_stat timedout_job(struct drm_sched_job *job)
{
	struct mock_engine *engine = &ring_of(job)->engine;

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 17, 0)
	mock_engine_abort(engine);
	return DRM_GPU_SCHED_STAT_NO_HANG;
#else
	spin_lock(&job->sched->job_list_lock);
	list_add(&job->list, &job->sched->pending_list);
	spin_unlock(&job->sched->job_list_lock);
	mock_engine_abort(engine);
	return DRM_GPU_SCHED_STAT_NOMINAL;
#endif
}

static void free_job(struct drm_sched_job *base)
{
	struct mock_job *job = container_of(base, struct mock_job, base);

	dma_fence_put(job->late_dependency);
	drm_sched_job_cleanup(base);
	if (job->script_page)
		unpin_user_page(job->script_page);
	kfree(job);
}

static const struct drm_sched_backend_ops scheduler_ops = {
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 12, 0)
	.prepare_job = prepare_job,
#else
	.dependency = prepare_job,
#endif
	.run_job = run_job,
	.timedout_job = timedout_job,
	.free_job = free_job,
};

int mock_ring_init(struct mock_ring *ring, struct device *device, const char *name)
{
	const struct drm_sched_init_args args = {
		.ops = &scheduler_ops,
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 12, 0)
		.num_rqs = DRM_SCHED_PRIORITY_COUNT,
#endif
		.credit_limit = JOBS_ON_RING,
		.timeout = msecs_to_jiffies(TIMEOUT_MS),
		.name = name,
		.dev = device,
	};

	mock_engine_init(&ring->engine, dev_name(device), name, finish);
	spin_lock_init(&ring->fence_lock);
	ring->fence_context = dma_fence_context_alloc(1);
	return drm_sched_init(&ring->scheduler, &args);
}

static int init_job(struct mock_job *job, struct drm_sched_entity *entity, struct drm_file *file)
{
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 12, 0)
	return drm_sched_job_init(&job->base, entity, 1, file, file->client_id);
#else
	return drm_sched_job_init(&job->base, entity, file);
#endif
}

static int read_request(struct mock_job *job, const struct drm_mock_submit *request)
{
	struct dma_fence *after;

	if (!IS_ALIGNED(request->script, sizeof(*job->script)) ||
	    pin_user_pages_fast(request->script, 1, FOLL_WRITE, &job->script_page) != 1)
		return -EFAULT;
	job->script = page_address(job->script_page) + offset_in_page(request->script);
	if (job->script->duration_us == MOCK_FAULT)
		return -EOPNOTSUPP;

	if (request->after < 0)
		return 0;
	after = sync_file_get_fence(request->after);
	if (after && late_dependencies) {
		job->late_dependency = after;
		return 0;
	}
	return after ? drm_sched_job_add_dependency(&job->base, after) : -EBADF;
}

static int install_sync_file(struct dma_fence *fence)
{
	struct sync_file *sync_file = sync_file_create(fence);
	int fd;

	if (!sync_file)
		return -ENOMEM;
	fd = get_unused_fd_flags(O_CLOEXEC);
	if (fd < 0)
		fput(sync_file->file);
	else
		fd_install(fd, sync_file->file);
	return fd;
}

int mock_submit_ioctl(struct drm_device *device, void *data, struct drm_file *file)
{
	struct mock_client *client = file->driver_priv;
	struct drm_mock_submit *request = data;
	struct dma_fence *finished;
	struct mock_job *job;
	int error;

	if (request->ring >= MOCK_SCHEDULER_RING_COUNT)
		return -EINVAL;
	job = kzalloc(sizeof(*job), GFP_KERNEL | __GFP_NOFAIL);
	error = init_job(job, &client->entities[request->ring], file);
	if (error) {
		kfree(job);
		return error;
	}
	error = read_request(job, request);
	if (error) {
		free_job(&job->base);
		return error;
	}

	mutex_lock(&client->submit_lock);
	drm_sched_job_arm(&job->base);
	finished = dma_fence_get(&job->base.s_fence->finished);
	drm_sched_entity_push_job(&job->base);
	mutex_unlock(&client->submit_lock);

	request->finished = install_sync_file(finished);
	dma_fence_put(finished);
	return min(request->finished, 0);
}

int mock_wait_ioctl(struct drm_device *device, void *data, struct drm_file *file)
{
	const struct drm_mock_wait *request = data;
	struct dma_fence *fence = sync_file_get_fence(request->sync_file);
	int error;

	if (!fence)
		return -EBADF;
	error = dma_fence_wait(fence, true);
	dma_fence_put(fence);
	return error;
}

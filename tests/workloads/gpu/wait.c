/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* The ways to wait for a job. Each record brackets only the call that blocks. */
#define _GNU_SOURCE
#include <drm.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/sync_file.h>
#include <poll.h>
#include <unistd.h>

#include "internal.h"

#define TIMELINE_POINT 7

const char *const gpu_wait_path_names[GPU_WAIT_PATHS] = {
	[GPU_WAIT_DRIVER] = "driver",	  [GPU_WAIT_SYNCOBJ] = "syncobj",
	[GPU_WAIT_TIMELINE] = "timeline", [GPU_WAIT_SYNC_FILE] = "sync-file",
	[GPU_WAIT_DMA_BUF] = "dma-buf",
};

static uint32_t create_syncobj(int fd)
{
	struct drm_syncobj_create create = { 0 };

	gpu_ioctl(fd, DRM_IOCTL_SYNCOBJ_CREATE, &create);
	return create.handle;
}

static void destroy_syncobj(int fd, uint32_t handle)
{
	struct drm_syncobj_destroy destroy = { .handle = handle };

	gpu_ioctl(fd, DRM_IOCTL_SYNCOBJ_DESTROY, &destroy);
}

uint32_t gpu_sync_file_to_syncobj(int fd, int sync_file)
{
	struct drm_syncobj_handle import = {
		.handle = create_syncobj(fd),
		.flags = DRM_SYNCOBJ_FD_TO_HANDLE_FLAGS_IMPORT_SYNC_FILE,
		.fd = sync_file,
	};

	gpu_ioctl(fd, DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE, &import);
	return import.handle;
}

static uint32_t sync_file_to_timeline(int fd, int sync_file)
{
	struct drm_syncobj_transfer transfer = {
		.src_handle = gpu_sync_file_to_syncobj(fd, sync_file),
		.dst_handle = create_syncobj(fd),
		.dst_point = TIMELINE_POINT,
	};

	gpu_ioctl(fd, DRM_IOCTL_SYNCOBJ_TRANSFER, &transfer);
	destroy_syncobj(fd, transfer.src_handle);
	return transfer.dst_handle;
}

uint32_t gpu_contain(struct gpu_job *job)
{
	struct gpu *gpu = job->gpu;
	struct sync_merge_data merge = { 0 };
	uint32_t syncobj;
	int sync_file;

	if (gpu->container == GPU_CONTAINER_NONE)
		return 0;
	sync_file = gpu->backend->export_sync_file(job);
	if (gpu->container == GPU_CONTAINER_TIMELINE) {
		syncobj = sync_file_to_timeline(gpu->fd, sync_file);
	} else {
		merge.fd2 = gpu->backend->export_sync_file(job->after ? job->after : job);
		gpu_ioctl(sync_file, SYNC_IOC_MERGE, &merge);
		syncobj = gpu_sync_file_to_syncobj(gpu->fd, merge.fence);
		close(merge.fd2);
		close(merge.fence);
	}
	close(sync_file);
	return syncobj;
}

static void wait_in_driver(struct gpu_job *job, struct gpu_wait *wait)
{
	wait->begin_ns = gpu_now_ns();
	job->gpu->backend->wait(job);
	wait->end_ns = gpu_now_ns();
}

static void wait_on_syncobj(int fd, int sync_file, struct gpu_wait *wait)
{
	uint32_t syncobj = gpu_sync_file_to_syncobj(fd, sync_file);
	struct drm_syncobj_wait request = {
		.handles = (uintptr_t)&syncobj,
		.count_handles = 1,
		.timeout_nsec = INT64_MAX,
	};

	wait->begin_ns = gpu_now_ns();
	gpu_ioctl(fd, DRM_IOCTL_SYNCOBJ_WAIT, &request);
	wait->end_ns = gpu_now_ns();
	destroy_syncobj(fd, syncobj);
}

static void wait_on_timeline(int fd, int sync_file, struct gpu_wait *wait)
{
	uint32_t timeline = sync_file_to_timeline(fd, sync_file);
	uint64_t point = TIMELINE_POINT;
	struct drm_syncobj_timeline_wait request = {
		.handles = (uintptr_t)&timeline,
		.points = (uintptr_t)&point,
		.count_handles = 1,
		.timeout_nsec = INT64_MAX,
		.flags = DRM_SYNCOBJ_WAIT_FLAGS_WAIT_ALL | DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT,
	};

	wait->begin_ns = gpu_now_ns();
	gpu_ioctl(fd, DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT, &request);
	wait->end_ns = gpu_now_ns();

	destroy_syncobj(fd, timeline);
}

static void wait_in_poll(int fd, struct gpu_wait *wait)
{
	struct pollfd request = { .fd = fd, .events = POLLIN };

	wait->begin_ns = gpu_now_ns();
	while (poll(&request, 1, -1) < 0)
		if (errno != EINTR)
			err(1, "poll");
	wait->end_ns = gpu_now_ns();
}

/* As a compositor waits for a client's buffer, with the job as its writer. */
static void wait_on_dma_buf(struct gpu *gpu, int sync_file, struct gpu_wait *wait)
{
	struct drm_prime_handle prime = {
		.handle = gpu->backend->create_buffer(gpu),
		.flags = DRM_CLOEXEC | DRM_RDWR,
	};
	struct dma_buf_import_sync_file writer = { .flags = DMA_BUF_SYNC_WRITE, .fd = sync_file };
	struct drm_gem_close buffer = { .handle = prime.handle };

	gpu_ioctl(gpu->fd, DRM_IOCTL_PRIME_HANDLE_TO_FD, &prime);
	gpu_ioctl(prime.fd, DMA_BUF_IOCTL_IMPORT_SYNC_FILE, &writer);
	wait_in_poll(prime.fd, wait);
	close(prime.fd);
	gpu_ioctl(gpu->fd, DRM_IOCTL_GEM_CLOSE, &buffer);
}

static void wait_through_sync_file(struct gpu_job *job, struct gpu_wait *wait)
{
	struct gpu *gpu = job->gpu;
	int sync_file = gpu->backend->export_sync_file(job);

	if (wait->path == GPU_WAIT_SYNCOBJ)
		wait_on_syncobj(gpu->fd, sync_file, wait);
	else if (wait->path == GPU_WAIT_TIMELINE)
		wait_on_timeline(gpu->fd, sync_file, wait);
	else if (wait->path == GPU_WAIT_DMA_BUF)
		wait_on_dma_buf(gpu, sync_file, wait);
	else
		wait_in_poll(sync_file, wait);
	close(sync_file);
}

static bool has_path(const struct gpu_backend *backend, enum gpu_wait_path path)
{
	if (path == GPU_WAIT_DRIVER)
		return backend->wait;
	return backend->export_sync_file && (path != GPU_WAIT_DMA_BUF || backend->create_buffer);
}

void gpu_wait(struct gpu_job *job, enum gpu_wait_path path)
{
	struct gpu *gpu = job->gpu;
	struct gpu_wait *wait = gpu_allocate(sizeof(*wait));

	if (!has_path(gpu->backend, path))
		errx(1, "%s has no %s wait", gpu->backend->driver, gpu_wait_path_names[path]);
	wait->job = job;
	wait->path = path;
	wait->tid = gettid();
	if (path == GPU_WAIT_DRIVER)
		wait_in_driver(job, wait);
	else
		wait_through_sync_file(job, wait);

	pthread_mutex_lock(&gpu->lock);
	*gpu->waits_end = wait;
	gpu->waits_end = &wait->next;
	pthread_mutex_unlock(&gpu->lock);
}

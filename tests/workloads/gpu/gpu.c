/* SPDX-License-Identifier: MIT OR Apache-2.0 */
#define _GNU_SOURCE
#include <drm.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "internal.h"

#define NS_PER_S	    1000000000ULL
#define COLLECT_INTERVAL_NS (NS_PER_S / 100)
#define COLLECT_LIMIT_S	    60

extern const struct gpu_backend *const __start_gpu_backends[], *const __stop_gpu_backends[];

uint64_t gpu_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

void gpu_sleep_until(uint64_t time_ns)
{
	struct timespec time = { .tv_sec = time_ns / NS_PER_S, .tv_nsec = time_ns % NS_PER_S };

	while (clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &time, NULL) == EINTR)
		;
}

void *gpu_allocate(size_t bytes)
{
	void *memory = calloc(1, bytes);

	if (!memory)
		err(1, "calloc");
	return memory;
}

void gpu_ioctl_named(int fd, unsigned long request, void *argument, const char *name)
{
	while (ioctl(fd, request, argument) < 0)
		if (errno != EINTR && errno != EAGAIN)
			err(1, "%s", name);
}

static const struct gpu_backend *find_backend(int fd, const char *node)
{
	char driver[32] = "";
	struct drm_version version = { .name = driver, .name_len = sizeof(driver) - 1 };

	if (ioctl(fd, DRM_IOCTL_VERSION, &version) < 0)
		err(1, "%s is not a DRM node", node);
	for (const struct gpu_backend *const *b = __start_gpu_backends; b < __stop_gpu_backends;
	     b++)
		if (!strcmp((*b)->driver, driver))
			return *b;
	errx(1, "%s: no backend for the driver %s", node, driver);
}

struct gpu *gpu_open(const char *node)
{
	struct gpu *gpu = gpu_allocate(sizeof(*gpu));

	gpu->fd = open(node, O_RDWR | O_CLOEXEC);
	if (gpu->fd < 0)
		err(1, "%s", node);
	pthread_mutex_init(&gpu->lock, NULL);
	gpu->jobs_end = &gpu->jobs;
	gpu->waits_end = &gpu->waits;
	gpu->backend = find_backend(gpu->fd, node);
	if (gpu->backend->open)
		gpu->backend->open(gpu);
	return gpu;
}

struct gpu_job *gpu_submit(struct gpu *gpu, unsigned engine, uint32_t duration_us,
			   struct gpu_job *after)
{
	const struct gpu_backend *backend = gpu->backend;
	struct gpu_job *job = gpu_allocate(sizeof(*job));

	if (engine >= backend->engine_count)
		errx(1, "%s has engines 0 to %u", backend->driver, backend->engine_count - 1);
	if (after && after->gpu != gpu)
		errx(1, "a job can depend only on a job of the same handle");
	job->gpu = gpu;
	job->engine = engine;
	job->duration_us = duration_us;
	job->after = after;
	job->after_syncobj = after ? gpu_contain(after) : 0;
	job->tid = gettid();

	pthread_mutex_lock(&gpu->lock);
	job->submitted_ns = gpu_now_ns();
	backend->submit(job);
	*gpu->jobs_end = job;
	gpu->jobs_end = &job->next;
	pthread_mutex_unlock(&gpu->lock);
	return job;
}

uint32_t gpu_create_vram_buffer(struct gpu *gpu, uint64_t bytes)
{
	if (!gpu->backend->create_vram_buffer)
		errx(1, "%s has no video memory", gpu->backend->driver);
	return gpu->backend->create_vram_buffer(gpu, bytes);
}

void gpu_depend_through(struct gpu *gpu, enum gpu_container container)
{
	gpu->container = container;
}

void gpu_use_buffer(struct gpu *gpu, uint32_t buffer)
{
	pthread_mutex_lock(&gpu->lock);
	gpu->used_buffer = buffer;
	pthread_mutex_unlock(&gpu->lock);
}

static void collect(struct gpu_job *job)
{
	uint64_t limit_ns = gpu_now_ns() + COLLECT_LIMIT_S * NS_PER_S;

	while (!job->gpu->backend->collect(job)) {
		if (gpu_now_ns() > limit_ns)
			errx(1, "a job is still unfinished after %d s", COLLECT_LIMIT_S);
		gpu_sleep_until(gpu_now_ns() + COLLECT_INTERVAL_NS);
	}
}

void gpu_close(struct gpu *gpu, const char *jobs_tsv, const char *waits_tsv)
{
	for (struct gpu_job *job = gpu->jobs; job; job = job->next)
		collect(job);
	if (jobs_tsv)
		gpu_write_jobs(gpu, jobs_tsv);
	if (waits_tsv)
		gpu_write_waits(gpu, waits_tsv);

	if (gpu->backend->close)
		gpu->backend->close(gpu);
	close(gpu->fd);
	for (struct gpu_job *job = gpu->jobs, *next; job; job = next) {
		next = job->next;
		free(job);
	}
	for (struct gpu_wait *wait = gpu->waits, *next; wait; wait = next) {
		next = wait->next;
		free(wait);
	}
	free(gpu->backend_data);
	free(gpu);
}

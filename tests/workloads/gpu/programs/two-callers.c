/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Gives the GPU three times as much work from draw_scene as from draw_overlay.
 * With `helper`, another thread makes the ioctl, as Mesa's submit thread does.
 *
 * usage: two-callers NODE direct|helper JOBS_TSV
 */
#include <err.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <string.h>

#include "../gpu.h"

#define FRAMES 12

static struct gpu *gpu;
static bool through_helper;
static sem_t requested, submitted;
static uint32_t requested_us;
static struct gpu_job *job;
static volatile unsigned calls;

static void *helper_thread(void *unused)
{
	for (;;) {
		sem_wait(&requested);
		job = gpu_submit(gpu, 0, requested_us, NULL);
		sem_post(&submitted);
	}
	return unused;
}

static __attribute__((noipa)) void run(uint32_t duration_us)
{
	if (through_helper) {
		requested_us = duration_us;
		sem_post(&requested);
		sem_wait(&submitted);
	} else {
		job = gpu_submit(gpu, 0, duration_us, NULL);
	}
	gpu_wait(job, GPU_WAIT_DRIVER);
	calls++;
}

/* Counting after the call keeps it from being a tail call, which leaves no frame. */
static __attribute__((noipa)) void draw_scene(void)
{
	run(60000);
	calls++;
}

static __attribute__((noipa)) void draw_overlay(void)
{
	run(20000);
	calls++;
}

int main(int argc, char **argv)
{
	pthread_t helper;

	if (argc != 4)
		errx(2, "usage: two-callers NODE direct|helper JOBS_TSV");
	gpu = gpu_open(argv[1]);
	through_helper = strcmp(argv[2], "helper") == 0;
	if (sem_init(&requested, 0, 0) || sem_init(&submitted, 0, 0) ||
	    pthread_create(&helper, NULL, helper_thread, NULL))
		errx(1, "cannot start the helper thread");
	gpu_sleep_until(gpu_now_ns() + 100000000);
	for (int frame = 0; frame < FRAMES; frame++) {
		draw_scene();
		draw_overlay();
	}
	gpu_close(gpu, argv[3], NULL);
	return 0;
}
